"""How the farm scales: with devices, on real Ray actors, and with results, on a simulated transport.

    python benchmarks/scale.py [busy | volume]

Both use the real scheduler, store and report. The exit status is 1 if a figure misses its bound.
"""

import argparse
import contextlib
import io
import multiprocessing
import pickle
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from rich.console import Console

from farm import cluster, run
from farm.config import Config
from farm.discovery import local_devices
from farm.feed import draw_batch, pack_trials
from farm.plan import Plan
from farm.scheduler import Scheduler
from farm.workers.bench import Bench, Result
from farm.workers.device import Device, Launch
from property_tests.operators import SUITES
from reports.store import BATCH, FILE_NAME, CaseBatch, Store
from reports.table import PASS

MB = 2**20
RECORDED_BATCHES = 40
Recording = list[tuple[CaseBatch, list[Result]]]


def plan_for(cases: int | None) -> Plan:
    return Plan("conv", list(SUITES["conv"]), 1, "2000-01-01T00:00:00+00:00", cases, None, 60, patience=600)


def busy(count: int, case_seconds: float, window: float) -> bool:
    """Busy is the time that the devices spend on cases, as a share of a window after all have started."""
    launch = Launch(cwd=str(Path(__file__).parent))
    devices = [
        Device("rack", "target", str(n), "slow_device:SlowDevice", {"seconds": case_seconds}, launch)
        for n in range(count)
    ]
    positions: Counter[str] = Counter()

    def on_progress(device: str, position: int, failures: int) -> None:
        positions[device] = position

    with contextlib.ExitStack() as stack:
        began, plan = time.monotonic(), plan_for(None)
        store = stack.enter_context(
            Store(Path(stack.enter_context(tempfile.TemporaryDirectory())), writable=True)
        )
        transport = stack.enter_context(contextlib.closing(cluster.embedded(devices)))
        scheduler = stack.enter_context(contextlib.closing(Scheduler(plan, store, transport, on_progress)))
        threading.Thread(target=scheduler.run, args=[None], daemon=True).start()
        while sum(map(bool, list(positions.values()))) < count:
            if problems := [facts["problem"] for facts in store.devices().values() if facts.get("problem")]:
                sys.exit(f"{len(problems)} devices did not start: {problems[0]}")
            time.sleep(0.5)
        print(f"{count} devices at {case_seconds:g} s a case started in {time.monotonic() - began:.0f} s")
        began, before, spent = time.monotonic(), positions.copy(), cpu_seconds()
        time.sleep(window)
        elapsed, gained, spent = time.monotonic() - began, positions - before, cpu_seconds() - spent
        gateway = max(psutil.Process().children(), key=lambda process: process.num_threads())
        memory = [process.memory_info().rss / MB for process in (psutil.Process(), gateway)]
    share = gained.total() * case_seconds / count / elapsed
    least = min(gained[device.id] for device in devices) * case_seconds / elapsed
    print(f"busy: {share:.1%} on average (bound 90%), the least busy {least:.1%}, over {elapsed:.0f} s")
    print("memory: coordinator {:.0f} MB, gateway {:.0f} MB".format(*memory))
    for part, seconds in spent.most_common():
        print(f"  {part:22} {seconds / gained.total() * 1e6:6.0f} µs of CPU a result")
    return share >= 0.9


def cpu_seconds() -> Counter[str]:
    parts = {
        "farm.cluster.process": "gateway",
        "farm.workers.child": "sandboxes",
        "ray::BenchActor": "actors",
        "ray::": "drawing and references",
    }
    spent: Any = Counter({"coordinator": time.process_time()})
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            command = " ".join(process.cmdline())
            part = next((name for mark, name in parts.items() if mark in command), "raylet and head")
            spent[part] += sum(process.cpu_times()[:2])
    return spent


