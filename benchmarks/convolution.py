"""python -m benchmarks.convolution: CPU convolutions at batch 1, with bias and ReLU, beside the faster peer.

Each side has prepared weights and its own best layout. ONNX Runtime converts the layout at the ends of a
graph, which a network pays only once, so its time is that of the convolution node alone, from its profiler.
PyTorch's is the better of oneDNN with fused ReLU on channels-last tensors, and on its blocked ones without.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime as ort
import torch
from onnx import helper, numpy_helper

from acl_ops import (
    ActivationInfo,
    Conv2dInfo,
    DataLayout,
    DataType,
    HostTensor,
    Lifetime,
    PadStrideInfo,
    QuantizationInfo,
    Tensor,
    TensorInfo,
)
from acl_ops.cpu import NEConvolutionLayer
from acl_ops.cpu.device import CpuDevice
from benchmarks.layers import SETS, Layer
from benchmarks.operators import uniform
from benchmarks.timing import summary

ROUNDS, RUNS_IN_A_ROUND = 6, 12
LET_THREADS_SLEEP = 0.02  # seconds
TOLERANCES = {"fp32": 1e-5, "fast_math": 1e-4, "8-bit": 1 / 255}  # relative to the largest output


class Contender(NamedTuple):
    result: np.ndarray  # NCHW
    best_time: Callable[[], float]  # of one round


def best_of(run: Callable[[], object]) -> float:
    times = []
    for _ in range(RUNS_IN_A_ROUND):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def layer_info(layer: Layer, fast_math: bool = False) -> Conv2dInfo:
    geometry = PadStrideInfo((layer.stride,) * 2, (layer.pad,) * 4)
    return Conv2dInfo(geometry, (layer.dilation,) * 2, ActivationInfo("relu"), layer.groups, fast_math)


def quantization_of(layer: Layer) -> dict[str, Any]:
    """Unsigned activations and symmetric weights with a scale for each filter: ONNX Runtime's fastest."""
    spread = (layer.kernel**2 * layer.channels / layer.groups) ** 0.5 * 74 * 74
    weights = np.linspace(0.005, 0.01, layer.filters, dtype=np.float32)
    return {"x": (0.02, 128), "w": (weights, 0), "y": (0.02 * 0.01 * spread / 60, 0)}


def ours(layer: Layer, arrays: list[np.ndarray], device: CpuDevice, mode: str) -> tuple[Contender, Any]:
    x, w, b = arrays
    image, dtype, dst, weights_tags, tags = x.transpose(0, 2, 3, 1), DataType.F32, None, {}, {}
    if mode == "8-bit":
        scales = {name: QuantizationInfo(*pair) for name, pair in quantization_of(layer).items()}
        dtype, tags = DataType.QASYMM8, {"quantization": scales["x"]}
        weights_tags = {"dtype": DataType.QSYMM8_PER_CHANNEL, "quantization": scales["w"]}
        size = (layer.size - 1) // layer.stride + 1
        dst = Tensor(
            TensorInfo((1, size, size, layer.filters), dtype, DataLayout.NHWC, quantization=scales["y"])
        )
    src, conv = (
        Tensor(TensorInfo(image.shape, dtype, DataLayout.NHWC, **tags)),
        NEConvolutionLayer(device=device),
    )
    weights = HostTensor(w.transpose(0, 2, 3, 1), DataLayout.NHWC, **weights_tags)
    dst = conv.configure(src, weights, b, dst, layer_info(layer, mode == "fast_math"))
    src.write(image)
    conv.run()
    return Contender(dst.read().transpose(0, 3, 1, 2), lambda: best_of(conv.run)), conv


def onnx_runtime(layer: Layer, arrays: list[np.ndarray], threads: int) -> Contender:
    x, w, b = arrays
    geometry = {"pads": [layer.pad] * 4, "strides": [layer.stride] * 2, "dilations": [layer.dilation] * 2}
    constants = {"w": w, "b": b}
    if x.dtype == np.uint8:  # the lowest output stands for 0, so it needs no ReLU
        for name, (scale, offset) in quantization_of(layer).items():
            constants[f"{name}s"] = np.array(scale, np.float32)
            constants[f"{name}z"] = np.full(np.shape(scale), offset, w.dtype if name == "w" else x.dtype)
        inputs = ["x", "xs", "xz", "w", "ws", "wz", "ys", "yz", "b"]
        nodes = [helper.make_node("QLinearConv", inputs, ["y"], group=layer.groups, **geometry)]
    else:
        nodes = [helper.make_node("Conv", ["x", "w", "b"], ["sum"], group=layer.groups, **geometry)]
        nodes.append(helper.make_node("Relu", ["sum"], ["y"]))
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    ends = (
        [helper.make_tensor_value_info("x", kind, x.shape)],
        [helper.make_tensor_value_info("y", kind, None)],
    )
    graph = helper.make_graph(
        nodes, "layer", *ends, [numpy_helper.from_array(v, n) for n, v in constants.items()]
    )
    model = helper.make_model(
        graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]
    ).SerializeToString()

    def run(count: int) -> tuple[np.ndarray, float]:
        """In a session of its own, whose spinning threads end with it."""
        with tempfile.TemporaryDirectory() as folder:
            options = ort.SessionOptions()
            options.intra_op_num_threads = threads
            options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
            session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
            results = [session.run(None, {"x": x})[0] for _ in range(count)]
            events = json.loads(Path(session.end_profiling()).read_text())
        return results[0], 1e-6 * min(
            e["dur"] for e in events if e["args"].get("op_name", "").endswith("Conv")
        )

    return Contender(run(1)[0], lambda: run(RUNS_IN_A_ROUND)[1])


