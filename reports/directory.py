"""Writes the files of a run directory."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from property_tests.case import Case
from reports.findings import Finding, Standing
from reports.model import Network, Report
from reports.render import html, junit, markdown

FORMAT = 1


def history_file(case_file: Path) -> Path:
    """The cases that must run before this one, if there are any."""
    return case_file.with_suffix(".history.jsonl")


def write(report: Report, folder: Path) -> None:
    (folder / "cases").mkdir(parents=True, exist_ok=True)
    for finding in report.findings:
        replace_file(folder / finding.case_file, _case_lines([finding.case]))
        if finding.history:
            replace_file(history_file(folder / finding.case_file), _case_lines(finding.history))
    replace_file(folder / "summary.json", json.dumps(summary(report), indent=1) + "\n")
    replace_file(folder / "summary.md", markdown.render(report))
    replace_file(folder / "junit.xml", junit.render(report))
    replace_file(folder / "report.html", html.render(report, folder))


def replace_file(path: Path, content: str | bytes) -> None:
    """All or nothing, so that a full disk leaves the old file whole."""
    draft = path.with_name(f".{path.name}.part")
    try:
        draft.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def summary(report: Report) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "seed": report.seed,
        "cases": report.cases,
        "complete": report.complete,
        "verdict": report.verdict,
        "title": report.title,
        "started": report.started,
        "seconds": round(report.seconds, 1),
        "problems": report.problems,
        "devices": [asdict(device) for device in report.devices],
        "findings": [_brief(finding) for finding in report.findings if finding.devices],
        "fixed": [_brief(finding) for finding in report.findings if finding.standing is Standing.FIXED],
    } | ({"model": _model(report.model)} if report.model else {})


def _model(network: Network) -> dict[str, Any]:
    return asdict(network) | {"layers": [asdict(one) | {"cases": len(one.cases)} for one in network.layers]}


def _brief(finding: Finding) -> dict[str, Any]:
    stored = finding.to_dict()
    kept = (
        "id",
        "kind",
        "standing",
        "reason",
        "ops",
        "devices",
        "passing",
        "failures",
        "region",
        "flaky",
        "shrunk",
    )
    return {name: stored[name] for name in (*kept, "drift", "since", "changed")} | {
        "op": finding.case.op,
        "case": finding.case_file,
        "history": history_file(Path(finding.case_file)).as_posix() if finding.history else None,
        "summary": finding.summary,
    }


def _case_lines(cases: list[Case]) -> str:
    """One a line, so that case files can be joined into a file for `--from`."""
    return "".join(json.dumps(case.to_dict()) + "\n" for case in cases)
