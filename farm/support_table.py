"""What `farm ops` prints, read from the library's definitions and the judge's suites."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from acl_ops import BACKENDS, OPERATORS, DataType
from property_tests.operators import SPECS

Row = dict[str, Any]

INTRODUCTION = """# Operators

`acl_ops` has {count} operators. `farm run --suite NAME` tests one of the suites below, and `--suite all`
every one. Each suite's page has its parameters, its tensors and where it departs from ACL. A class is named
for its back end, as in `NEScale`, `CLScale` and `GCScale` ([the library](../library.md)).

Types are those of the first input, or of `dst` if there is none. `farm ops --markdown` writes this page."""


def rows() -> list[Row]:
    return [_row(name) for name in sorted(SPECS, key=lambda name: (SPECS[name].suite, name))]


def _row(name: str) -> Row:
    definition = OPERATORS[name]
    return {
        "name": name,
        "suite": SPECS[name].suite,
        "backends": list(definition.backends),
        "dtypes": [dtype.value for dtype in DataType if dtype in definition.dtypes],
    }


def markdown(table: list[Row]) -> str:
    return "\n".join(_lines(table))


def _lines(table: list[Row]) -> Iterator[str]:
    yield INTRODUCTION.format(count=len(table))
    for suite, members in groupby(table, lambda row: row["suite"]):
        yield f"\n## [{suite}]({suite}.md)\n\n| Operator | Back ends | Types |\n|---|---|---|"
        for row in members:
            backends = "all" if len(row["backends"]) == len(BACKENDS) else ", ".join(row["backends"])
            yield f"| `{row['name']}` | {backends} | {_types(row['dtypes'])} |"


def _types(dtypes: list[str]) -> str:
    match [dtype for dtype in DataType if dtype not in dtypes]:
        case []:
            return "all"
        case [missing]:
            return f"all but {missing}"
    return ", ".join(dtypes)
