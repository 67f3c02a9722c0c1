"""The host's CPU as a device."""

import ctypes
import math
import os
import platform
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np

from acl_ops.cpu.compiler import compile_kernel, target
from acl_ops.cpu.kernels import maps
from acl_ops.cpu.kernels.contraction import BLOCK_ROWS, Epilogue, contraction
from acl_ops.cpu.kernels.lowlevel import Operand
from acl_ops.cpu.kernels.tile import Tile, tile_for
from acl_ops.device import MAX_INDEX, Device, Launch, Limits, Region, slug
from acl_ops.hardware import Hardware, identify_cpu
from acl_ops.kernels import Bound, Contraction, Elementwise, Gather, Kernel
from acl_ops.tensor import address
from acl_ops.tensor_info import MAX_RANK, DataType, Shape, ceil_div, round_up, with_rank
from acl_ops.view import View, merge_axes

ALIGNMENT = 64
WORK_PER_THREAD = 2**23  # multiply-adds that repay waking a thread
WORK_PER_ELEMENT = 32  # what moving an element costs, in multiply-adds
ELEMENTS_PER_JOB = 2**14
SHORT_ROW = 8

_NEGATIVE_ZERO = np.array([-0.0], np.float32)  # adding it changes nothing
_compiled: dict[str, Callable[..., None]] = {}


def find_devices() -> dict[str, Callable[[], Device]]:
    return {_identity()["name"]: CpuDevice}


def _identity() -> dict[str, str]:
    hardware = Hardware(platform.machine())
    with suppress(OSError):
        hardware = identify_cpu(Path("/proc/cpuinfo").read_text()) or hardware
    name = slug(re.sub(r" @.*| \d+-Core\b| Processor\b| CPU\b", "", hardware.model))
    versions = {"numba": numba.__version__, "llvmlite": llvmlite.__version__, "numpy": np.__version__}
    return {"name": name, **hardware._asdict(), "driver": f"numba {numba.__version__}", **versions}


