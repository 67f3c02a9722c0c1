"""Is drift flagged between healthy summation orders? Run as `python -m benchmarks.drift_false_alarms`.

Each order is a simulated device that sums the conv suite's cases in F32. Each seed is one run, in which the
orders are each other's peers, and whose earlier run is the seed before. A device that rounds toward zero
shows, in a run of its own, that the test can fire.
"""

from collections.abc import Callable
from functools import partial

import click
import numba
import numpy as np

from benchmarks.faults.runs import Cases, report_of
from property_tests.activations import FUNCTIONS
from property_tests.case import STORAGE, Case
from property_tests.outcome import Kind, Outcome, Verdict
from property_tests.precision import OPENCL, Precision
from property_tests.trial import Trial, aspect_of
from reports.store import unpack

SEQUENTIAL, FUSED, LANES, PAIRWISE, SPLIT, DOUBLE, TOWARD_ZERO = range(7)
HEALTHY = {
    "sequential": (SEQUENTIAL, 1),
    "fma": (FUSED, 1),
    **{f"{lanes}-lanes": (LANES, lanes) for lanes in (4, 8, 16)},
    "pairwise": (PAIRWISE, 1),
    "split-k": (SPLIT, 4),
    "float64": (DOUBLE, 1),
}
CONTROL = {"toward-zero": (TOWARD_ZERO, 1)}


@numba.njit
def dot(x: np.ndarray, w: np.ndarray, order: int, parts: int, sums: np.ndarray) -> float:
    """`x` and `w` are float64 copies of F32 numbers, so their products are exact. `sums` is F32 scratch."""
    terms = len(x)
    if order == DOUBLE:
        return (x * w).sum()
    parts = terms if order == PAIRWISE else parts
    sums[:parts] = 0
    for k in range(terms):
        part = k * parts // terms if order == SPLIT else k % parts
        exact = sums[part] + (np.float64(np.float32(x[k] * w[k])) if order == SEQUENTIAL else x[k] * w[k])
        sums[part] = exact
        if order == TOWARD_ZERO and abs(sums[part]) > abs(exact):
            sums[part] = np.nextafter(sums[part], np.float32(0))
    while parts > 1:
        for i in range(parts // 2):
            sums[i] = sums[2 * i] + sums[2 * i + 1]
        if parts % 2:
            sums[parts // 2] = sums[parts - 1]
        parts = (parts + 1) // 2
    return np.float64(sums[0])


@numba.njit
def multiply(patches: np.ndarray, filters: np.ndarray, order: int, parts: int) -> np.ndarray:
    """(pixels, groups, terms) by (groups, filters, terms)."""
    out, sums = np.empty((len(patches), *filters.shape[:2])), np.empty(filters.shape[2] + 16, np.float32)
    for pixel, group, column in np.ndindex(out.shape):
        out[pixel, group, column] = dot(patches[pixel, group], filters[group, column], order, parts, sums)
    return out


def convolver(case: Case, inputs: dict[str, np.ndarray]) -> Callable[[int, int], np.ndarray]:
    axes = (0, 1, 2, 3) if case.tensors["src"].layout == "NHWC" else (0, 2, 3, 1)
    dst = case.tensors["dst"]
    src, weights, out = (
        array.reshape((1,) * (4 - array.ndim) + array.shape).transpose(axes).astype(float)
        for array in (inputs["src"], inputs["weights"], np.zeros(dst.shape))
    )
    (sy, sx), (dy, dx), groups = case.params["stride"], case.params["dilation"], case.params["groups"]
    top, bottom, left, right = case.params["pad"]
    src = np.pad(src, ((0, 0), (top, bottom + sy), (left, right + sx), (0, 0)))
    taps = [
        src[:, ky * dy :: sy, kx * dx :: sx][:, : out.shape[1], : out.shape[2]]
        for ky, kx in np.ndindex(weights.shape[1:3])
    ]
    patches = np.concatenate([tap.reshape(-1, groups, weights.shape[3]) for tap in taps], axis=2).copy()
    filters = weights.reshape(groups, len(weights) // groups, -1).copy()

    def convolve(order: int, parts: int) -> np.ndarray:
        total = multiply(patches, filters, order, parts).reshape(out.shape) + inputs.get("biases", 0)
        total = total.astype(np.float32).astype(float)
        if activation := case.params.get("activation"):
            a, b = (float(np.float32(activation.get(name, 0))) for name in "ab")
            total = FUNCTIONS[activation["function"]].formula(total, a, b)
        return total.transpose(np.argsort(axes)).reshape(dst.shape).astype(STORAGE[dst.dtype])

    return convolve


def outcomes_of(case: Case) -> dict[str, Outcome]:
    """Only cases on which drift can be measured are run."""
    orders = HEALTHY | CONTROL
    if "stride" not in case.params or (trial := Trial.of(case)).flaw or not aspect_of(case):
        return dict.fromkeys(orders, Outcome(Verdict.UNSUPPORTED))
    expected, convolve = trial.expected(Precision(OPENCL))[0]["dst"], convolver(case, trial.steps[0])
    wrong = partial(Outcome.failure, Kind.WRONG_RESULT, "out of bounds")
    outputs = {name: convolve(*order) for name, order in orders.items()}
    return {
        name: wrong(name)
        if expected.outside(out).any()
        else Outcome(Verdict.PASS, errors=expected.errors(out))
        for name, out in outputs.items()
    }


@click.command(help=__doc__)
@click.option("--seeds", default=20, type=click.IntRange(1), show_default=True)
def main(seeds: int) -> None:
    earlier, alarms, caught, measured = None, 0, 0, 0
    for seed in range(1, seeds + 1):
        cases = Cases("conv", seed, 2000)
        with np.errstate(all="ignore"):
            rows = [outcomes_of(case) for batch in cases.batches() for case in unpack(batch.packed)]
        healthy, control = (
            {f"bench/target/{name}": [row[name] for row in rows] for name in orders}
            for orders in (HEALTHY, CONTROL)
        )
        earlier = report_of(cases, healthy, {device: {} for device in healthy}, earlier)
        fired = any(f.drift for f in report_of(cases, control, {device: {} for device in control}).findings)
        for finding in earlier.findings:
            click.echo(f"seed {seed}: false alarm on {', '.join(finding.devices)}: {finding.summary}")
        alarms, caught = alarms + len(earlier.findings), caught + fired
        measured += sum(row.cases for row in earlier.statistics)
    click.echo(
        f"{alarms} false alarms in {seeds} runs of {len(HEALTHY)} orders ({measured:,} measured verdicts)"
    )
    click.echo(f"rounding toward zero was flagged in {caught} of {seeds} runs")


if __name__ == "__main__":
    main()
