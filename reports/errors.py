"""Kept apart, so that the command line can name it without loading numpy."""


class StoreError(Exception):
    """The file is no run that this release can read."""
