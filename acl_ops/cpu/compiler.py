# mypy: allow-untyped-calls
"""Compiles kernels with numba, and keeps the machine code in the user's cache folder.

Numba's own cache is keyed by path and modification time, so it is cold wherever the source has been
copied, and it misses edits to a called function. This one is keyed by all the source text and the CPU.
"""

import functools
import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import serialize
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from acl_ops.cpu.kernels.lowlevel import OPTIONS
from acl_ops.device import compiling

PACKAGE = Path(__file__).parents[1]
SOURCES = ("cpu/**/*.py", "activation.py", "kernels.py", "tensor_info.py")


def target() -> tuple[str, str, str]:
    """LLVM's triple, CPU name and features."""
    return cpu_target.target_context.codegen().magic_tuple()


@functools.cache
def fingerprint() -> str:
    digest = hashlib.sha256(repr((target(), numba.__version__, sys.implementation.cache_tag)).encode())
    for pattern in SOURCES:
        for path in sorted(PACKAGE.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:32]


def compile_kernel(name: str, function: Callable[..., None], example: tuple[Any, ...]) -> Callable[..., None]:
    """The kernel for arguments typed like `example`. It runs without the GIL."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = cache / "acl_ops" / "cpu" / fingerprint() / name
    with compiling(f"cpu: {name}"), global_compiler_lock:
        try:
            stored = pickle.loads(path.read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            function.__qualname__ = name  # variants loaded into one process must not share a symbol
            signature: Any = tuple(map(numba.typeof, example))
            result = numba.njit(signature, nogil=True, **OPTIONS)(function).overloads[signature]
            _store(path, serialize.dumps(result._reduce()))
            return result.entry_point
        return CompileResult._rebuild(cpu_target.target_context, *stored).entry_point


def _store(path: Path, data: bytes) -> None:
    """Other processes see the whole file or none. A full or read-only disk only costs time."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.write_bytes(data)
            draft.replace(path)
