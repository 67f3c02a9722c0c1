"""Patterns for device ids, which are HOST/BACKEND/NAME."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

_FORMS = ("{}", "*/{}", "{}/*", "*/{}/*")


def matches(device_id: str, patterns: Iterable[str]) -> bool:
    """A pattern may leave out the start or the end of an id: `cl`, `pocl` and `cl/*` all work."""
    return any(fnmatchcase(device_id.lower(), form.format(p.lower())) for p in patterns for form in _FORMS)
