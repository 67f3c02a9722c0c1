"""The results, as the Markdown of docs/detection.md."""

from collections.abc import Callable, Iterable, Sequence
from statistics import median
from typing import Any

from benchmarks.faults.planting import COMPARED_KINDS, Fault


def tables(corpus: Sequence[Fault], results: dict[str, dict[str, Any]]) -> str:
    """In the totals, the farm must find a fault on every seed, and plain hypothesis on any."""
    farm, acl, plain = results["farm"], results["acl"], results["hypothesis"]

    def totals(title: str, faults: Sequence[Fault]) -> list[object]:
        def count(found: dict[str, Any], how: Callable[[Any], bool]) -> object:
            measured = all(fault.name in found for fault in faults)
            return sum(how(found[fault.name]) for fault in faults) if measured else "-"

        return [title, len(faults), count(farm, all), count(acl, bool), count(plain, any)]

    def details(fault: Fault) -> list[object]:
        name = fault.name
        return [
            f"`{name}`{'*' * fault.in_kernel}",
            fault.trigger,
            _first_failures(farm[name]) if name in farm else "-",
            len(results["triage"][name]) if name in results["triage"] else "-",
            {True: "yes", False: "no", None: "-"}[acl.get(name)],
            f"{sum(plain[name])}/{len(plain[name])}" if name in plain else "-",
        ]

    kinds = sorted({fault.kind for fault in corpus})
    summary = [totals(kind, [fault for fault in corpus if fault.kind == kind]) for kind in kinds]
    compared = [fault for fault in corpus if fault.kind in COMPARED_KINDS]
    pairs = [[pair, len(findings)] for pair, findings in results["pairs"].items()]
    false_failures = sum(len(run) for runs in results["control"].values() for run in runs)
    return "\n\n".join(
        [
            _table(
                ["Kind", "Faults", "Farm", "ACL's method", "Plain hypothesis"],
                [*summary, totals("compared", compared), totals("all", corpus)],
            ),
            _table(["Fault", "Trigger", "First failure", "Findings", "ACL", "Plain"], map(details, corpus)),
            _table(["Pair", "Findings"], pairs),
            f"Failures of the unplanted library: {false_failures if results['control'] else 'not measured'}",
        ]
    )


def _first_failures(found: list[dict[str, Any] | None]) -> str:
    """The median and the latest, of the seeds that had one."""
    numbers = [sign["case"] for sign in found if sign and "case" in sign]
    drifts, misses = sum("drift" in sign for sign in found if sign), found.count(None)
    parts = (
        f"{median(numbers):.0f}, {max(numbers)}" if numbers else "",
        f"drift on {drifts}" * bool(drifts),
        f"**missed on {misses}**" * bool(misses),
    )
    return "; ".join(filter(None, parts))


def _table(headings: list[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (headings, ["---"] * len(headings), *rows)
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
