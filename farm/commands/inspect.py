"""`farm devices`, `farm ops` and `farm repro`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from farm.commands import options

if TYPE_CHECKING:
    from farm.workers.device import Device


@click.command()
@options.device
@options.target
@options.config
@options.as_json
def devices(patterns: tuple[str, ...], targets: tuple[str, ...], config: Path | None, as_json: bool) -> None:
    """List this machine's devices."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor() as pool:
        rows = list(pool.map(_identify, options.chosen_devices(config, targets, patterns)))
    if as_json:
        return click.echo(json.dumps(rows, indent=1))
    _print_columns(
        [
            row["id"],
            row.get("problem") or f"{row.get('model', '')}, driver {row['driver']}".lstrip(", "),
            "(emulated)" * row["emulated"],
        ]
        for row in rows
    )


def _identify(device: "Device") -> dict[str, Any]:
    from contextlib import closing

    from farm.errors import DeviceError
    from farm.workers.bench import Bench

    try:
        with closing(Bench(device)) as bench:
            identity = bench.open()
    except DeviceError as error:
        identity = {"problem": f"cannot be opened: {error}"}
    own = {"id": device.id, "backend": device.backend, "name": device.name, "emulated": device.emulated}
    return {**own, **identity, **own}


@click.command()
@options.as_json
@click.option("--markdown", is_flag=True, help="Print the support table of the manual.")
def ops(as_json: bool, markdown: bool) -> None:
    """List the operators, with their suites and back ends."""
    from farm import support_table

    if as_json and markdown:
        raise click.UsageError("choose one of --json and --markdown")
    rows = support_table.rows()
    if as_json:
        click.echo(json.dumps(rows, indent=1))
    elif markdown:
        click.echo(support_table.markdown(rows))
    else:
        _print_columns([row["name"], row["suite"], " ".join(row["backends"])] for row in rows)


def _print_columns(rows: Any) -> None:
    rows = [["".join(filter(str.isprintable, cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


@click.command()
@click.argument("case", metavar="CASE_FILE_OR_FINDING_ID")
@options.device
@options.target
@options.config
@options.timeout
@click.option("--export", type=options.PATH, help="Write a reproducer that stands alone into this folder.")
@click.pass_context
def repro(
    context: click.Context,
    case: str,
    patterns: tuple[str, ...],
    targets: tuple[str, ...],
    config: Path | None,
    timeout: float,
    export: Path | None,
) -> None:
    """Run one case on this machine, and show expected against actual."""
    from rich.console import Console

    from farm.repro import load_subject, reproduce

    subject = load_subject(case, options.RUNS)
    context.exit(
        reproduce(subject, options.chosen_devices(config, targets, patterns), timeout, export, Console())
    )