def pytorch(layer: Layer, arrays: list[np.ndarray]) -> Contender:
    x, w, b = map(torch.from_numpy, arrays)
    geometry = [layer.pad] * 2, [layer.stride] * 2, [layer.dilation] * 2, layer.groups
    last, blocked = x.contiguous(memory_format=torch.channels_last), x.to_mkldnn()
    packed = torch.ops.mkldnn._reorder_convolution_weight(w, *geometry, list(x.shape))
    blocked_weights, blocked_biases = (
        torch._C._nn.mkldnn_reorder_conv2d_weight(w.to_mkldnn(), *geometry),
        b.to_mkldnn(),
    )

    def fused() -> torch.Tensor:
        return torch.ops.mkldnn._convolution_pointwise.default(last, packed, b, *geometry, "relu", [], "")

    def in_blocks() -> torch.Tensor:
        return torch.mkldnn_convolution(blocked, blocked_weights, blocked_biases, *geometry)

    if layer.channels > 3:  # as an earlier layer would leave it
        identity = torch.eye(layer.channels)[..., None, None].to_mkldnn()
        blocked = torch.mkldnn_convolution(blocked, identity, None, [0, 0], [1, 1], [1, 1], 1)
    return Contender(fused().numpy(), lambda: min(best_of(fused), best_of(in_blocks)))


def entered(layer: Layer, device: CpuDevice, mode: str) -> tuple[dict[str, Contender], Any]:
    """The contenders, whose results agree, and our function."""
    x, w, b = arrays = [uniform(*shape) for shape in layer.shapes()]
    if mode == "8-bit":
        arrays = [(128 + 127 * x).astype(np.uint8), (127 * w).astype(np.int8), (1000 * b).astype(np.int32)]
    own, conv = ours(layer, arrays, device, mode)
    contenders = {"ours": own, "ORT": onnx_runtime(layer, arrays, device.threads)}
    if mode != "8-bit":
        contenders["PyTorch"] = pytorch(layer, arrays)
    limit = TOLERANCES[mode] * max(255 * (mode == "8-bit"), np.abs(own.result).max())
    for contender in contenders.values():
        np.testing.assert_allclose(own.result.astype(float), contender.result, rtol=0, atol=limit)
    return contenders, conv


def compare(layers: list[Layer], device: CpuDevice, mode: str) -> dict[str, float]:
    """Each round goes through all the layers, so that a busy spell of the host spoils none of them."""
    entries, ratios = [entered(layer, device, mode) for layer in layers], {}
    best = [dict.fromkeys(contenders, np.inf) for contenders, _ in entries]
    for _ in range(ROUNDS):
        for (contenders, _), times in zip(entries, best, strict=True):
            for name, contender in contenders.items():
                time.sleep(LET_THREADS_SLEEP * (device.threads > 1))
                times[name] = min(times[name], contender.best_time())
    for layer, (_, conv), times in zip(layers, entries, best, strict=True):
        mine, peer = times.pop("ours"), min(times, key=times.__getitem__)
        workspace = sum(entry.size for entry in conv.workspace() if entry.lifetime is Lifetime.TEMPORARY)
        ratios[str(layer)] = times[peer] / mine
        print(
            f"{layer!s:28} {conv.method:28} {workspace // 1024:5} KiB {1e6 * mine:7.0f} µs "
            f"{1e-9 * layer.flops / mine:5.0f} GFLOP/s "
            f"{peer:>8} {1e6 * times[peer]:7.0f} µs {times[peer] / mine:5.2f}×"
        )
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--modes", nargs="+", choices=TOLERANCES, default=list(TOLERANCES))
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--only", default="", help="layers whose description holds this text")
    options, lines = parser.parse_args(), []
    ort.disable_telemetry_events()
    print(f"{CpuDevice().identity['model']}, ONNX Runtime {ort.__version__}, PyTorch {torch.__version__}")
    for threads in options.threads:
        device = CpuDevice(threads)
        torch.set_num_threads(threads)
        for mode in options.modes:
            for name in options.sets:
                layers = [layer for layer in SETS[name] if options.only in str(layer)]
                if mode == "fast_math":
                    layers = [layer for layer in layers if layer[3:] == (3, 1, 1, 1)]
                print(f"\n{(title := f'{mode}, {name}, {threads} thread(s)')}")
                if ratios := compare(layers, device, mode):
                    lines.append(f"{title}: {summary(ratios)}")
    print("", *lines, sep="\n")


if __name__ == "__main__":
    with torch.inference_mode():
        main()
