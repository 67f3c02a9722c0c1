"""`farm report` and `farm baseline`, which read stored runs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from farm.commands import options
from farm.errors import UsageError
from reports.errors import reading

if TYPE_CHECKING:
    from reports.store import Store

run_dirs = click.argument("folders", metavar="RUN_DIR...", nargs=-1, required=True, type=options.PATH)


@contextmanager
def _opened(folders: Sequence[Path]) -> "Iterator[list[Store]]":
    from reports.store import Store

    with reading(*folders), ExitStack() as stack:
        stores = [stack.enter_context(Store(folder)) for folder in {f.resolve(): f for f in folders}.values()]
        for store in stores:
            if store.note("plan") is None:
                raise UsageError(f"{store.folder}: that run was stopped before it began")
        yield stores


@click.command()
@run_dirs
@options.baseline
@options.fail_on
@click.option(
    "--out", type=options.PATH, help="Where to write.  [default: the run's directory, or runs/merged-ID]"
)
@click.pass_context
def report(
    context: click.Context,
    folders: tuple[Path, ...],
    baseline: Path | None,
    fail_on: str | None,
    out: Path | None,
) -> None:
    """Write the report of a run again, or one report of several runs."""
    from farm.knowledge import load_baseline
    from farm.run import publish
    from reports.assemble import assemble
    from reports.findings import Finding
    from reports.store import FILE_NAME

    with _opened(folders) as stores:
        merged = (
            options.RUNS / f"merged-{Finding.identify(*(str(store.folder.resolve()) for store in stores))}"
        )
        out = out or (folders[0] if len(stores) == 1 else merged)
        if (out / FILE_NAME).exists() and [out.resolve()] != [store.folder.resolve() for store in stores]:
            raise UsageError(f"--out {out}: holds a run, whose own report this would replace")
        context.exit(publish(assemble(stores, load_baseline(baseline), fail_on_drift=bool(fail_on)), out))


@click.command()
@run_dirs
@click.option(
    "--out",
    type=options.PATH,
    default="baseline.toml",
    show_default=True,
    help="Made, or brought up to date.",
)
@click.option(
    "--reason", default="not yet explained", show_default=True, help="For the findings that are added."
)
def baseline(folders: tuple[Path, ...], out: Path, reason: str) -> None:
    """Waive the findings of a run, so that later runs report only what is new."""
    from farm.knowledge import load_baseline
    from reports.acceptance import accepted_cases
    from reports.assemble import assemble
    from reports.baseline import Baseline
    from reports.directory import replace_file
    from reports.render.wording import counted
    from reports.table import Table

    if not reason.strip():
        raise UsageError("--reason: must not be empty")
    old = load_baseline(out if out.exists() else None) or Baseline()
    with _opened(folders) as stores:
        new = old.updated(assemble(stores, old).findings, accepted_cases(Table(stores)), reason)
    try:
        replace_file(out, new.to_toml())
    except OSError as error:
        raise UsageError(f"--out {out}: {error.strerror}") from None
    before, after = ({waiver.id for waiver in version.waiver} for version in (old, new))
    changes = f"{len(after - before)} added, {len(before - after)} dropped as fixed"
    click.echo(f"{out}: {counted(len(after), 'waiver')} ({changes})")
