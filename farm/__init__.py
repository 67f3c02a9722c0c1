"""The conformance farm: its command line, planning and scheduling."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from property_tests import Target


def open_device(pattern: str) -> "Target":
    """The target of the first local device that matches, in this process: for debuggers and benchmarks."""
    import warnings

    from farm.config import Config
    from farm.discovery import local_devices, select
    from farm.workers.session import create_target

    return create_target(select(local_devices(Config(), (), warnings.warn, [pattern]), [pattern])[0])
