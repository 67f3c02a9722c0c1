"""The host's CPU as a device."""

import ctypes
import functools
import math
import os
import platform
import re
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np

from acl_ops.cpu import compiler
from acl_ops.cpu.calls import Alone, joined
from acl_ops.cpu.formulas import VECTORS, Compiled, Walk, compile_finish, compile_walk
from acl_ops.cpu.isa import InstructionSet, host
from acl_ops.cpu.job import ContractionJob, Strided
from acl_ops.cpu.native import Team, digest, numba_kernel, numba_version
from acl_ops.cpu.schedule import blocking, zones
from acl_ops.cpu.tile import ROWS, Tile, lanes_of, tile_ir, vectors_for
from acl_ops.device import MAX_INDEX, WORK_PER_ELEMENT, Device, Launch, Limits, Region, slug
from acl_ops.formula import Formula
from acl_ops.formula.tracing import TUNED
from acl_ops.hardware import Hardware, identify_cpu
from acl_ops.kernels import Constant, Contraction, Kernel
from acl_ops.tensor import address
from acl_ops.tensor_info import DataType
from acl_ops.view import View

ALIGNMENT = 64


def find_devices() -> dict[str, Callable[[], Device]]:
    return {_identity()["name"]: CpuDevice}


def _identity() -> dict[str, str]:
    hardware = Hardware(platform.machine())
    with suppress(OSError):
        hardware = identify_cpu(Path("/proc/cpuinfo").read_text()) or hardware
    name = slug(re.sub(r" @.*| \d+-Core\b| Processor\b| CPU\b", "", hardware.model))
    versions = {"numba": numba_version(), "llvmlite": llvmlite.__version__, "numpy": np.__version__}
    return {"name": name, **hardware._asdict(), "driver": f"numba {numba_version()}", **versions}


