"""Options that several commands share."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from farm.workers.device import Device

PATH = click.Path(path_type=Path)
RUNS = Path("runs")
_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Duration(click.ParamType[float]):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text, part = str(value).lower().replace(" ", ""), r"(\d+(?:\.\d+)?)([smhd]|$)"
        seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(part, text))
        if not re.fullmatch(f"({part})+", text) or not seconds:
            self.fail(f"{value!r} is no length of time; write one like 90, 45m, 8h or 1h30m")
        return seconds


device = click.option(
    "--device", "patterns", multiple=True, metavar="GLOB", help="Only devices whose id matches."
)
target = click.option(
    "--target",
    "targets",
    multiple=True,
    metavar="NAME=MODULE:FACTORY",
    help="Add a target, or an installed one by NAME.",
)
config = click.option("--config", type=PATH, help="A farm.toml, which adds devices.")
timeout = click.option("--timeout", type=Duration(), default="60", show_default=True, help="Seconds a case.")
baseline = click.option("--baseline", type=PATH, help="A file of known findings.")
fail_on = click.option(
    "--fail-on", type=click.Choice(["drift"], case_sensitive=False), help="Unwaived drift gives 1."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def chosen_devices(
    config: Path | None, targets: tuple[str, ...], patterns: tuple[str, ...]
) -> "list[Device]":
    from farm.config import load_config
    from farm.discovery import local_devices, select

    return select(
        local_devices(load_config(config), targets, lambda m: click.echo(m, err=True), patterns), patterns
    )
