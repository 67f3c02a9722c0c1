import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import acl_ops
from acl_ops import ActivationInfo, HostTensor, Lifetime, MemoryManager, Tensor, TensorInfo
from acl_ops.naming import PREFIXES

from .support import SAME, compute, convolve, function, integers

SRC, WEIGHTS, BIASES = integers(1, 6, 7, 3), integers(5, 3, 3, 3), integers(5)
EXPECTED = convolve(SRC, WEIGHTS, BIASES, SAME)


def on_device(device, values, layout="NHWC", padding=(0, 0, 0, 0)):
    tensor = Tensor(TensorInfo(values.shape, layout=layout, padding=padding), device)
    tensor.write(values)
    return tensor


def convolution(device, src=SRC, name="GEMMConvolutionLayer", **options):
    conv = function(name, device, **options)
    return conv, conv.configure(HostTensor(src, "NHWC"), HostTensor(WEIGHTS, "NHWC"), BIASES, info=SAME)


@pytest.fixture
def live_buffers(device, monkeypatch):
    """Counts the bytes of the buffers that are allocated from now on and still referred to."""
    allocate, sizes = device.allocate, weakref.WeakKeyDictionary()

    class Witness:
        pass

    def spy(size):
        buffer, witness = allocate(size), Witness()
        sizes[witness] = size
        weakref.finalize(buffer, lambda _: None, witness)
        return buffer

    monkeypatch.setattr(device, "allocate", spy)
    return lambda: (gc.collect(0), sum(sizes.values()))[1]


def test_runs_read_new_inputs_and_keep_the_prepared_weights(device):
    src, weights = np.zeros_like(SRC), HostTensor(np.zeros_like(WEIGHTS), "NHWC")
    conv = function("ConvolutionLayer", device)
    dst = conv.configure(HostTensor(src, "NHWC"), weights, BIASES, info=SAME)
    weights.array[...] = WEIGHTS
    assert weights.is_used
    conv.prepare()
    assert not weights.is_used
    weights.array[...] = np.nan
    for values in (SRC, -SRC):
        src[...] = values
        conv.run()
        np.testing.assert_array_equal(dst.read(), convolve(values, WEIGHTS, BIASES, SAME))


def test_unused_weights_may_be_freed_but_not_prepared_again(device):
    src, weights, biases = (on_device(device, t, padding=(1, 2, 0, 1)) for t in (SRC, WEIGHTS, BIASES))
    first, second, late = layers = [function("ConvolutionLayer", device) for _ in range(3)]
    outputs = [layer.configure(src, weights, biases, info=SAME) for layer in layers]
    first.prepare()
    second.prepare()
    assert [t.is_used for t in (src, weights, biases)] == [True, False, True]
    weights.free()
    for layer, dst in zip((first, second), outputs, strict=False):
        layer.run()
        np.testing.assert_array_equal(dst.read(), EXPECTED)
    with pytest.raises(ValueError, match="freed"):
        late.run()


def test_gemm_reads_b_at_every_run_unless_told(device):
    a = integers(3, 4)
    for constant in (False, True):
        b = HostTensor(integers(4, 5))
        gemm = function("GEMM", device)
        dst = gemm.configure(a, b, reshape_b_only_on_first_run=constant)
        gemm.run()
        b.array *= -1
        gemm.run()
        np.testing.assert_array_equal(dst.read(), a @ (-b.array if constant else b.array))
        assert b.is_used != constant


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_the_rnn_state_carries_over(device, dtype):
    x, w, r, b, h = (integers(*s, dtype=dtype, most=1) for s in ((3, 6), (5, 6), (5, 5), (5,), (3, 5)))
    rnn, expected = function("RNNLayer", device), h.copy()
    dst = rnn.configure(x, w, r, b, h, activation=ActivationInfo("bounded_relu"))
    for _ in range(3):
        rnn.run()
        expected = np.clip(x @ w.T + b + expected @ r, 0, 6)
        np.testing.assert_array_equal([h, dst.read()], [expected, expected])