class CpuDevice(Device):
    """`threads` defaults to NUMBA_NUM_THREADS or else the usable cores, and `tile` to what suits them."""

    backend = "cpu"
    shares_host_memory = True

    def __init__(self, threads: int | None = None, tile: Tile | None = None) -> None:
        triple, _, features = target()
        self.tile = tile or tile_for(triple, features)
        self.tile_rows = self.tile.rows
        self.threads = threads or numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
        self.identity = _identity() | {"tile": "{}x{}x{}".format(*self.tile)}
        self.limits = Limits(buffer_bytes=4 * MAX_INDEX)
        self._pools: dict[int, ThreadPoolExecutor] = {}  # by process, as threads do not survive a fork

    def allocate(self, size: int) -> np.ndarray:
        memory = np.empty(size + ALIGNMENT, np.uint8)
        return memory[-address(memory) % ALIGNMENT :][:size]

    def upload(self, region: Region, data: np.ndarray) -> None:
        ctypes.memmove(address(region.buffer) + region.offset, address(data), data.nbytes)

    def download(self, region: Region, data: np.ndarray) -> None:
        ctypes.memmove(address(data), address(region.buffer) + region.offset, data.nbytes)

    def panel_width(self, columns: int) -> int:
        return self.tile.width if 2 * columns > self.tile.width else self.tile.lanes

    def bind(self, kernel: Kernel, regions: Mapping[str, Region]) -> Launch:
        held = []  # the arguments are raw addresses, so the launch must keep the buffers alive

        def operand(view: View, strides: Shape) -> Operand:
            buffer, offset = regions[view.slot]
            held.append(buffer)
            size = view.dtype.size
            return Operand(address(buffer) + offset + view.offset * size, size, strides)

        args: tuple[Any, ...]
        match kernel:
            case Gather(src, dst):
                y, x = kernel.two_bounds()
                walk, strides = _walk(dst.shape, src.strides, dst.strides, y.steps, x.steps)
                bounds = Bound(y.start, strides[2], y.limit), Bound(x.start, strides[3], x.limit)
                args = (*walk, operand(src, strides[0]), operand(dst, strides[1]), *bounds)
                return self._launch("gather", lambda: maps.gather, args, WORK_PER_ELEMENT, dst, held)
            case Elementwise(operation, a, b, dst, activation):
                walk, strides = _walk(dst.shape, a.strides, b.strides, dst.strides)
                args = (*walk, *map(operand, (a, b, dst), strides), operation.value, activation.resolved())
                return self._launch(
                    "elementwise", lambda: maps.elementwise, args, WORK_PER_ELEMENT, dst, held
                )
            case Contraction(a, b, c, dst):
                tile = self.tile._replace(vectors=b.shape[3] // self.tile.lanes)
                addend = operand(c, c.strides) if c else Operand(address(_NEGATIVE_ZERO), 4, (0,) * 5)
                operands = operand(a, a.strides), operand(b, ()).address, addend, operand(dst, dst.strides)
                args = (
                    _block_rows(dst, tile),
                    a.shape,
                    dst.shape,
                    kernel.window,
                    *operands,
                    _epilogue(kernel),
                )
                name = "contraction_{}x{}x{}".format(*tile)
                return self._launch(name, lambda: contraction(tile), args, b.shape[2], dst, held)
        raise NotImplementedError(f"the CPU has no {type(kernel).__name__} kernel")

    def _launch(
        self,
        name: str,
        source: Callable[[], Callable[..., None]],
        args: tuple[Any, ...],
        work_per_element: int,
        dst: View,
        held: list[np.ndarray],
    ) -> Launch:
        if name not in _compiled:
            _compiled[name] = compile_kernel(name, source(), (0, *args))
        function = _compiled[name]
        helpers = min(self.threads, math.prod(dst.shape) * work_per_element // WORK_PER_THREAD) - 1

        def work(counter: ctypes.c_int64, _: object = held) -> None:
            function(ctypes.addressof(counter), *args)

        def threaded() -> None:
            counter = ctypes.c_int64()  # threads take jobs from it until none is left
            pool = self._pools.get(os.getpid()) or ThreadPoolExecutor(self.threads - 1, "acl_ops")
            self._pools = {os.getpid(): pool}
            others = [pool.submit(work, counter) for _ in range(helpers)]
            work(counter)
            for other in others:
                if not other.cancel():
                    other.result()

        return threaded if helpers > 0 else lambda: work(ctypes.c_int64())


def _walk(shape: Shape, *strides: Shape) -> tuple[tuple[int, int, Shape], list[Shape]]:
    """The number of segments, how many make a job and the shape; and the strides to go with it."""
    merged = merge_axes(shape, *strides)
    if merged[0][-1] < SHORT_ROW:  # run along the longest axis instead
        longest = merged[0].index(max(merged[0]))
        merged = [(*axes[:longest], *axes[longest + 1 :], axes[longest]) for axes in merged]
    *outer, row = shape = with_rank(merged[0], MAX_RANK)
    segments = math.prod(outer) * ceil_div(row, maps.SEGMENT)
    per_job = ELEMENTS_PER_JOB // min(row, maps.SEGMENT)
    return (segments, per_job, shape), [with_rank(steps, MAX_RANK, 0) for steps in merged[1:]]


def _block_rows(dst: View, tile: Tile) -> int:
    """Blocks of equal size, in whole tiles."""
    rows = math.prod(dst.shape[1:4])
    return round_up(ceil_div(rows, ceil_div(rows, BLOCK_ROWS // tile.rows * tile.rows)), tile.rows)


def _epilogue(kernel: Contraction) -> Epilogue:
    limits = kernel.activation.clamp_range()
    only_clamps = limits is not None and kernel.dst.dtype == DataType.F32 and kernel.dst.strides[4] == 1
    beta = kernel.beta if kernel.c else 1.0
    return Epilogue(kernel.alpha, beta, *kernel.activation.resolved(), only_clamps, *(limits or (0.0, 0.0)))
