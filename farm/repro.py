"""`farm repro`: one case on local devices, with expected against actual."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.text import Text

from farm.errors import DeviceError, UsageError
from farm.files import read_cases, read_text
from farm.triage.lab import MAX_REPEATS, Lab
from farm.workers.bench import Bench
from farm.workers.device import Device
from farm.workers.sandbox import SandboxError
from property_tests.case import Case
from property_tests.outcome import Outcome, Verdict
from property_tests.trial import Trial
from reports.case_files import history_file
from reports.errors import DAMAGE
from reports.render import terminal
from reports.render.wording import printable, times
from reports.significance import LEVELS

FLAKY_ATTEMPTS = 5 * MAX_REPEATS


@dataclass(frozen=True)
class Subject:
    case: Case
    history: list[Case]
    attempts: int


def load_subject(name: str, runs: Path) -> Subject:
    """`name` is a case file, or the id of a finding of a run in or below this folder."""
    path = Path(name)
    if not path.exists() and name.isalnum():
        places = [f"{level}cases/{name.lower()}.json" for level in ("", "*/", "*/*/")]
        if not (found := [file for root in (Path(), runs) for place in places for file in root.glob(place)]):
            raise UsageError(
                f"{name}: neither a file nor a finding of a run below this folder; give the case file"
            )
        path = max(found, key=lambda file: file.stat().st_mtime)
    case, *more = read_cases(path)
    if more:
        raise UsageError(f"{path}: holds {len(more) + 1} cases; run them with: farm run --from {path}")
    history = list(read_cases(history_file(path))) if history_file(path).is_file() else []
    return Subject(case, history, FLAKY_ATTEMPTS if _is_flaky(path) else 1)


def _is_flaky(path: Path) -> bool:
    with suppress(UsageError, *DAMAGE):  # a case file need not lie in a run directory
        findings = json.loads(read_text(path.resolve().parent.parent / "summary.json"))["findings"]
        return any(finding["id"] == path.stem and finding["flaky"] for finding in findings)
    return False


def reproduce(
    subject: Subject, devices: Sequence[Device], timeout: float, export: Path | None, console: Console
) -> int:
    """Returns 1 if a device fails the case, 3 if none could check it, and 0 otherwise."""
    if export and len(devices) != 1:
        raise UsageError(
            f"--export is for one device; choose it with --device: {', '.join(d.id for d in devices)}"
        )

    def attempt(device: Device) -> Outcome | DeviceError:
        try:
            with closing(Bench(device)) as bench:
                lab = Lab(device.id, bench, timeout)
                outcome = lab.after(subject.history, subject.case)
                for _ in range(subject.attempts - 1):
                    outcome = outcome if outcome.fault else lab.run(subject.case)
                if export:
                    _export(bench, subject.case, outcome, export, console)
                return outcome
        except DeviceError as error:
            return error

    console.print(
        json.dumps(subject.case.to_dict()), markup=False, soft_wrap=True, style="dim", highlight=False
    )
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(attempt, devices))
    for device, result in zip(devices, results, strict=True):
        console.print(Text(printable(f"{device.id}: {_describe(result)}")), soft_wrap=True)
        if isinstance(result, Outcome) and result.fault:
            terminal.show_fault(result.fault, console)
    verdicts = {result.verdict if isinstance(result, Outcome) else None for result in results}
    if Verdict.FAIL in verdicts:
        return 1
    return 0 if None not in verdicts and verdicts - {Verdict.UNSUPPORTED} else 3


def _describe(result: Outcome | DeviceError) -> str:
    if isinstance(result, DeviceError):
        return f"not run: {result}"
    notes = [
        result.fault.kind if result.fault else result.reason,
        result.method and f"method {result.method}",
    ]
    if result.errors:
        drifts = ": drift" * (result.errors[0] > LEVELS[1][0])
        notes.append(f"errors are {times(result.errors[0])} those of round-to-nearest{drifts}")
    return "; ".join(filter(None, [result.verdict, *notes]))


def _export(bench: Bench, case: Case, outcome: Outcome, folder: Path, console: Console) -> None:
    try:
        files = bench.export(Trial.of(case), outcome.symptom or "")
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / Path(name).name).write_bytes(content)
            console.print(f"wrote {folder / Path(name).name}", markup=False, soft_wrap=True)
    except (SandboxError, OSError) as error:
        raise UsageError(f"--export {folder}: {error}") from None
