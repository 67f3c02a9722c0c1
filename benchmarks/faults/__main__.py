"""python -m benchmarks.faults [MEASURE]... --work DIR"""

import json
from fnmatch import fnmatchcase
from pathlib import Path

import click

from benchmarks.faults.measures import MEASURES, Setup
from benchmarks.faults.planting import check_applies, load_corpus
from benchmarks.faults.tables import tables


@click.command()
@click.argument("measures", nargs=-1, type=click.Choice(list(MEASURES)))
@click.option("--work", required=True, type=Path, help="For the planted copies and the results.")
@click.option("--fault", "patterns", multiple=True, default=["*"], help="Only faults or kinds that match.")
@click.option("--seeds", default=5, type=click.IntRange(1), show_default=True)
@click.option(
    "--acl-shapes", type=click.Path(exists=True, path_type=Path), help="ACL's test shapes, as JSON."
)
def main(measures: list[str], work: Path, patterns: list[str], seeds: int, acl_shapes: Path | None) -> None:
    """Take the given measures, then print tables of all the results in the work folder."""
    if "acl" in measures and not acl_shapes:
        raise click.UsageError("acl needs --acl-shapes")
    corpus = list(load_corpus().values())
    faults = [f for f in corpus if any(fnmatchcase(n, p) for n in (f.name, f.kind) for p in patterns)]
    if not faults:
        raise click.UsageError("--fault matches no fault")
    for fault in faults:
        check_applies(fault)
    setup = Setup(work, tuple(range(1, seeds + 1)), 3000, acl_shapes)
    work.mkdir(parents=True, exist_ok=True)

    def stored(measure: str) -> dict[str, object]:
        path = work / f"{measure}.json"
        return json.loads(path.read_text()) if path.exists() else {}

    for measure in measures:
        for name, result in MEASURES[measure](setup, faults):
            click.echo(f"{measure}: {name}: {json.dumps(result, ensure_ascii=False)}", err=True)
            (work / f"{measure}.json").write_text(json.dumps(stored(measure) | {name: result}, indent=1))
    click.echo(tables(corpus, {measure: stored(measure) for measure in MEASURES}))


main()
