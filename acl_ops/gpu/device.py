"""Turns kernels into launches of the shared GPU code, within the device's limits."""

import math
import re
import struct
from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from acl_ops.device import WORK_PER_ELEMENT, Device, Launch, Limits, Region, compiling, slug
from acl_ops.formula import Formula, Kind
from acl_ops.formula.tracing import Parameters
from acl_ops.gpu.printer import array_words
from acl_ops.gpu.sources import FOLDER, Source, contraction_source, formula_source
from acl_ops.gpu.tiles import NARROW, REGISTERS, WIDE, Tiling, shares_for, tiling_for
from acl_ops.hardware import Hardware, identify_mali
from acl_ops.kernels import Contraction, Kernel
from acl_ops.tensor_info import DataType, Shape, ceil_div, round_up
from acl_ops.view import View

# llvmpipe silently ends an invocation's loops after 65,535 rounds in all, and a term can take three.
TERMS_PER_LAUNCH = 8192
ROUNDS = 30_000
# Panfrost kills a job after 500 ms. This takes 134 ms at one multiply-add a nanosecond.
MALI_WORK_PER_LAUNCH = 2**27
WORK_PER_LAUNCH = 2**34

# The types of a contraction's operands, of four of them, and of the total that its formula gets.
NUMBERS = {
    DataType.F32: ("float", "vec4", "float"),
    DataType.F16: ("half", "half4", "float"),
    DataType.S32: ("int", "ivec4", "int"),
}

Arguments = dict[str, int | Shape]  # macros in the kernel's source; a tuple is indexed as NAME(i)


class Program(NamedTuple):
    group_size: int
    dispatch: Callable[[Sequence[Any], bytes, int], None]  # takes buffers, arguments and a count of groups


class Job(NamedTuple):
    formula: Formula
    source: Callable[[], Source]
    items: int
    work_per_item: int
    # Beside the formula's own:
    views: tuple[View, ...]
    arguments: Arguments
    constants: tuple[tuple[str, object], ...]  # each set of them is a compiled variant
    group_size: int | None = None  # if it needs a certain one