class CpuDevice(Device):
    """`threads` defaults to NUMBA_NUM_THREADS or else the usable cores, and `isa` to all that they can do."""

    backend = "cpu"
    shares_host_memory = True

    def __init__(self, threads: int | None = None, isa: InstructionSet | None = None) -> None:
        self.isa = isa or host()
        self.threads = threads or int(os.environ.get("NUMBA_NUM_THREADS") or len(os.sched_getaffinity(0)))
        self.has_half_arithmetic = self.isa.has_half_arithmetic
        if self.isa.has_dot_product:
            self.dot_product_type = DataType.S8 if self.isa.is_arm else DataType.U8
        extras = ["dot products"] * self.isa.has_dot_product + ["fp16"] * self.has_half_arithmetic
        self.identity = _identity() | {"vectors": ", ".join([f"{32 * self.isa.lanes} bits", *extras])}
        cache_bytes = 2**20 if self.threads == 1 else 2**22  # threads meet in the third level
        self.limits = Limits(buffer_bytes=4 * MAX_INDEX, cache_bytes=cache_bytes, work_for_threads=2**20)
        self.lanes = self.isa.lanes
        self._compiled: dict[Hashable, Compiled] = {}
        self._team: Team | None = None

    def allocate(self, size: int) -> np.ndarray:
        memory = np.empty(size + ALIGNMENT, np.uint8)
        return memory[-address(memory) % ALIGNMENT :][:size]

    def upload(self, region: Region, data: np.ndarray) -> None:
        ctypes.memmove(address(region.buffer) + region.offset, address(data), data.nbytes)

    def download(self, region: Region, data: np.ndarray) -> None:
        ctypes.memmove(address(data), address(region.buffer) + region.offset, data.nbytes)

    def panel_width(self, columns: int, dtype: DataType) -> int:
        return vectors_for(self.isa, columns, dtype) * lanes_of(self.isa, dtype)

    def _tile(self, dtype: DataType, vectors: int) -> Tile:
        return Tile(dtype, ROWS[self.isa.registers][vectors], vectors)

    @property
    def all_variants(self) -> tuple[str, ...]:  # type: ignore[override]
        dtypes = (
            DataType.F32,
            self.dot_product_type or DataType.S32,
            *[DataType.F16] * self.has_half_arithmetic,
        )
        tiles = [self._tile(dtype, vectors).name for dtype in dtypes for vectors in ROWS[self.isa.registers]]
        return (*tiles, "sliced channels", *TUNED.values(), *["threads"] * (self.threads > 1))

    def variants(self, kernel: Kernel) -> set[str]:
        if isinstance(kernel, Constant):
            return set()
        names = {"threads"} if self.threads > 1 and _work(kernel) >= self.limits.work_for_threads else set()
        if isinstance(kernel, Contraction):
            names.add(
                self._tile(kernel.a.dtype, kernel.b.shape[4] // lanes_of(self.isa, kernel.b.dtype)).name
            )
            if blocking(kernel, 1, 1, self.limits.cache_bytes)[0] < kernel.b.shape[3]:
                names.add("sliced channels")
        elif name := TUNED.get((kernel.function, kernel.constants)):
            names.add(name)
        return names

    def bind_formula(self, formula: Formula, regions: Mapping[str, Region]) -> Launch:
        walk, key = Walk.over(formula), (formula.variant(on_cpu=True), formula.shape[-1] == 1)
        if key not in self._compiled:
            self._compiled[key] = compile_walk(self.isa, walk)
        memory = Held(regions)
        arguments = memory.keep(self._compiled[key].arguments(walk, memory.locate))
        work = _work(formula)
        return self._launch(self._compiled[key].address, arguments, work, memory.buffers)

    def bind_contraction(self, kernel: Contraction, regions: Mapping[str, Region]) -> Launch:
        a, b, window, finish, plain, memory = (
            kernel.a,
            kernel.b,
            kernel.window,
            kernel.finish,
            kernel.plain,
            Held(regions),
        )
        tile, work = self._tile(a.dtype, b.shape[4] // lanes_of(self.isa, b.dtype)), _work(kernel)
        threads = self.threads if work >= self.limits.work_for_threads else 1
        words, block_pixels, panels_per_job = blocking(kernel, tile.rows, threads, self.limits.cache_bytes)
        group_step, image_step, row_step, pixel_step = (stride * a.dtype.size for stride in a.strides[:4])
        origin = memory.locate(a) - window.top * row_step - window.left * pixel_step
        job = ContractionJob(
            Strided(
                origin, group_step, (image_step, row_step * window.stride_y, pixel_step * window.stride_x)
            ),
            (row_step * window.dilation_y, pixel_step * window.dilation_x),
            (window.height, window.width),
            b.shape[3] * b.dtype.size,
            words * b.dtype.size,
            memory.keep(_words(tuple(zones(kernel, tile.rows)))),
            math.prod(finish.shape[1:4]),
            finish.shape[0],
            finish.shape[4],
            memory.locate(b),
            b.dtype.size,
            b.shape[4],
            block_pixels,
            panels_per_job,
            tile.rows,
            ctypes.addressof(_tile_functions(self.isa, tile)),
        )
        if plain:
            job = job._replace(
                addend=memory.strided(plain.addend) if plain.addend else Strided(),
                dst=memory.strided(plain.dst),
                limits=int(np.array(plain.limits, np.float32).view(np.int64)[0]),
                fewest_plain_columns=1 if self.isa.has_masks else b.shape[4],
            )
        if not plain or finish.shape[4] % job.fewest_plain_columns:
            vectors = math.gcd(tile.vectors, VECTORS) if finish.vectors else VECTORS
            if (key := (finish.variant(on_cpu=True), tile.sums, vectors)) not in self._compiled:
                self._compiled[key] = compile_finish(self.isa, finish, tile.sums, vectors)
            arguments = memory.keep(self._compiled[key].arguments(finish, memory.locate))
            job = job._replace(finish=self._compiled[key].address, finish_arguments=arguments)
        return self._launch(
            numba_kernel("contraction", "contraction"), memory.keep(_words(job)), work, memory.buffers
        )

    def bind_all(self, kernels: Iterable[Kernel], regions: Mapping[str, Region]) -> list[Launch]:
        return joined(super().bind_all(kernels, regions))

    def _launch(self, function: int, arguments: int, work: int, held: list[Any]) -> Launch:
        alone = Alone(function, arguments, held)
        if self.threads == 1 or work < self.limits.work_for_threads:
            return alone
        shared = (ctypes.c_int64 * 2)(function, arguments)

        def together() -> None:
            if self._team is None or self._team.process != os.getpid():  # threads do not survive a fork
                self._team = Team(self.threads - 1)
            if not self._team.run(shared):
                alone()

        return together


class Held:
    """Kernels take raw addresses, so a launch must keep what they point to alive."""

    def __init__(self, regions: Mapping[str, Region]) -> None:
        self._regions = regions
        self.buffers: list[Any] = []

    def locate(self, view: View) -> int:
        buffer, offset = self._regions[view.slot]
        self.buffers.append(buffer)
        return address(buffer) + offset + view.offset * view.dtype.size

    def strided(self, view: View) -> Strided:
        group, n, y, x = (stride * view.dtype.size for stride in view.strides[:4])
        return Strided(self.locate(view), group, (n, y, x))

    def keep(self, data: bytes) -> int:
        self.buffers.append(buffer := ctypes.create_string_buffer(data))
        return ctypes.addressof(buffer)


def _work(kernel: Formula | Contraction) -> int:
    if isinstance(kernel, Formula):
        return math.prod(kernel.shape) * kernel.rounds * WORK_PER_ELEMENT
    return math.prod(kernel.finish.shape) * (math.prod(kernel.b.shape[2:4]) + WORK_PER_ELEMENT)


@functools.cache
def _tile_functions(isa: InstructionSet, tile: Tile) -> ctypes.Array[ctypes.c_int64]:
    """By their count of rows."""
    tiles = [tile._replace(rows=rows) for rows in range(1, tile.rows + 1)]
    addresses = [
        compiler.load("tile", isa, repr((each, digest("cpu/*.py"))), functools.partial(tile_ir, isa, each))
        for each in tiles
    ]
    return (ctypes.c_int64 * (tile.rows + 1))(0, *addresses)


def _words(parts: tuple[Any, ...]) -> bytes:
    """Tuples of integers, flattened. A step that overflows is never taken."""
    return b"".join(
        [_words(p) if isinstance(p, tuple) else (p % 2**64).to_bytes(8, sys.byteorder) for p in parts]
    )
