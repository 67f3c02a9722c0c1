import numpy as np
import pytest

import acl_ops
from acl_ops import HostTensor, QuantizationInfo, Tensor, TensorInfo
from acl_ops.cpu.device import CpuDevice
from acl_ops.cpu.isa import host
from tests.library.support import compute, function


def counting(*shape, dtype="i4"):
    return np.arange(np.prod(shape)).astype(dtype).reshape(shape)


ROW, MATRIX = counting(4) + 1, counting(2, 3) + 1
KNOWN = [
    ("DepthToSpaceLayer", counting(1, 8, 1, 1), {}, [[[[0, 2], [4, 6]], [[1, 3], [5, 7]]]]),
    ("ReorgLayer", counting(1, 2, 2, 2), {}, np.reshape([0, 4, 1, 5, 2, 6, 3, 7], (1, 8, 1, 1))),
    ("BatchToSpaceLayer", counting(4, 1, 1, 1), {"block_shape": (1, 2)}, [[[[0, 2]]], [[[1, 3]]]]),
    ("BatchToSpaceLayer", counting(4, 1, 1, 1), {"crop": (1, 0, 0, 0)}, [[[[2, 3]]]]),
    ("SpaceToBatchLayer", ROW[:3], {"block_shape": (1, 2), "pad": (0, 0, 1, 0)}, [[[[0, 2]]], [[[1, 3]]]]),
    ("ChannelShuffleLayer", counting(6, 1, 1), {}, np.reshape([0, 3, 1, 4, 2, 5], (6, 1, 1))),
    ("FlattenLayer", counting(2, 1, 2, 2), {}, counting(2, 4)),
    ("StridedSlice", ROW, {"starts": [-1], "ends": [0], "strides": [-2]}, [4, 2]),
    (
        "StridedSlice",
        MATRIX,
        {"starts": [-1, 2], "ends": [0, 2], "begin_mask": 2, "shrink_axis_mask": 1},
        [4, 5],
    ),
    ("PadLayer", ROW, {"padding": [(2, 1)], "mode": "reflect"}, [3, 2, 1, 2, 3, 4, 3]),
    ("PadLayer", ROW, {"padding": [(2, 1)], "mode": "symmetric"}, [2, 1, 1, 2, 3, 4, 4]),
    ("PadLayer", ROW.astype("u1"), {"padding": [(0, 1)], "constant_value": 300}, [1, 2, 3, 4, 255]),
    ("FillBorder", ROW[:2], {"border_mode": "replicate"}, [[1, 1, 2, 2]] * 3),
    ("TensorShift", MATRIX, {}, [[0, 1, 2], [0, 4, 5]]),
    ("GEMMInterleave4x4", MATRIX, {}, [[1, 4, 0, 0, 2, 5, 0, 0, 3, 6, 0, 0]]),
    ("GEMMTranspose1xW", counting(2, 5), {}, [[0, 1, 2, 3, 5, 6, 7, 8], [4, 0, 0, 0, 9, 0, 0, 0]]),
    ("ReorderLayer", MATRIX, {}, [[[1, 4, 0, 0], [2, 5, 0, 0], [3, 6, 0, 0]]]),
]


@pytest.mark.parametrize(("name", "src", "params", "expected"), KNOWN, ids=[row[0] for row in KNOWN])
def test_known_answers(cpu, name, src, params, expected):
    assert compute(name, cpu, src, **params).tolist() == np.asarray(expected).tolist()


def test_every_bit_pattern_survives(device):
    halves = counting(256, 256, dtype="u2").view("f2")
    assert compute("Transpose", device, halves).tobytes() == halves.T.tobytes()
    odd = np.array([0x7FA00001, 0xFFC12345, 0x80000000, 1], "u4").view("f4")
    assert compute("Gather", device, odd, np.int32([3, 2, 1, 0])).tobytes() == odd[::-1].tobytes()


