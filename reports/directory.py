"""Writes the files of a run directory."""

import json
import secrets
from dataclasses import asdict
from pathlib import Path
from typing import Any

from reports.case_files import case_files, history_file
from reports.errors import StoreError
from reports.findings import Finding, Standing
from reports.model import Network, Report
from reports.render import html, junit, markdown

FORMAT = 1


def write(report: Report, folder: Path) -> None:
    if (folder / "cases").is_symlink():
        raise StoreError(f"{folder / 'cases'}: is a link, which may lead anywhere; remove it or give --out")
    (folder / "cases").mkdir(parents=True, exist_ok=True)
    for finding in report.findings:
        for name, text in case_files(finding).items():
            replace_file(folder / "cases" / name, text)
    replace_file(folder / "summary.json", json.dumps(summary(report), indent=1) + "\n")
    replace_file(folder / "summary.md", markdown.render(report))
    replace_file(folder / "junit.xml", junit.render(report))
    replace_file(folder / "report.html", html.render(report, folder))


def replace_file(path: Path, content: str | bytes) -> None:
    """All or nothing, so that a full disk leaves the old file whole. A link is replaced, not followed."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(8)}")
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
    layers = [asdict(layer) | {"cases": len(layer.cases)} for layer in network.layers]
    return asdict(network) | {"layers": layers, "unchecked": network.unchecked}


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