@pytest.mark.parametrize(
    "device", ["cpu", "gles"], indirect=True
)  # pyopencl's buffers have no weak references
def test_workspace_lives_as_long_as_its_lifetime_says(device, live_buffers):
    conv = function("GEMMConvolutionLayer", device)
    src, weights = on_device(device, SRC), on_device(device, WEIGHTS)
    dst = conv.configure(src, weights, info=SAME)
    dst.write(0)
    tensors = live_buffers()
    size = {
        lifetime: sum(e.size for e in conv.workspace() if e.lifetime is lifetime) for lifetime in Lifetime
    }
    assert all(size.values())
    conv.prepare()
    assert live_buffers() == tensors + size[Lifetime.PERSISTENT]
    conv.run()
    assert live_buffers() == tensors + size[Lifetime.PERSISTENT] + size[Lifetime.TEMPORARY]
    del conv, src, weights, dst
    assert live_buffers() == 0


def test_functions_share_the_memory_of_a_manager(device, monkeypatch):
    manager, large = MemoryManager(), integers(2, 9, 9, 3)
    layers = [(src, *convolution(device, src, memory_manager=manager)) for src in (SRC, large, SRC)]
    for _, conv, _ in layers:
        conv.run()
    assert manager.total_bytes == 2 * 9 * 9 * 27 * 4  # the largest im2col alone

    monkeypatch.setattr(device, "allocate", None)
    for src, conv, dst in layers:
        conv.run()
        np.testing.assert_array_equal(dst.read(), convolve(src, WEIGHTS, BIASES, SAME))


def test_functions_may_run_on_several_threads(device):
    manager = MemoryManager()

    def work(seed):
        src = integers(1, 12, 12, 3, seed=seed)
        conv, dst = convolution(device, src, memory_manager=manager)
        for _ in range(10):
            conv.run()
            np.testing.assert_array_equal(dst.read(), convolve(src, WEIGHTS, BIASES, SAME))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))


def test_an_operator_takes_its_memory_in_packs(device):
    name = PREFIXES[device.backend][1] + "GEMMConvolutionLayer"
    operator = getattr(getattr(acl_ops, device.backend), name)(device)
    src, weights, biases = (on_device(device, t) for t in (SRC, WEIGHTS, BIASES))
    dst_info = operator.configure(src.info, weights.info, biases.info, None, SAME)

    def workspace(lifetime):
        return {e.slot: Tensor.of_bytes(e.size) for e in operator.workspace() if e.lifetime is lifetime}

    persistent = workspace(Lifetime.PERSISTENT)
    operator.prepare({"weights": weights} | persistent | workspace(Lifetime.PREPARE))
    assert not weights.is_used
    for values in (SRC, -SRC):
        pack = {"src": on_device(device, values), "biases": biases, "dst": Tensor(dst_info)}
        pack |= persistent | workspace(Lifetime.TEMPORARY)
        operator.run(pack)
        np.testing.assert_array_equal(pack["dst"].read(), convolve(values, WEIGHTS, BIASES, SAME))

    for broken, why in [
        ({slot: tensor for slot, tensor in pack.items() if slot not in persistent}, "missing"),
        (pack | {slot: Tensor.of_bytes(4) for slot in persistent}, "needs"),
        (pack | {"dst": src}, "configured as"),
    ]:
        with pytest.raises(ValueError, match=why):
            operator.run(broken)


ARRANGEMENTS = {
    "transposed": lambda a: a.T.copy().T,
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "spaced": lambda a: np.repeat(a, 3, -1)[..., 1::3],
    "swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "misaligned": lambda a: np.frombuffer(bytearray(b"x" + a.tobytes()), a.dtype, offset=1).reshape(a.shape),
}


@pytest.mark.parametrize("arrange", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
def test_any_array_will_do(device, arrange):
    src, weights, biases, dst = map(arrange, (SRC, WEIGHTS, BIASES, np.zeros(EXPECTED.shape, "f4")))
    src, weights, dst = (HostTensor(array, "NHWC") for array in (src, weights, dst))
    np.testing.assert_array_equal(
        compute("ConvolutionLayer", device, src, weights, biases, dst, SAME), EXPECTED
    )


def test_misuse_gets_a_clear_error(cpu, gpu):
    with pytest.raises(RuntimeError, match="not configured"):
        function("Copy", cpu).run()
    with pytest.raises(TypeError, match="float64"):
        compute("Copy", cpu, np.zeros(3))
    with pytest.raises(ValueError, match="read-only"):
        compute("Copy", cpu, BIASES, np.broadcast_to(BIASES, (5,)))
    with pytest.raises(ValueError, match="another device"):
        compute("Copy", cpu, on_device(gpu, BIASES))
    with pytest.raises(acl_ops.DeviceNotFoundError, match=gpu.identity["name"]):
        acl_ops.open_device(gpu.backend, "voodoo")
