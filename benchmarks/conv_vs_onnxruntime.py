"""NEGEMMConv2d beside ONNX Runtime on the 3x3 layers of ResNet-50, in F32 at batch 1, with bias and ReLU.

Each side has prepared weights and its own best layout. ONNX Runtime converts to and from its blocked layout
at the ends of a graph, which a whole network pays only once. So two times are shown for it: the whole call,
and the convolution node alone, from its profiler. The ratio is against the node alone.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

from acl_ops import ActivationInfo, Conv2dInfo, DataLayout, PadStrideInfo, Tensor, TensorInfo
from acl_ops.cpu import NEGEMMConv2d
from acl_ops.cpu.device import CpuDevice

LAYERS = [(56, 64, 1), (56, 128, 2), (28, 128, 1), (28, 256, 2), (14, 256, 1), (14, 512, 2), (7, 512, 1)]
RUNS_IN_A_ROUND = 20
LET_THREADS_SLEEP = 0.1  # seconds; ONNX Runtime's workers spin for a while after a run


def ours(
    x: np.ndarray, w: np.ndarray, b: np.ndarray, stride: int, threads: int
) -> tuple[Callable[[], None], np.ndarray]:
    conv = NEGEMMConv2d(device=CpuDevice(threads))
    image = x.transpose(0, 2, 3, 1)
    src = Tensor(TensorInfo(image.shape, layout=DataLayout.NHWC))
    info = Conv2dInfo(PadStrideInfo((stride, stride), (1, 1, 1, 1)), activation=ActivationInfo("relu"))
    dst = conv.configure(src, w.transpose(0, 2, 3, 1), b, info=info)
    src.write(image)
    conv.run()
    return conv.run, dst.read().transpose(0, 3, 1, 2)


def session(
    x: np.ndarray, w: np.ndarray, b: np.ndarray, stride: int, threads: int, profile: Path
) -> ort.InferenceSession:
    nodes = [
        helper.make_node("Conv", ["x", "w", "b"], ["sum"], pads=[1] * 4, strides=[stride] * 2),
        helper.make_node("Relu", ["sum"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes,
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(w, "w"), numpy_helper.from_array(b, "b")],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_profiling, options.profile_file_prefix = True, str(profile)
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def best_of_a_round(run: Callable[[], object]) -> float:
    time.sleep(LET_THREADS_SLEEP)
    times = []
    for _ in range(RUNS_IN_A_ROUND):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def compare(size: int, channels: int, stride: int, threads: int, rounds: int, folder: Path) -> float:
    random = np.random.default_rng(0)
    shapes = (1, channels, size, size), (channels, channels, 3, 3), (channels,)
    x, w, b = (random.uniform(-1, 1, shape).astype(np.float32) for shape in shapes)
    run, result = ours(x, w, b, stride, threads)
    peer = session(x, w, b, stride, threads, folder / "profile")
    np.testing.assert_allclose(result, peer.run(None, {"x": x})[0], rtol=0, atol=1e-3)

    pairs = [(best_of_a_round(run), best_of_a_round(lambda: peer.run(None, {"x": x}))) for _ in range(rounds)]
    mine, call = map(min, zip(*pairs, strict=True))
    events = json.loads(Path(peer.end_profiling()).read_text())
    node = 1e-6 * min(event["dur"] for event in events if event["args"].get("op_name", "").endswith("Conv"))
    gflops = 2e-9 * result.size * 9 * channels / mine
    layer = f"{size}x{size}x{channels} /{stride}"
    peers = f"{1e3 * call:9.3f} {1e3 * node:9.3f}"
    print(f"{layer:14} {threads:7} {1e3 * mine:8.3f} {gflops:8.0f} {peers} {node / mine:6.2f}")
    return node / mine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument(
        "--rounds", type=int, default=5, help=f"of {RUNS_IN_A_ROUND} runs; the sides take turns"
    )
    args = parser.parse_args()
    ort.disable_telemetry_events()
    print(f"{CpuDevice().identity['model']}, ONNX Runtime {ort.__version__}. Best times, in ms.")
    print("layer          threads  acl_ops  GFLOP/s  ORT call  ORT node  ratio")
    with tempfile.TemporaryDirectory() as folder:
        for threads in args.threads:
            ratios = [compare(*layer, threads, args.rounds, Path(folder)) for layer in LAYERS]
            print(f"geometric mean {threads:7} {statistics.geometric_mean(ratios):44.2f}")


if __name__ == "__main__":
    main()