@pytest.mark.parametrize("without", [(), ("avx512",), ("avx512", "avx2", "avxvnni")])
def test_each_way_to_copy_at_each_vector_width(without):
    features = frozenset(name for name in host().features if not name.startswith(without))
    device = CpuDevice(isa=host()._replace(features=features))
    for rows, columns in ((70, 531), (2, 37), (3, 37), (4, 37), (37, 2), (37, 3), (37, 4), (7, 5)):
        x = counting(2, rows, columns)
        np.testing.assert_array_equal(compute("Transpose", device, x), x.swapaxes(1, 2))
        np.testing.assert_array_equal(compute("Reverse", device, x, axes=[2]), x[..., ::-1])
        np.testing.assert_array_equal(compute("Slice", device, x, starts=[0, 1, 1]), x[:, 1:, 1:])


def test_tile_takes_twelve_axes(device):
    x = counting(*[2] * 6)
    np.testing.assert_array_equal(compute("Tile", device, x, multiples=[2] * 6), np.tile(x, [2] * 6))


def test_reshape_between_padded_tensors_takes_its_shape_from_dst(cpu):
    src, dst = (Tensor(TensorInfo(shape, "S32", padding=(1, 2, 0, 1)), cpu) for shape in ((2, 3), (3, 2)))
    src.write(MATRIX)
    assert compute("ReshapeLayer", cpu, src, dst).tolist() == [[1, 2], [3, 4], [5, 6]]


def test_concatenation_requantises_to_the_first_scale(cpu):
    parts = [
        HostTensor(np.uint8([10, 200]), dtype="QASYMM8", quantization=QuantizationInfo(scale, 10))
        for scale in (0.5, 1.0, 0.25)
    ]
    assert compute("ConcatenateLayer", cpu, parts).tolist() == [10, 200, 10, 255, 10, 105]


def test_a_function_makes_a_list_or_fills_the_one_given(device):
    unstack = function("Unstack", device)
    made = unstack.configure(MATRIX, axis=-1)
    unstack.run()
    assert [part.read().tolist() for part in made] == [[1, 4], [2, 5], [3, 6]]
    split, given = function("Split", device), [np.zeros((2, 1), "i4"), np.zeros((2, 2), "i4")]
    split.configure(MATRIX, given, axis=1)
    split.run()
    assert [part.tolist() for part in given] == [[[1], [4]], [[2, 3], [5, 6]]]


def test_an_operator_takes_the_members_of_a_list_from_the_pack(cpu):
    pack = {name: Tensor(TensorInfo((4,), "S32"), cpu) for name in ("src", "src1")}
    pack["src"].write(ROW)
    pack["src1"].write(-ROW)
    stack, split = acl_ops.cpu.CpuStackLayer(cpu), acl_ops.cpu.CpuSplit(cpu)
    whole = Tensor(stack.configure([tensor.info for tensor in pack.values()], axis=1), cpu)
    stack.run(pack | {"dst": whole})
    head, tail = (Tensor(info, cpu) for info in split.configure(whole.info, sizes=[1, 3]))
    split.run({"src": whole, "dst": head, "dst1": tail})
    assert (head.read().tolist(), tail.read().tolist()) == ([[1, -1]], [[2, -2], [3, -3], [4, -4]])


def test_gather_gives_zeros_out_of_range(cpu):
    assert compute("Gather", cpu, ROW, np.int32([[3, 4], [-1, 0]])).tolist() == [[4, 0], [0, 1]]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("update", [1, 6, 3, -9]),
        ("add", [1, 15, 3, -5]),
        ("sub", [1, -11, 3, 13]),
        ("max", [1, 7, 3, 4]),
        ("min", [1, 2, 3, -9]),
    ],
)
def test_scatter_applies_repeated_indices_in_order_across_launches(device, force_limits, name, expected):
    force_limits(device, terms_per_launch=2)
    updates, indices = np.int32([7, 50, -9, 60, 6]), np.int32([[1], [4], [3], [-1], [1]])
    assert compute("Scatter", device, ROW, updates, indices, function=name).tolist() == expected
