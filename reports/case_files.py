"""The files from which `farm repro` replays a finding."""

import json
from pathlib import Path

from reports.findings import Finding


def history_file(case_file: Path) -> Path:
    """The cases that must run before this one, if there are any."""
    return case_file.with_suffix(".history.jsonl")


def case_files(finding: Finding) -> dict[str, str]:
    """By name. A case takes one line, so that the files can be joined into one for `--from`."""
    path = Path(finding.case_file)
    return {
        file.name: "".join(json.dumps(case.to_dict()) + "\n" for case in cases)
        for file, cases in ((path, [finding.case]), (history_file(path), finding.history))
        if cases
    }
