import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from property_tests import Case
from property_tests.reproducer import export
from property_tests.trial import Trial

ROOT = Path(__file__).parents[2]


def case(op, fill="exact", params=None, layout="NCHW", dtype="F32", padding=None, **shapes):
    tensors = {
        name: {
            "shape": shape,
            "dtype": dtype,
            "layout": layout,
            "padding": (padding or {}).get(name, [0] * 4),
        }
        for name, shape in shapes.items()
    }
    data = {"fill": fill, "seed": 1}
    return Case.from_dict({"format": 1, "op": op, "tensors": tensors, "params": params or {}, "data": data})


# No two axes or sides are alike, so a swap in a target shows.
WINDOW = {"stride": [2, 1], "pad": [1, 0, 3, 2]}
LEAKY = {"activation": {"function": "leaky_relu", "a": 0.25}}
CONVOLUTION = case(
    "ConvolutionLayer",
    params=WINDOW | LEAKY | {"dilation": [1, 2]},
    layout="NHWC",
    padding={"src": [0, 2, 0, 1]},
    src=[2, 7, 6, 3],
    weights=[4, 2, 3, 3],
    biases=[4],
)
RNN = case(
    "RNNLayer",
    "uniform",
    {"activation": {"function": "tanh"}},
    src=[2, 5],
    weights=[3, 5],
    recurrent_weights=[3, 3],
    biases=[3],
    hidden_state=[2, 3],
)
WRONG_CHANNELS = CONVOLUTION.with_tensor("weights", shape=(4, 2, 3, 5))


class ExportsWrongBounds:
    """Hands the target an expectation that its right answer misses, in the last run only."""

    def __init__(self, target):
        self.target = target

    def export(self, case, tensors, expected):
        *earlier, last = expected.steps
        bounds = {name: (low + 1, high + 1) for name, (low, high) in last.bounds.items()}
        return self.target.export(
            case, tensors, replace(expected, steps=[*earlier, replace(last, bounds=bounds)])
        )


def reproduce(target, case, folder, flaw=None):
    """Export, and run the reproducer where this project cannot be imported."""
    trial = Trial(case, flaw, []) if flaw else Trial.of(case)
    files = export(target, trial, 'a "symptom" with a\nline break, and a backslash\\')
    for name, content in files.items():
        (folder / name).write_bytes(content)
    alone = (
        "import runpy, sys;"
        "sys.modules.update(dict.fromkeys(['acl_ops', 'farm', 'property_tests', 'reports']));"
        "runpy.run_path('repro.py', run_name='__main__')"
    )
    command = ["sh", "run.sh"] if "run.sh" in files else [sys.executable, "-c", alone]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def farm(*arguments, env=None):
    command = [Path(sys.executable).with_name("farm"), *map(str, arguments)]
    return subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
