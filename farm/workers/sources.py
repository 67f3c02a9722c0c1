"""The code under test: where it is, and its hash."""

import hashlib
from importlib.util import find_spec
from pathlib import Path

PACKAGES = ("acl_ops", "property_tests", "reports", "farm")
UNDER_TEST = ("acl_ops", "property_tests")


def package_folder(name: str) -> Path:
    spec = find_spec(name)
    assert spec and spec.origin, name
    return Path(spec.origin).parent


def code_hash() -> str:
    """Of the library and the suites that this process imports, wherever they lie."""
    digest = hashlib.sha256()
    for folder in map(package_folder, UNDER_TEST):
        for path in sorted(folder.rglob("*.*")):
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(path.relative_to(folder).as_posix().encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()[:12]
