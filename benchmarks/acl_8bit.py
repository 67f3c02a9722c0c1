"""8-bit convolutions in the real Arm Compute Library and in acl_ops, compared byte by byte.

python -m benchmarks.acl_8bit --device acl-neon --cases 500
"""

import itertools
import json
import random
import tomllib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np

from farm import open_device
from farm.config import load_config
from farm.discovery import local_devices
from farm.workers import session
from farm.workers.sandbox import Sandbox, SandboxDied
from property_tests import Case, Target
from property_tests.operators import SPECS, features_of
from property_tests.properties import Rig, Violation
from property_tests.strategies import CHOICE_BYTES, case_from
from property_tests.trial import Trial
from reports.baseline import Baseline, Waiver

EXAMPLES = Path(__file__).parents[1] / "examples"
COMMON = ("ConvolutionLayer", "GEMMConvolutionLayer", "DepthwiseConvolutionLayer", "DeconvolutionLayer")
OPS = {"acl-neon": (*COMMON, "GEMMConv2d"), "acl-cl": (*COMMON, "DirectConvolutionLayer")}


def quantized_cases(ops: tuple[str, ...], seed: int) -> Iterator[Case]:
    choices = random.Random(seed)
    while True:
        case = case_from(choices.choice(ops), choices.randbytes(CHOICE_BYTES))
        if case.tensors["src"].is_quantized and not SPECS[case.op].flaw(case):
            yield case


def output(target: Target, trial: Trial) -> np.ndarray:
    return Rig(trial).configure(target).run(trial.steps[0])["dst"]


def acl_output(trial: Trial) -> tuple[str, np.ndarray | str] | None:
    """In the sandbox: the method, and the result or a symptom. None if ACL declines."""
    target = session._target
    if not target.validate(trial.case):
        return None
    method = target.method(trial.case)  # type: ignore[attr-defined]
    try:
        return method, output(target, trial)
    except Violation as violation:
        return method, violation.fault.symptom


def explanation(waivers: list[Waiver], case: Case, method: str | None, symptom: str) -> str | None:
    features = features_of(case, method)
    reasons = (
        waiver.reason
        for waiver in waivers
        if SPECS[waiver.case.op] is SPECS[case.op] and waiver.symptom == symptom
        if waiver.region and features in waiver.region
    )
    return next(reasons, None)


@click.command()
@click.option("--device", "backend", type=click.Choice(list(OPS)), default="acl-neon", show_default=True)
@click.option("--cases", type=click.IntRange(1), default=500, show_default=True)
@click.option("--seed", default=1, show_default=True)
def main(backend: str, cases: int, seed: int) -> None:
    """Prints each case that differs for no known reason, and then the counts."""
    device = next(
        d for d in local_devices(load_config(EXAMPLES / "acl.toml"), [], print) if d.backend == backend
    )
    baseline = Baseline.model_validate(tomllib.loads((EXAMPLES / "acl-baseline.toml").read_text()))
    waivers = [waiver for waiver in baseline.waiver if f"*/{backend}/*" in waiver.devices]
    ours, sandbox, counts = open_device("*/cpu/*"), None, Counter[str]()
    for case in itertools.islice(quantized_cases(OPS[backend], seed), cases):
        if not sandbox or sandbox.closed:
            sandbox = Sandbox(device.launch)
            sandbox.call(session.open_target, device)
        try:
            answer = sandbox.call(acl_output, trial := Trial.of(case))
        except SandboxDied as death:
            answer = None, f"configure() or run() dies with {death.cause}"
        counts[compared(waivers, ours, trial, *answer) if answer else "declined by ACL"] += 1
    if sandbox:
        sandbox.close()
    for verdict, count in counts.most_common():
        click.echo(f"| {count} | {verdict} |")


def compared(
    waivers: list[Waiver], ours: Target, trial: Trial, method: str | None, theirs: np.ndarray | str
) -> str:
    case, detail = trial.case, ""
    if not isinstance(theirs, str):
        steps = np.abs(theirs.astype(int) - output(ours, trial))
        if not steps.any():
            return "bit-identical"
        expected = trial.expected(trial.spec.default_precision(case))[0]["dst"]
        if steps.max() == 1 and not expected.outside(theirs).any():
            return "one step apart, where an activation's result lies half-way between two"
        theirs, detail = "wrong values", f"{np.count_nonzero(steps)} of {steps.size}, by up to {steps.max()}"
    reason = explanation(waivers, case, method, theirs)
    if not reason:
        click.echo(f"{method}: {theirs} {detail}: {json.dumps(case.to_dict())}")
    return reason or "unexplained"


if __name__ == "__main__":
    from benchmarks.acl_8bit import main  # so that a sandbox can find `acl_output` by name

    main()
