"""PyTorch as a target, on any of its devices."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from farm.workers.external.framework import (
    CONVOLUTIONS,
    DEPTHWISE,
    Arrays,
    FrameworkTarget,
    groups_of,
    window_pads,
)
from property_tests.case import Case
from property_tests.precision import Precision
from property_tests.reproducer import Expectation

try:
    import torch

    from farm.workers.external import torch_operators as operators
except ImportError as error:
    raise ImportError(f"{error}: pip install 'conformance-farm[torch]'") from error

FUNCTIONS: dict[str, Callable[..., torch.Tensor]] = {
    **dict.fromkeys(CONVOLUTIONS, operators.convolution),
    "FullyConnectedLayer": operators.fully_connected,
    "GEMM": operators.gemm,
    "RNNLayer": operators.rnn,
    "ArithmeticAddition": operators.add,
    "ActivationLayer": operators.copy,
    "Copy": operators.copy,
}

OPERATOR = """
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

torch.set_num_threads({threads})
torch.backends.cudnn.allow_tf32 = False


{functions}

def build(inputs):
    def run():
        tensors = {{name: torch.from_numpy(array).to({device!r}) for name, array in inputs.items()}}
        return activate({name}(**tensors, **{arguments!r}), **{activation!r}).cpu().numpy()

    return run
"""


class PyTorchTarget(FrameworkTarget):
    refusals = (RuntimeError, ValueError, IndexError)
    promotes_types = True

    def __init__(self, device: str = "cpu", threads: int = 1) -> None:
        super().__init__()
        self._device = torch.empty(0, device=device).device
        torch.set_num_threads(threads)
        torch.backends.cudnn.allow_tf32 = False  # by default cuDNN cuts F32 inputs to 10 bits

    def identity(self) -> dict[str, str]:
        capability = torch.backends.cpu.get_cpu_capability()
        return {"driver": f"PyTorch {torch.__version__}", "device": str(self._device), "cpu": capability}

    def precision(self, case: Case) -> Precision:
        gpu = self._device.type != "cpu"  # there it allows F16 sums by default, and cuDNN may pick Winograd
        return Precision(half_accumulator=gpu, winograd=gpu)

    def bind(self, case: Case, inputs: Arrays, dst: np.ndarray | None) -> Callable[[], np.ndarray]:
        views = {name: torch.from_numpy(array) for name, array in inputs.items()}
        function, arguments, activation = (
            FUNCTIONS[case.op],
            _arguments(case),
            case.params.get("activation", {}),
        )

        def run() -> np.ndarray:
            tensors = {name: view.to(self._device) for name, view in views.items()}
            return operators.activate(function(**tensors, **arguments), **activation).cpu().numpy()

        return run

    def export(self, case: Case, tensors: Arrays, expected: Expectation) -> dict[str, bytes]:
        function = FUNCTIONS[case.op]
        operator = OPERATOR.format(
            threads=torch.get_num_threads(),
            functions="\n\n".join(map(inspect.getsource, (operators.activate, function))),
            device=str(self._device),
            name=function.__name__,
            arguments=_arguments(case),
            activation=case.params.get("activation", {}),
        )
        return self.script(case, expected, operator)


def _arguments(case: Case) -> dict[str, Any]:
    arguments = {k: v for k, v in case.params.items() if k in ("stride", "dilation", "alpha", "beta")}
    if case.op in CONVOLUTIONS:
        arguments |= {"pad": window_pads(case), "nhwc": case.tensors["src"].layout == "NHWC"}
        arguments |= {"groups": groups_of(case), "depthwise": case.op == DEPTHWISE}
    return arguments
