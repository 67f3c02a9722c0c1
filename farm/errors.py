"""Failures that are the user's or the infrastructure's, and never an operator's."""


class UsageError(Exception):
    """Bad input. The message names the file, field and cause; the exit status is 2."""


class DeviceError(Exception):
    """A device cannot be opened."""


class ConnectionLost(Exception):
    """A worker, or the batch that it held, is gone. It may come back."""