def record() -> Recording:
    """Real cases, with the outcomes that this machine's CPU back end gives."""
    (device,) = local_devices(Config(), (), print, ["cpu"])
    recording: Recording = []
    with contextlib.closing(Bench(device)) as bench:
        for number in range(RECORDED_BATCHES):
            batch = draw_batch(list(SUITES["conv"]), 1, number)
            recording.append(
                (batch, [bench.run([trial], 60)[0] for trial in pack_trials(batch.packed, BATCH)])
            )
    return recording


class Replay:
    """A transport and its benches, which give the recorded batches again and again, as new cases."""

    cores = 2

    def __init__(self, recording: Recording, devices: int) -> None:
        self._batches = [batch for batch, _ in recording]
        self._results = {batch.packed: pickle.dumps(results) for batch, results in recording}
        self._devices = [Device(f"board-{n}", "cpu", "core", "") for n in range(devices)]

    def devices(self) -> list[Device]:
        return self._devices

    def bench(self, device: Device) -> "Replay":
        return self

    def compute(self, function: Callable[..., Any], ops: list[str], seed: int, number: int) -> CaseBatch:
        batch = self._batches[number % len(self._batches)]
        digests = np.random.default_rng(number).integers(2**60, size=BATCH).tolist()
        return CaseBatch(
            batch.packed, [(new, *row[1:]) for new, row in zip(digests, batch.rows, strict=True)]
        )

    def share(self, function: Callable[..., Any], packed: bytes, count: int) -> tuple[bytes, int]:
        return self._results[packed], count

    def open(self, fresh: bool = False) -> dict[str, str]:
        return {"driver": "recorded"}

    def run(self, trials: tuple[bytes, int], timeout: float, start: int = 0) -> list[Result]:
        return pickle.loads(trials[0])[start : trials[1]]

    def probe(self, timeout: float) -> dict[str, Any]:
        return {}

    def close(self) -> None:
        pass


def replay(recording: Recording, results: int, devices: int) -> bool:
    """One run, in a process of its own so that the peak of memory is its own."""
    plan, console = plan_for(results // devices), Console(quiet=True)
    transport: Any = Replay(recording, devices)
    with tempfile.TemporaryDirectory() as folder:
        with run.claim(Path(folder), new=True) as store, contextlib.redirect_stdout(io.StringIO()) as table:
            run.begin(store, plan, {}, [])
            began = time.process_time()
            problems = run.carry_out(plan, store, transport, console)
            cost, began = (time.process_time() - began) / results, time.monotonic()
            status = run.conclude(store, problems, console)
            report_seconds = time.monotonic() - began
            peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / MB
            passes = sum(int((store.results(device)["verdict"] == PASS).sum()) for device in store.devices())
        if status:
            sys.exit(table.getvalue())
        size = (Path(folder) / FILE_NAME).stat().st_size / passes
    print(f"{results:>9,} {devices:>8} {peak:>8.0f} {size:>13.0f} {report_seconds:>9.1f} {cost * 1e6:>12.0f}")
    return peak < 500 and size < 200 and report_seconds < 10


def volume(devices: list[int]) -> bool:
    recording = record()
    print("  results  devices  peak MB  bytes a pass  report s  µs a result   (bounds: 500, 200, 10)")
    sys.stdout.flush()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        runs = [pool.submit(replay, recording, n, count) for count in devices for n in (10**5, 10**6)]
        return all([each.result() for each in runs])  # noqa: C419


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", nargs="?", choices=["busy", "volume"])
    parser.add_argument("--actors", type=int, default=64)
    parser.add_argument("--case-seconds", type=float, default=0.1)
    parser.add_argument("--window", type=float, default=60, help="seconds")
    parser.add_argument(
        "--devices", type=int, nargs="+", default=[1, 10, 1000], help="that share the results"
    )
    given = parser.parse_args()
    held = [
        given.part == "volume" or busy(given.actors, given.case_seconds, given.window),
        given.part == "busy" or volume(given.devices),
    ]
    sys.exit(not all(held))


if __name__ == "__main__":
    main()
