"""Known answers of the recurrent layers."""

import numpy as np
import pytest

from acl_ops import ActivationInfo, ConfigurationError, DataType, HostTensor, QuantizationInfo
from acl_ops.recurrent import BIASES, FEED, GATES, NORMS, RECURRENT
from tests.library.support import compute, function, integers

LOG_3 = np.log(3)  # opens a gate to 3/4
LINEAR = ActivationInfo("identity")
INPUT_GATE = {"input_to_input_weights": None, "recurrent_to_input_weights": None, "input_gate_bias": None}
PEEPHOLES = {"cell_to_input_weights": [0], "cell_to_forget_weights": [0], "cell_to_output_weights": [0]}


def lstm_tensors(units=1, **changed):
    """Of one step without weights: every gate is half open, the cell state is 4 and the candidate 2."""
    tensors = dict.fromkeys(FEED, np.zeros((units, 1))) | dict.fromkeys(RECURRENT, np.zeros((units, units)))
    tensors |= dict.fromkeys(BIASES, [0] * units) | {"cell_bias": [2] * units}
    tensors |= {"src": [[1]], "output_state": [[-1] * units], "cell_state": [[4] * units]}
    return {name: np.float32(value) for name, value in (tensors | changed).items() if value is not None}


def test_an_rnn_transposes_only_its_input_weights(cpu):
    matrix, state = np.float32([[1, 2], [3, 4]]), np.float32([[100, 0]])
    dst = compute("RNNLayer", cpu, np.float32([[1, 0]]), matrix, matrix, np.float32([10, 20]), state)
    assert dst.tolist() == state.tolist() == [[111, 223]]


def test_an_rnn_takes_no_image(cpu):
    with pytest.raises(ConfigurationError, match="src: "):
        compute("RNNLayer", cpu, *[integers(*s) for s in ((2, 3, 1), (4, 6), (4, 4), (4,), (1, 4))])


@pytest.mark.parametrize(
    ("changed", "params", "cell", "output"),
    [
        ({}, {}, 3, 1.5),
        ({"input_to_input_weights": [[LOG_3]]}, {}, 3.5, 1.75),
        ({"recurrent_to_forget_weights": [[LOG_3]]}, {}, 2, 1),
        (INPUT_GATE | {"forget_gate_bias": [LOG_3]}, {}, 3.5, 1.75),
        (PEEPHOLES | {"cell_to_forget_weights": [LOG_3 / 4]}, {}, 4, 2),  # it sees the old state
        (PEEPHOLES | {"cell_to_output_weights": [LOG_3 / 3]}, {}, 3, 2.25),  # and this the new one
        ({}, {"cell_clip": 2}, 2, 1),
        ({"projection_weights": [[-4]], "projection_bias": [1]}, {}, 3, -5),
        ({"projection_weights": [[-4]]}, {"projection_clip": 2}, 3, -2),
    ],
)
def test_each_option_of_an_lstm(cpu, changed, params, cell, output):
    tensors = lstm_tensors(**changed)
    dst = compute("LSTMLayer", cpu, **tensors, **params, activation=LINEAR)
    assert dst.item() == tensors["output_state"].item() == pytest.approx(output)
    assert tensors["cell_state"].item() == pytest.approx(cell)


def test_the_bias_is_added_after_layer_normalisation(cpu):
    tensors = lstm_tensors(2, **dict.fromkeys(NORMS, (3, 3)), input_to_cell_weights=[[10], [50]])
    compute("LSTMLayer", cpu, **tensors, activation=LINEAR)
    assert tensors["cell_state"][0] == pytest.approx([2 + (2 - 3) / 2, 2 + (2 + 3) / 2])


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"input_gate_bias": None}, "input_gate_bias: missing"),
        ({"cell_to_forget_weights": [0]}, "cell_to_input_weights: missing"),
        (INPUT_GATE | PEEPHOLES, "there is no input gate"),
        ({"projection_bias": [0]}, "there are no projection_weights"),
    ],
)
def test_half_an_option_is_refused(cpu, changed, message):
    with pytest.raises(ConfigurationError, match=message):
        compute("LSTMLayer", cpu, **lstm_tensors(**changed))


def quantized(real, dtype, scale, offset=0):
    stored = (np.rint(real / scale) + offset).astype(dtype.storage)
    quantization = QuantizationInfo() if dtype == DataType.S32 else QuantizationInfo((scale,), offset)
    return HostTensor(stored, dtype=dtype, quantization=quantization)


def in_integers(tensors, data, weights, offset):
    """Data in steps of 2^-7, matrices of 2^-6, and the cell state and other weights of 2^-11."""

    def kind(name):
        if name.endswith("bias"):
            return DataType.S32, 2.0**-21 if NORMS[0] in tensors else 2.0**-13
        if name in (*FEED, *RECURRENT):
            return weights, 2.0**-6, offset * (weights == data)
        return (data, 2.0**-7, offset) if name in ("src", "output_state") else (DataType.QSYMM16, 2.0**-11)

    return {name: quantized(real, *kind(name)) for name, real in tensors.items()}


def test_the_fixed_scale_lstm_multiplies_its_input_by_the_first_recurrent_weights(device):
    real = lstm_tensors(src=[[0.5]], output_state=[[0]], cell_bias=[0], recurrent_to_cell_weights=[[1]])
    tensors = in_integers(real, DataType.QASYMM8, DataType.QASYMM8, 128)
    dst, cell = compute("LSTMLayerQuantized", device, **tensors), 2 + np.tanh(0.5) / 2
    assert tensors["cell_state"].read().item() == round(2**11 * cell)
    assert dst.item() == 128 + round(2**7 * np.tanh(cell) / 2)


@pytest.mark.parametrize("options", [(), PEEPHOLES, NORMS], ids=["plain", "peephole", "layer-norm"])
def test_qlstm_follows_the_float_lstm_for_many_steps(cpu, options):
    shapes = {name: value.shape for name, value in lstm_tensors(16).items()} | dict.fromkeys(options, (16,))
    real = {name: integers(*shape, seed=n) / 4 for n, (name, shape) in enumerate(shapes.items())}
    stored = in_integers(real, DataType.QASYMM8_SIGNED, DataType.QSYMM8, 3)
    exact, rounded = function("LSTMLayer", cpu), function("QLSTMLayer", cpu)
    exact.configure(**real)
    rounded.configure(**stored, **{f"{gate}_intermediate_scale": 2.0**-11 for gate in GATES})
    for _ in range(8):
        exact.run()
        rounded.run()
        steps = stored["output_state"].read().astype(int) - 3
        np.testing.assert_allclose(steps, 2**7 * real["output_state"], atol=2)
