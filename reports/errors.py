"""Kept apart, so that the command line can name it without loading numpy."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# What comes of stored data that is not of the shape in which it was written.
DAMAGE = (
    ArithmeticError,
    AttributeError,
    LookupError,
    MemoryError,
    RecursionError,
    TypeError,
    ValueError,
    sqlite3.DatabaseError,
    zlib.error,
)


class StoreError(Exception):
    """The file is no run that this release can read."""


@contextmanager
def reading(*folders: Path) -> Iterator[None]:
    """Around the use of run directories, which may come from anywhere."""
    try:
        yield
    except DAMAGE as error:
        raise StoreError(
            f"{', '.join(map(str, folders))}: the stored run is damaged: {error!r:.200}"
        ) from None
