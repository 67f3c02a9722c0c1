"""The Ray transport, and the commands that make a fleet.

Ray is never imported by a command itself. It takes over signals, writes to the terminal and ends its
process when it loses the head, so it lives in a child (`node`), which the command can outlive and replace.

    command: client ─lines→ child: gateway, node ─Ray→ actor → sandbox
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from farm.transport import Transport
    from farm.workers.device import Device


def embedded(devices: Sequence["Device"]) -> "Transport":
    """A private Ray on loopback, for this host's devices."""
    from farm.cluster.client import ClusterTransport
    from farm.cluster.settings import Role, Settings, usable_cores

    return ClusterTransport(Settings(Role.EMBEDDED, "127.0.0.1", 0, min(8, usable_cores()), tuple(devices)))


def connect(address: str, local_devices: Sequence["Device"]) -> "Transport":
    """The fleet whose head is at HOST:PORT. The local devices serve this caller alone."""
    from farm.cluster.client import ClusterTransport
    from farm.cluster.settings import Role, Settings, split_address, usable_cores

    cores = min(8, usable_cores())
    return ClusterTransport(Settings(Role.CALLER, *split_address(address), cores, tuple(local_devices)))
