import numpy as np
import pyopencl
import pytest

from acl_ops import ActivationInfo, ErrorCode, Tensor, TensorInfo
from acl_ops.gpu.device import MALI_WORK_PER_LAUNCH, GpuDevice, gpu_identity
from acl_ops.gpu.tiles import NARROW, REGISTERS, WIDE

from .support import GROUPED, SAME, check_bytes, check_convolution, compute, function, integers

# Rusticl on llvmpipe allows a kernel too few invocations for the tiles in local memory.
with_large_groups = pytest.mark.parametrize("gpu", ["cl/pocl", "gles"], indirect=True)


@pytest.fixture
def events(gpu, monkeypatch):
    """Each launch as (groups, group size, buffers), and each flush."""
    seen, find = [], gpu._program

    def program(*args):
        real, parameters = find(*args)

        def dispatch(buffers, arguments, groups):
            seen.append((groups, real.group_size, len(buffers)))
            real.dispatch(buffers, arguments, groups)

        return real._replace(dispatch=dispatch), parameters

    monkeypatch.setattr(gpu, "_program", program)
    monkeypatch.setattr(gpu, "flush", lambda flush=gpu.flush: (seen.append("flush"), flush()))
    return seen


@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize(
    "limits", [{"terms_per_launch": 7}, {"groups_per_launch": 1}, {"work_per_launch": 1}], ids=str
)
def test_results_survive_low_limits(gpu, force_limits, events, limits, dtype):
    def launches():
        events.clear()
        check_convolution("ConvolutionLayer", gpu, (2, 9, 9, 9), (10, 3, 3, 9), SAME, dtype)
        check_convolution("ConvolutionLayer", gpu, (1, 5, 4, 3), (3, 3, 3, 3), SAME, dtype)
        check_convolution("ConvolutionLayer", gpu, (2, 7, 8, 6), (9, 3, 2, 2), GROUPED, dtype, "NCHW")
        return sum(event != "flush" for event in events)

    usual = launches()
    force_limits(gpu, **limits)
    assert launches() > usual


def test_a_split_sum_is_scaled_and_activated_once(gpu, force_limits):
    force_limits(gpu, terms_per_launch=4)
    a, b, c = integers(5, 13), integers(13, 6), integers(5, 6)
    np.testing.assert_array_equal(compute("GEMM", gpu, a, b, c, alpha=2, beta=3), 2 * a @ b + 3 * c)
    result = compute("FullyConnectedLayer", gpu, a, b.T, activation=ActivationInfo("square"))
    np.testing.assert_array_equal(result, (a @ b) ** 2)


@with_large_groups
@pytest.mark.parametrize(
    ("units", "src", "weights", "variants"),
    [
        (1, (2, 9, 9, 9), (19, 3, 3, 9), {NARROW.name}),
        (1, (2, 9, 9, 5), (125, 3, 3, 5), {WIDE.name}),
        (8, (1, 5, 4, 23), (17, 3, 3, 23), {NARROW.name, "split sums"}),
        (8, (1, 5, 4, 23), (3, 3, 3, 23), {REGISTERS.name, "split sums"}),
    ],
)
def test_tiles_in_local_memory_and_split_sums(gpu, force_limits, units, src, weights, variants):
    force_limits(gpu, units_with_local_memory=units)
    conv = function("DirectConvolutionLayer", gpu)
    conv.configure(*(Tensor(TensorInfo(shape, layout="NHWC")) for shape in (src, weights)), info=SAME)
    assert {name for kernel in conv.plan.run for name in gpu.variants(kernel)} == variants
    check_convolution("DirectConvolutionLayer", gpu, src, weights, SAME)


@with_large_groups
def test_8_bit_sums_in_local_memory_and_in_shares(gpu, force_limits):
    force_limits(gpu, units_with_local_memory=1, terms_per_launch=32)
    check_bytes(gpu)


@pytest.mark.parametrize("gpu", ["cl/rusticl-llvmpipe"], indirect=True)
def test_a_driver_with_small_groups_keeps_to_registers(gpu):
    assert gpu.all_variants == (REGISTERS.name, "split sums")


def test_no_submission_exceeds_the_work_limit(gpu, force_limits, events):
    gemm = function("GEMM", gpu)
    gemm.configure(integers(64, 256), integers(256, 256), reshape_b_only_on_first_run=True)
    gemm.prepare()
    force_limits(gpu, work_per_launch=2**20)
    events.clear()
    gemm.run()
    submitted = [0]
    for event in events:
        submitted += [0] if event == "flush" else [submitted.pop() + event[0] * event[1] * 16 * 256]
    assert sum(submitted) == 64 * 256 * 256
    assert max(submitted) <= 2**20


def test_a_mali_gets_the_short_work_limit(monkeypatch):
    monkeypatch.setattr(GpuDevice, "__abstractmethods__", frozenset())
    mali, other = (
        GpuDevice(gpu_identity(name, "", ""), 2**27) for name in ("Mali-G52 (Panfrost)", "llvmpipe")
    )
    assert mali.limits.work_per_launch == MALI_WORK_PER_LAUNCH < other.limits.work_per_launch


@pytest.mark.parametrize("gpu", ["cl/pocl"], indirect=True)
def test_each_kernels_own_group_limit_is_respected(gpu, events, monkeypatch):
    monkeypatch.setattr(gpu, "_programs", {})
    monkeypatch.setattr(pyopencl.Kernel, "get_work_group_info", lambda *_: 24)
    check_convolution("ConvolutionLayer", gpu, (2, 9, 9, 9), (10, 3, 3, 9), SAME)
    assert {event[1] for event in events if event != "flush"} == {24}


@pytest.mark.parametrize("gpu", ["gles"], indirect=True)
def test_gles_stays_within_the_minimum_limits(gpu, events):
    check_convolution("ConvolutionLayer", gpu, (2, 7, 8, 6), (9, 3, 2, 2), GROUPED, layout="NCHW")
    many = np.arange(2**23, dtype="i4").view("u1").reshape(1, 1, -1)[..., : 2**24 + 1]
    assert (compute("WeightsReshape", gpu, many).ravel() == many).all()
    groups, size, buffers = np.max([event for event in events if event != "flush"], 0)
    assert (groups, buffers) == (65535, 4)
    assert size <= 128


def test_what_does_not_fit_a_buffer_is_unsupported(gpu, force_limits):
    force_limits(gpu, buffer_bytes=400)
    codes = [function("Copy", gpu).validate(TensorInfo((n,)), device=gpu).code for n in (100, 101)]
    assert codes == [ErrorCode.OK, ErrorCode.UNSUPPORTED]
