"""`farm head` and `farm worker`. What they need is imported when they run, to keep `farm --help` quick."""

import contextlib
import signal
import socket
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from farm.errors import UsageError

if TYPE_CHECKING:
    from farm.cluster.settings import Settings

PORT = 6379
CORES_HELP = "Cores to offer for drawing cases and computing references."


@click.command()
@click.option(
    "--address", metavar="HOST:PORT", help=f"Where workers reach this machine.  [default: IP:{PORT}]"
)
@click.option("--cores", type=click.IntRange(0), help=f"{CORES_HELP}  [default: all]")
def head(address: str | None, cores: int | None) -> None:
    """Start the head of a fleet, and stay until stopped."""
    from farm.cluster.settings import Role, Settings, split_address, token_source, usable_cores

    host, port = split_address(address or f"{_own_ip()}:{PORT}")
    try:
        with socket.create_server((host, port)) as trial:
            ip = trial.getsockname()[0]
    except (OSError, TypeError) as error:
        raise UsageError(f"cannot listen on {host}:{port}: {error}; choose another --address") from None
    ip = _own_ip() if ip == "0.0.0.0" else ip
    settings = Settings(Role.HEAD, ip, port, usable_cores() if cores is None else cores)
    _stay(
        settings,
        f"The head is at {settings.address}. Copy its token, {token_source()}, to ~/.ray/auth_token on each"
        f" machine. Then:\n  farm worker --address {settings.address}\n"
        f"  farm run --address {settings.address} --suite conv",
    )


@click.command()
@click.option("--address", metavar="HOST:PORT", required=True, help="The head, as `farm head` prints it.")
@click.option("--config", type=click.Path(path_type=Path), help="A farm.toml that adds devices.")
@click.option("--target", "targets", metavar="NAME=MODULE:FACTORY", multiple=True, help="Add a target.")
@click.option("--device", "patterns", metavar="GLOB", multiple=True, help="Offer only these devices.")
@click.option("--cores", type=click.IntRange(0), default=0, show_default=True, help=CORES_HELP)
def worker(
    address: str, config: Path | None, targets: tuple[str, ...], patterns: tuple[str, ...], cores: int
) -> None:
    """Offer this machine's devices to a fleet, and stay until stopped."""
    from farm.cluster.settings import Role, Settings, split_address
    from farm.config import load_config
    from farm.discovery import local_devices, select

    host, port = split_address(address)
    devices = select(local_devices(load_config(config), targets, _say, patterns), patterns)
    if not devices and not cores:
        raise UsageError("this machine has no device to offer; add one with --target or --config")
    offer = "".join(f"\n  {device.id}" for device in devices)
    _stay(Settings(Role.WORKER, host, port, cores, tuple(devices)), f"Joined {host}:{port}.{offer}")


def _stay(settings: "Settings", greeting: str) -> None:
    """Keep a node up. The first must start; after that, trouble is reported and waited out."""
    from farm.cluster.process import REJOIN_SECONDS, NodeProcess

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    has_started, last_trouble = False, ""
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            node = NodeProcess(settings)
            try:
                node.await_start()
                has_started = True
                click.echo(greeting)
                node.line.hung_up(within=None)
                last_trouble = ""
                _say("Ray has stopped or lost the head; starting again")
            except UsageError as error:
                if not has_started:
                    raise
                if str(error) != last_trouble:
                    _say(last_trouble := str(error))
            finally:
                node.stop()
            time.sleep(REJOIN_SECONDS)


def _say(message: str) -> None:
    click.echo(message, err=True)


def _own_ip() -> str:
    """That of the interface with the widest route, which is the default route if there is one."""
    import psutil

    routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:]]
    addresses = psutil.net_if_addrs()
    for interface, *_ in sorted(routes, key=lambda route: int(route[7], 16).bit_count()):
        for address in addresses.get(interface, ()):
            if address.family == socket.AF_INET:
                return address.address
    return "127.0.0.1"
