"""The bounds of the products and the recurrent layers are too tight for one missing term to pass."""

import numpy as np
import pytest

import acl_ops
from farm.workers.library import LibraryTarget
from property_tests.fills import Role
from property_tests.operators import SPECS
from property_tests.outcome import Kind, Verdict
from property_tests.properties import check
from property_tests.trial import Trial

MATRIX = {"m": 5, "k": 200, "n": 7}
LAYER = {"batch": 5, "inputs": 40, "units": 12}
OPTIONS = LAYER | {"peephole": True, "projection": "biased", "outputs": 9}
LAYERS = {
    "gemm": ("GEMM", MATRIX | {"addend": "matrix"}),
    "matmul": ("MatMul", MATRIX),
    "lowp": ("GEMMLowpMatrixMultiplyCore", MATRIX | {"addend": "row"}),
    "output-stage": ("GEMMLowpOutputStage", {"rows": 5, "columns": 7, "has_biases": True}),
    "fully-connected": ("FullyConnectedLayer", LAYER | {"bias": True}),
    "rnn": ("RNNLayer", LAYER | {"activation": "tanh"}),
    "lstm": ("LSTMLayer", OPTIONS),
    "lstm-cifg-norm": ("LSTMLayer", OPTIONS | {"cifg": True, "layer_norm": True}),
    "lstm-quantized": ("LSTMLayerQuantized", LAYER),
    "qlstm": ("QLSTMLayer", OPTIONS),
    "qlstm-cifg-norm": ("QLSTMLayer", OPTIONS | {"cifg": True, "layer_norm": True}),
}


class Dropping(LibraryTarget):
    """Loses a product or a bias: the element of middling size in a tensor's last row reads as zero."""

    def __init__(self, dropped=None):
        super().__init__("cpu", next(iter(acl_ops.find_devices("cpu"))))
        self.dropped = dropped

    def configure(self, case, tensors):
        run = super().configure(case, tensors)

        def run_without():
            tensor, zero = tensors[self.dropped], case.tensors[self.dropped].offset
            row = tensor[(-1,) * (tensor.ndim - 1)]
            place = np.argsort(np.abs(row.astype(float) - zero))[len(row) // 2]
            kept, row[place] = row[place], zero
            run()
            row[place] = kept

        return run_without if self.dropped else run


@pytest.mark.parametrize(
    ("layer", "dtype"), [(layer, dtype) for layer, (op, _) in LAYERS.items() for dtype in SPECS[op].dtypes]
)
def test_each_dropped_term_fails(layer, dtype):
    op, settings = LAYERS[layer]
    spec = SPECS[op]
    trial = Trial.of(spec.simplest(op=op, dtype=dtype, fill="uniform", **settings))
    assert check(Dropping(), trial).verdict is Verdict.PASS
    terms = [name for name in trial.steps[0] if spec.inputs[name] is not Role.STATE]
    faults = {name: check(Dropping(name), trial).fault for name in terms}
    assert [name for name, fault in faults.items() if not fault or fault.kind is not Kind.WRONG_RESULT] == []