class GpuDevice(Device):
    prelude: ClassVar[Path]
    buffers_per_kernel: ClassVar[int] = 8
    tile_rows = REGISTERS.rows

    def __init__(self, identity: dict[str, str], buffer_bytes: int, units_with_local_memory: int = 0) -> None:
        self.identity = identity
        is_mali = identify_mali(identity["model"], "") is not None
        units_with_local_memory *= not is_mali  # whatever its driver reports
        work = MALI_WORK_PER_LAUNCH if is_mali else WORK_PER_LAUNCH
        self.limits = Limits(
            buffer_bytes, TERMS_PER_LAUNCH, ROUNDS, work, units_with_local_memory=units_with_local_memory
        )
        tilings = (REGISTERS, NARROW, WIDE) if units_with_local_memory else (REGISTERS,)
        self.all_variants = (*(tiling.name for tiling in tilings), "split sums")
        self._programs: dict[Hashable, tuple[Program, Parameters]] = {}
        self._unflushed_work = 0

    @abstractmethod
    def compile(self, source: str, group_size: int) -> Program:
        """For groups of this size, or smaller if the kernel allows no more."""

    def panel_width(self, columns: int, dtype: DataType) -> int:
        return round_up(columns, 4)

    def bind_formula(self, formula: Formula, regions: Mapping[str, Region]) -> Launch:
        items, work = math.prod(formula.shape), formula.rounds + WORK_PER_ELEMENT
        return self._bind(Job(formula, partial(formula_source, formula), items, work, (), {}, ()), regions)

    def shares(self, shape: Shape, terms: int, indirect: bool) -> int:
        return shares_for(self.limits, shape, terms, indirect)

    def _tiling(self, kernel: Contraction) -> Tiling:
        return tiling_for(self.limits, (kernel.b.shape[0], *kernel.finish.shape[1:]), bool(kernel.table))

    def variants(self, kernel: Kernel) -> set[str]:
        if not isinstance(kernel, Contraction):
            return set()
        return {self._tiling(kernel).name, *["split sums"] * (kernel.shares > 1)}

    def bind_contraction(self, kernel: Contraction, regions: Mapping[str, Region]) -> Launch:
        a, b, window, shares, table, finish, _ = kernel
        (groups, _, taps, channels, _), tiling = b.shape, self._tiling(kernel)
        share, views = round_up(ceil_div(taps * channels, shares), 16), (a, b, table) if table else (a, b)
        arguments: Arguments = {"SHAPE": finish.shape, "GROUPS": groups, "TAPS": taps, "CHANNELS": channels}
        arguments |= {
            "SHARE": share,
            "IMAGE_HEIGHT": a.shape[2],
            "IMAGE_WIDTH": a.shape[3],
            "A_STEP": a.strides,
        }
        arguments |= {name.upper(): value for name, value in window._asdict().items()}
        arguments |= {
            f"{name}_START": _start(v, regions) for name, v in zip(("A", "B", "TABLE"), views, strict=False)
        }
        names = "INDIRECT", "TILE_ROWS", "STRIPS", "NUMBER", "NUMBER4", "TOTAL"
        constants = tuple(
            zip(names, (int(bool(table)), tiling.rows, tiling.strips, *NUMBERS[a.dtype]), strict=True)
        )
        job = Job(
            finish,
            partial(
                contraction_source,
                tiling.source,
                finish,
                Kind.INT if a.dtype == DataType.S32 else Kind.FLOAT,
                len(views),
            ),
            tiling.teams(finish.shape) * tiling.team,
            4 * tiling.strips * tiling.rows * (share + WORK_PER_ELEMENT),
            views,
            arguments,
            constants,
            tiling.team if tiling.team > 1 else None,
        )
        return self._bind(job, regions)

    def _bind(self, job: Job, regions: Mapping[str, Region]) -> Launch:
        program, parameters = self._program(job)
        arrays, words = parameters.views(job.formula), list[int]()
        for value in (*job.arguments.values(), *[array_words(_start(v, regions), v.dtype) for v in arrays]):
            words += value if isinstance(value, tuple) else (value,)
        # A step that overflows is never taken.
        fixed = struct.pack(f"{len(words)}I", *[word & 0xFFFFFFFF for word in words]) + parameters.words(
            job.formula
        )
        fixed += bytes(-(8 + len(fixed)) % 16)
        buffers = [regions[view.slot].buffer for view in (*job.views, *arrays)]
        affordable = self.limits.work_per_launch // (job.work_per_item * program.group_size)
        at_once = program.group_size * max(1, min(self.limits.groups_per_launch, affordable))
        parts = [(first, min(at_once, job.items - first)) for first in range(0, job.items, at_once)]

        def launch() -> None:
            for first, count in parts:
                if self._unflushed_work + count * job.work_per_item > self.limits.work_per_launch:
                    self.flush()
                    self._unflushed_work = 0
                self._unflushed_work += count * job.work_per_item
                program.dispatch(
                    buffers, struct.pack("2I", first, count) + fixed, ceil_div(count, program.group_size)
                )

        return launch

    def _program(self, job: Job) -> tuple[Program, Parameters]:
        key = job.formula.variant(on_cpu=False), job.constants, self.limits.group_size
        if key not in self._programs:
            source, name = job.source(), job.formula.function.__name__
            if len(job.views) + len(source.parameters.views(job.formula)) > self.buffers_per_kernel:
                raise ValueError(
                    f"{name} takes more than the {self.buffers_per_kernel} buffers that are certain"
                )
            macros, position = _argument_macros({"FIRST_ITEM": 0, "ITEM_COUNT": 0} | job.arguments)
            macros |= dict(
                job.constants, ARRAY_WORDS=position, ARGUMENT_COUNT=round_up(position + source.word_count, 4)
            )
            lines = [f"#define {macro} {value}" for macro, value in macros.items()]
            lines += [file.read_text("ascii") for file in (self.prelude, FOLDER / "common.h")]
            with compiling(f"{self.backend}: {name}"):
                program = self.compile(
                    "\n".join([*lines, source.text]), job.group_size or self.limits.group_size
                )
            if job.group_size not in (None, program.group_size):
                raise RuntimeError(
                    f"{name} needs work-groups of {job.group_size}, and may have {program.group_size}"
                )
            self._programs[key] = program, source.parameters
        return self._programs[key]


def gpu_identity(model: str, version: str, driver: str) -> dict[str, str]:
    """`version` is the API's version string."""
    hardware = identify_mali(model, version) or Hardware(model)
    # Mesa adds versions in brackets, as in "llvmpipe (LLVM 15.0.6, 256 bits)", and NVIDIA "/PCIe/SSE2".
    name = slug(re.sub(r" \((?!TM\)|R\)).*|/.*", "", hardware.model))
    return {"name": name, **hardware._asdict(), "driver": driver, "api": version}


def _start(view: View, regions: Mapping[str, Region]) -> int:
    return regions[view.slot].offset // view.dtype.size + view.offset


def _argument_macros(arguments: Arguments) -> tuple[dict[str, object], int]:
    """And how many words they take."""
    macros: dict[str, object] = {}
    position = 0
    for name, value in arguments.items():
        if isinstance(value, tuple):
            macros[f"{name}(i)"] = f"ARGUMENT({position} + (i))"
            position += len(value)
        else:
            macros[name] = f"ARGUMENT({position})"
            position += 1
    return macros, position
