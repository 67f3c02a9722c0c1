"""python -m benchmarks.waits: the wall time of what people wait for."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from acl_ops.cl import CLConvolutionLayer
from acl_ops.cpu import NEConvolutionLayer
from acl_ops.gles import GCConvolutionLayer
from benchmarks.operators import uniform
from benchmarks.timing import race
from farm import open_device
from property_tests import Case, Target

RUN = "-m farm run --suite conv --seed 1"


def seconds(arguments: str, repeats: int = 1, status: int = 0, **environment: str) -> float:
    """The best of some runs of Python."""
    times = []
    for _ in range(repeats):
        start, command = time.perf_counter(), [sys.executable, *arguments.split()]
        result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
        times.append(time.perf_counter() - start)
        assert result.returncode == status, result.stdout + result.stderr
    return min(times)


class Faulty:
    """The CPU back end, but wrong for a dilated convolution with an odd number of channels."""

    def __init__(self) -> None:
        self._healthy: Target = open_device("*/cpu/*")

    def __getattr__(self, name: str) -> object:
        return getattr(self._healthy, name)

    def configure(self, case: Case, tensors: dict[str, np.ndarray]) -> Callable[[], None]:
        run = self._healthy.configure(case, tensors)

        def spoilt() -> None:
            run()
            tensors["dst"][..., -1] = 0

        is_hit = case.op == "ConvolutionLayer" and max(case.params.get("dilation", [1])) > 1
        return spoilt if is_hit and case.tensors["src"].shape[-1] % 2 else run


def commands(folder: Path) -> dict[str, float]:
    caches = {"XDG_CACHE_HOME": f"{folder}/cache"}  # ours, PoCL's and Mesa's
    faulty = f"{RUN} --target faulty=benchmarks.waits:Faulty --device */faulty --no-ray"
    waits = {
        "import acl_ops": seconds("-c __import__('acl_ops')", 5),
        "farm --help": seconds("-m farm --help", 5),
        "farm run --suite conv, cold caches": seconds(f"{RUN} --out {folder}/cold", **caches),
        "the same, warm": seconds(f"{RUN} --out {folder}/warm", **caches),
    }
    seconds(f"{faulty} --out {folder}/first", status=1, **caches)
    sweep = seconds(f"{faulty} --out {folder}/unshrunk --shrink-time 0.001", status=1, **caches)
    waits["shrinking a fault"] = seconds(f"{faulty} --out {folder}/shrunk", status=1, **caches) - sweep
    case = json.loads((folder / "shrunk/summary.json").read_text())["findings"][0]["case"]
    waits["farm repro, on every device"] = seconds(f"-m farm repro {folder}/shrunk/{case}", 3, **caches)
    waits["the same, on the CPU"] = seconds(f"-m farm repro {folder}/shrunk/{case} --device cpu", 3, **caches)
    return waits


def tiny_operators() -> dict[str, float]:
    x, w = uniform(1, 3, 8, 8), uniform(4, 3, 3, 3)

    def once(function: type) -> None:
        (conv := function()).configure(x, w)
        conv.run()

    functions = NEConvolutionLayer, CLConvolutionLayer, GCConvolutionLayer
    contenders = {f"a tiny {f.__name__}, configured and run": lambda f=f: once(f) for f in functions}
    (ready := NEConvolutionLayer()).configure(x, w)
    tensors = torch.from_numpy(x), torch.from_numpy(w)
    return race(contenders | {"run again on the CPU": ready.run, "PyTorch": lambda: torch.conv2d(*tensors)})


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, wait in commands(Path(folder)).items():
            print(f"{name:48} {wait:8.2f} s")
    for name, wait in tiny_operators().items():
        print(f"{name:48} {1e6 * wait:8.0f} µs")


if __name__ == "__main__":
    main()
