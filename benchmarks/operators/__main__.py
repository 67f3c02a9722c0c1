"""python -m benchmarks.operators [FAMILY...]: one thread each, against the faster peer."""

import argparse
import importlib
import pkgutil

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import acl_ops
from acl_ops.cpu.device import CpuDevice
from benchmarks import operators
from benchmarks.operators import Contest
from benchmarks.timing import race, summary

FAMILIES = [module.name for module in pkgutil.iter_modules(operators.__path__) if module.name != "__main__"]


def run(contest: Contest, device: CpuDevice) -> tuple[float, float, str]:
    """Our time, and the time and name of the faster peer."""
    function = getattr(acl_ops.cpu, f"NE{contest.op}")(device=device)
    dst = function.configure(*contest.tensors, **contest.params)
    function.run()
    while isinstance(dst, tuple | list):
        dst = dst[0]
    ours = dst.read().astype(np.float64)
    for name, peer in contest.peers.items():
        theirs = np.asarray(peer(), np.float64).reshape(ours.shape)
        limit = contest.tolerance * np.abs(theirs).max()
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=limit, err_msg=f"{contest.op} against {name}")
    times = race({"ours": function.run, **contest.peers})
    fastest = min(contest.peers, key=times.__getitem__)
    return times["ours"], times[fastest], fastest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help=", ".join(FAMILIES))
    families, device = parser.parse_args().families or FAMILIES, CpuDevice(threads=1)
    torch.set_num_threads(1)
    for size in ("small", "large"):
        ratios = {}
        for family in families:
            for contest in importlib.import_module(f"benchmarks.operators.{family}").contests(
                size == "large"
            ):
                ours, theirs, peer = run(contest, device)
                ratios[name := f"{contest.op} {contest.variant}".strip()] = ratio = theirs / ours
                print(
                    f"{size} {name:48} {ours * 1e6:10.1f} µs {peer:>6} {theirs * 1e6:10.1f} µs {ratio:6.2f}×"
                )
        print(f"{size}: {summary(ratios)}\n")


if __name__ == "__main__":
    with threadpool_limits(1), torch.inference_mode():
        main()
