"""python -m benchmarks.throughput: verdicts per CPU-second, of the farm and of two other ways to get them.

All use the same strategies, references and checks, on every device of this machine, with warm caches. The
machine must be idle.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time

import hypothesis
import psutil
import pytest

from farm import open_device
from farm.config import Config
from farm.discovery import local_devices
from farm.feed import draw_batch, pack_trials
from property_tests.operators import SUITES
from property_tests.properties import check
from property_tests.strategies import QUIET, cases
from property_tests.trial import Trial
from reports.store import BATCH

SEED, OPS = 1, list(SUITES["conv"])


def devices() -> list[str]:
    return [device.id for device in local_devices(Config(), (), print)]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    metafunc.parametrize("device", os.environ["DEVICES"].split())


def test_device(device: str) -> None:
    """What an engineer would write without the farm."""
    target = open_device(device)

    @hypothesis.seed(SEED)
    @hypothesis.settings(QUIET, max_examples=int(os.environ["CASES"]))
    @hypothesis.given(cases(OPS))
    def holds(case: object) -> None:
        assert check(target, Trial.of(case)).fault is None

    holds()


def busy_seconds() -> float:
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def cpu_seconds(*arguments: str) -> float:
    """Of the whole machine, since nobody is told the time of Ray's workers."""
    before = busy_seconds()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return busy_seconds() - before


def farm_seconds(count: int, *options: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        command = f"-m farm run --suite conv --seed {SEED} --cases {count} --out {out}"
        return cpu_seconds(*command.split(), *options)


def bare_loop(names: list[str], count: int) -> dict[str, float]:
    """The farm's cases in this process, with no sandbox, transport or store."""
    seconds, targets = dict.fromkeys(["drawing", "references", *names], 0.0), list(map(open_device, names))

    def charge(name: str, since: float) -> float:
        seconds[name] += (now := time.process_time()) - since
        return now

    for number in range(count // BATCH):
        now = time.process_time()
        batch = draw_batch(OPS, SEED, number)
        now = charge("drawing", now)
        trials = list(map(pickle.loads, pack_trials(batch.packed, BATCH)))
        now = charge("references", now)
        for name, target in zip(names, targets, strict=True):
            assert not any(check(target, trial).fault for trial in trials)
            now = charge(name, now)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=2000)
    count, names = parser.parse_args().cases // BATCH * BATCH, devices()
    os.environ.update(DEVICES=" ".join(names), CASES=str(count), OPENBLAS_NUM_THREADS="1")
    farm_seconds(count, "--no-ray")  # fills the caches
    ways = {
        "farm": farm_seconds(count),
        "farm --no-ray": farm_seconds(count, "--no-ray"),
        "pytest": cpu_seconds("-m", "pytest", "-n", str(len(names)), __file__),
        "bare loop": sum((parts := bare_loop(names, count)).values()),
    }
    print(f"{count} cases on {len(names)} devices")
    for name, seconds in ways.items():
        print(
            f"{name:14} {seconds:6.1f} CPU-s {count * len(names) / seconds:5.0f} verdicts each, "
            f"{ways['pytest'] / seconds:.2f}× pytest's; {seconds / ways['bare loop']:.2f}× the loop's time"
        )
    print(
        "ms a case in the bare loop:",
        *[f"{name} {1e3 * s / count:.2f}" for name, s in parts.items()],
        sep="\n  ",
    )


if __name__ == "__main__":
    main()
