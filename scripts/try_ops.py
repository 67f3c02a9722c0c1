"""While writing an operator: check drawn cases in this process, and show the first failure of each kind.

python scripts/try_ops.py cpu,gles 300 PoolingLayer SoftmaxLayer
"""

import argparse
import json
import time
from collections import Counter

import acl_ops
from farm.workers.library import LibraryTarget
from property_tests.operators import SUITES
from property_tests.properties import check
from property_tests.strategies import draw
from property_tests.trial import Trial


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", help="as cpu,gles,cl/pocl,cl/rusticl-llvmpipe")
    parser.add_argument("count", type=int)
    parser.add_argument("ops", nargs="+", help="operators or suites")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    ops = [op for name in options.ops for op in SUITES.get(name, [name])]
    trials = [Trial.of(case) for case in draw(ops, options.seed, options.count)]
    for path in options.devices.split(","):
        backend, _, name = path.partition("/")
        target = LibraryTarget(backend, name or next(iter(acl_ops.find_devices(backend))))
        start, counts, shown = time.perf_counter(), Counter[str](), set()
        for trial in trials:
            outcome = check(target, trial)
            counts[outcome.verdict.value] += 1
            if outcome.fault and (kind := (trial.case.op, outcome.symptom)) not in shown:
                shown.add(kind)
                print(f"{path}: {outcome.fault.message}\n  {json.dumps(trial.case.to_dict()):.1200}")
        print(f"{path}: {dict(counts)} in {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
