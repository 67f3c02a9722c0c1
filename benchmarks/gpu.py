"""python -m benchmarks.gpu: fp32 convolutions on an NVIDIA GPU, in OpenCL and GLES, beside cuDNN.

Times are the device's, for runs back to back. cuDNN is autotuned, with TF32 off, in the better of its two
layouts, and replayed from a CUDA graph. Ours are queued behind a long launch, whose own time is taken off.
"""

import argparse
import math
import statistics
import time

import torch

import acl_ops
from acl_ops import Conv2dInfo, DataLayout, DataType, Device, HostTensor, PadStrideInfo, Tensor, TensorInfo
from acl_ops.cl import CLConvolutionLayer
from acl_ops.gles import GCConvolutionLayer
from benchmarks.layers import SETS, Layer
from benchmarks.timing import summary

FUNCTIONS = {"cl": CLConvolutionLayer, "gles": GCConvolutionLayer}
ROUNDS, RUNS = 3, 20
BLOCKER = Layer(56, 256, 256, 3), 48  # with its batch: about 5 ms
TOLERANCE = 1e-4  # of the largest output, since cuDNN may choose Winograd


class Ours:
    def __init__(self, device: Device, layer: Layer, x: torch.Tensor, w: torch.Tensor) -> None:
        image, weights = (tensor.permute(0, 2, 3, 1).contiguous().cpu().numpy() for tensor in (x, w))
        geometry = PadStrideInfo((layer.stride,) * 2, (layer.pad,) * 4)
        src = Tensor(TensorInfo(image.shape, DataType.F32, DataLayout.NHWC))
        self.conv = FUNCTIONS[device.backend](device=device)
        info = Conv2dInfo(geometry, (layer.dilation,) * 2, groups=layer.groups)
        self.dst = self.conv.configure(src, HostTensor(weights, DataLayout.NHWC), None, None, info)
        src.write(image)
        self.conv.run()


class Stopwatch:
    def __init__(self, device: Device) -> None:
        self.device, self._blocker = device, Ours(device, BLOCKER[0], *operands(*BLOCKER)).conv

    def _elapsed(self, ours: Ours, runs: int) -> float:
        with self.device.active():
            self.device.sync()
            start = time.perf_counter()
            self._blocker.run()
            self.device.flush()
            for _ in range(runs):
                ours.conv.run()
            self.device.sync()
            return time.perf_counter() - start

    def time(self, ours: Ours) -> float:
        rounds = [(self._elapsed(ours, RUNS), self._elapsed(ours, 0)) for _ in range(ROUNDS)]
        with_runs, without = map(min, zip(*rounds, strict=True))
        return (with_runs - without) / RUNS


def operands(layer: Layer, batch: int) -> list[torch.Tensor]:
    return [2 * torch.rand(shape, device="cuda") - 1 for shape in layer.shapes(batch)[:2]]


def cudnn(layer: Layer, x: torch.Tensor, w: torch.Tensor) -> tuple[torch.Tensor, float]:
    best, geometry = math.inf, (layer.stride, layer.pad, layer.dilation, layer.groups)
    for layout in (torch.contiguous_format, torch.channels_last):
        arguments = x.contiguous(memory_format=layout), w.contiguous(memory_format=layout), None, *geometry
        result, graph = torch.conv2d(*arguments), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(RUNS):
                torch.conv2d(*arguments)
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        for _ in range(ROUNDS):
            graph.replay()  # hides the next one's submission
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            best = min(best, 1e-3 * start.elapsed_time(end) / RUNS)
    return result, best


def compare(layer: Layer, batch: int, watches: list[Stopwatch]) -> list[float]:
    """The times of cuDNN and then of each device."""
    x, w = operands(layer, batch)
    expected, *times = cudnn(layer, x, w)
    for watch in watches:
        ours = Ours(watch.device, layer, x, w)
        times.append(watch.time(ours))
        actual = torch.from_numpy(ours.dst.read()).cuda().permute(0, 3, 1, 2)
        torch.testing.assert_close(actual, expected, rtol=0, atol=TOLERANCE * expected.abs().max().item())
    return times


def nvidia(backend: str) -> Device:
    return acl_ops.open_device(
        backend, next(name for name in acl_ops.find_devices(backend) if "nvidia" in name)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peak", type=float, default=67, help="fp32 TFLOP/s; an H100 SXM's by default")
    peak = 1e12 * parser.parse_args().peak
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    print(f"{torch.cuda.get_device_name()}, cuDNN {torch.backends.cudnn.version()}")
    watches = [Stopwatch(nvidia(backend)) for backend in FUNCTIONS]
    for name, layers in SETS.items():
        for batch in (1, 32):
            print(f"\n{(title := f'{name}, batch {batch}')}: µs of cuDNN, OpenCL and GLES; share of peak")
            times, shares = {}, []
            for layer in layers:
                times[str(layer)] = _, cl, _ = compare(layer, batch, watches)
                shares.append(batch * layer.flops / cl / peak)
                print(f"{layer!s:28}", *[f"{1e6 * t:8.1f}" for t in times[str(layer)]], f"{shares[-1]:5.0%}")
            print(f"{title}, OpenCL: {summary({n: peer / cl for n, (peer, cl, _) in times.items()})}")
            print(f"{title}, GLES: {summary({n: cl / gles for n, (_, cl, gles) in times.items()})}")
            print(f"{title}, share of peak: median {statistics.median(shares):.0%}, best {max(shares):.0%}")


if __name__ == "__main__":
    main()
