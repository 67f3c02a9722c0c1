"""Turns the kernel families into launches of the shared GPU kernels, within the device's limits."""

import math
import re
import struct
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from acl_ops.activation import IDENTITY, ActivationFunction, ActivationInfo
from acl_ops.device import Device, Launch, Limits, Region, compiling, slug
from acl_ops.hardware import Hardware, identify_mali
from acl_ops.kernels import Contraction, Elementwise, Gather, Indirection, Kernel, Operation
from acl_ops.tensor_info import MAX_RANK, Shape, ceil_div, round_up, with_rank
from acl_ops.view import View, merge_axes

SOURCES = Path(__file__).parent / "kernels"
SEGMENT = 4  # elements for an invocation of gather or elementwise
WORK_PER_ELEMENT = 32  # what moving an element costs, in multiply-adds

# llvmpipe silently ends an invocation's loops after 65,535 rounds in all, and a term can take three.
TERMS_PER_LAUNCH = 4096
# Panfrost kills a job after 500 ms. This takes 134 ms at one multiply-add a nanosecond.
MALI_WORK_PER_LAUNCH = 2**27
WORK_PER_LAUNCH = 2**34

Arguments = dict[str, int | Shape]  # macros in the kernel's source; a tuple is indexed as NAME(i)
Constants = tuple[tuple[str, int], ...]


class Program(NamedTuple):
    group_size: int
    dispatch: Callable[[Sequence[Any], bytes, int], None]  # takes buffers, arguments and a count of groups


class Job(NamedTuple):
    source: str
    views: tuple[View, ...]  # in the order of the kernel's buffers
    arguments: Arguments
    items: int
    work_per_item: int
    constants: Constants = ()  # each set of them is a compiled variant


class GpuDevice(Device):
    prelude: ClassVar[Path]
    tile_rows = 4

    def __init__(self, identity: dict[str, str], buffer_bytes: int) -> None:
        self.identity = identity
        is_mali = identify_mali(identity["model"], "") is not None
        self.limits = Limits(
            buffer_bytes, TERMS_PER_LAUNCH, MALI_WORK_PER_LAUNCH if is_mali else WORK_PER_LAUNCH
        )
        self._programs: dict[tuple[str, Constants, int], Program] = {}
        self._unflushed_work = 0

    @abstractmethod
    def compile(self, source: str) -> Program:
        """For groups of `limits.group_size`, or fewer if the kernel allows no more."""

    @abstractmethod
    def flush(self) -> None:
        """Submit the launches so far, which a driver may otherwise run as one job with the next."""

    def panel_width(self, columns: int) -> int:
        return round_up(columns, 4)

    def bind(self, kernel: Kernel, regions: Mapping[str, Region]) -> Launch:
        dispatches = [part for job in self._jobs(kernel, regions) for part in self._split(job, regions)]

        def launch() -> None:
            for program, buffers, arguments, groups, work in dispatches:
                if self._unflushed_work + work > self.limits.work_per_launch:
                    self.flush()
                    self._unflushed_work = 0
                self._unflushed_work += work
                program.dispatch(buffers, arguments, groups)

        return launch

    def _jobs(self, kernel: Kernel, regions: Mapping[str, Region]) -> Iterator[Job]:
        def operand(name: str, view: View, strides: Shape) -> Arguments:
            size = view.dtype.size
            start = regions[view.slot].offset // size + view.offset
            return {f"{name}_START": start, f"{name}_SIZE": size, f"{name}_STEP": strides}

        arguments: Arguments
        match kernel:
            case Gather(src, dst):
                y, x = kernel.two_bounds()
                items, shape, *steps = _segments(dst.shape, src.strides, dst.strides, y.steps, x.steps)
                arguments = {"SHAPE": shape, **operand("SRC", src, steps[0]), **operand("DST", dst, steps[1])}
                arguments |= {"Y_START": y.start, "Y_STEP": steps[2], "Y_LIMIT": y.limit}
                arguments |= {"X_START": x.start, "X_STEP": steps[3], "X_LIMIT": x.limit}
                yield Job("gather", (src, dst), arguments, items, SEGMENT * WORK_PER_ELEMENT)
            case Elementwise(operation, a, b, dst, activation):
                items, shape, *steps = _segments(dst.shape, a.strides, b.strides, dst.strides)
                arguments = {"SHAPE": shape, "OPERATION": operation, "ACTIVATION": _activation(activation)}
                arguments |= (
                    operand("A", a, steps[0]) | operand("B", b, steps[1]) | operand("DST", dst, steps[2])
                )
                yield Job("elementwise", (a, b, dst), arguments, items, SEGMENT * WORK_PER_ELEMENT)
            case Indirection(table, image_shape, image_strides, output_shape, window):
                arguments = {
                    "IMAGE_SHAPE": image_shape,
                    "IMAGE_STEP": image_strides,
                    "OUTPUT_SHAPE": output_shape,
                }
                arguments |= {name.upper(): value for name, value in window._asdict().items()}
                arguments |= operand("TABLE", table, ())
                yield Job("indirection", (table,), arguments, math.prod(table.shape), WORK_PER_ELEMENT)
            case Contraction():
                yield from self._contraction_jobs(kernel, operand)

    def _contraction_jobs(self, kernel: Contraction, operand: Callable[..., Arguments]) -> Iterator[Job]:
        """A job for each slice of the reduction. Each but the last leaves its sums for the next one's `c`."""
        a, b, c, dst, window, alpha, beta, activation, table, partial = kernel
        taps, channels, most = window.height * window.width, a.shape[4], self.limits.terms_per_launch
        taps_at_once = max(1, most // channels)
        items = dst.shape[0] * ceil_div(math.prod(dst.shape[1:4]), self.tile_rows) * ceil_div(dst.shape[4], 4)
        common: Arguments = {"SHAPE": dst.shape, "TAPS": taps, "CHANNELS": channels, "ALPHA": _bits(alpha)}
        common |= (
            operand("A", a, a.strides) | operand("B", b, ()) | (operand("TABLE", table, ()) if table else {})
        )
        for tap in range(0, taps, taps_at_once):
            for channel in range(0, channels, most):
                end_tap, end_channel = min(taps, tap + taps_at_once), min(channels, channel + most)
                is_last = (end_tap, end_channel) == (taps, channels)
                out = partial if partial and not is_last else dst
                addend = c or out  # something must be bound
                arguments: Arguments = {
                    **common,
                    **{
                        "FIRST_TAP": tap,
                        "END_TAP": end_tap,
                        "FIRST_CHANNEL": channel,
                        "END_CHANNEL": end_channel,
                    },
                    **{"HAS_C": c is not None, "BETA": _bits(beta), **operand("C", addend, addend.strides)},
                    "ACTIVATION": _activation(activation if is_last else IDENTITY),
                    **operand("DST", out, out.strides),
                }
                work = 4 * self.tile_rows * ((end_tap - tap) * (end_channel - channel) + WORK_PER_ELEMENT)
                views = (a, b, addend, out, table) if table else (a, b, addend, out)
                yield Job("contraction", views, arguments, items, work, (("INDIRECT", int(bool(table))),))
                c, beta = out, 1.0

    def _split(
        self, job: Job, regions: Mapping[str, Region]
    ) -> Iterator[tuple[Program, list[Any], bytes, int, int]]:
        words = [0, 0]  # FIRST_ITEM and ITEM_COUNT
        for value in job.arguments.values():
            words += value if isinstance(value, tuple) else (value,)
        words += [0] * (-len(words) % 4)
        words = [word & 0xFFFFFFFF for word in words]  # a step that overflows is never taken
        program, buffers = self._program(job, len(words)), [regions[view.slot].buffer for view in job.views]
        affordable = self.limits.work_per_launch // (job.work_per_item * program.group_size)
        at_once = program.group_size * max(1, min(self.limits.groups_per_launch, affordable))
        for first in range(0, job.items, at_once):
            count = min(at_once, job.items - first)
            arguments = struct.pack(f"{len(words)}I", first, count, *words[2:])
            yield program, buffers, arguments, ceil_div(count, program.group_size), count * job.work_per_item

    def _program(self, job: Job, argument_count: int) -> Program:
        key = job.source, job.constants, self.limits.group_size
        if key not in self._programs:
            macros: dict[str, object] = {**ActivationFunction.__members__, **Operation.__members__}
            macros |= {"SEGMENT": SEGMENT, "TILE_ROWS": self.tile_rows, "ARGUMENT_COUNT": argument_count}
            macros |= dict(job.constants) | _argument_macros(
                {"FIRST_ITEM": 0, "ITEM_COUNT": 0} | job.arguments
            )
            files = (self.prelude, SOURCES / "common.h", SOURCES / f"{job.source}.h")
            lines = [f"#define {name} {value}" for name, value in macros.items()]
            source = "\n".join(lines + [file.read_text("ascii") for file in files])
            with compiling(f"{self.backend}: {job.source} {dict(job.constants)}"):
                self._programs[key] = self.compile(source)
        return self._programs[key]


def gpu_identity(model: str, version: str, driver: str) -> dict[str, str]:
    """`version` is the API's version string."""
    hardware = identify_mali(model, version) or Hardware(model)
    # Mesa adds versions in brackets, as in "llvmpipe (LLVM 15.0.6, 256 bits)", and NVIDIA "/PCIe/SSE2".
    name = slug(re.sub(r" \((?!TM\)|R\)).*|/.*", "", hardware.model))
    return {"name": name, **hardware._asdict(), "driver": driver, "api": version}


def _argument_macros(arguments: Arguments) -> dict[str, str]:
    macros, position = {}, 0
    for name, value in arguments.items():
        if isinstance(value, tuple):
            macros[f"{name}(i)"] = f"ARGUMENT({position} + (i))"
            position += len(value)
        else:
            macros[name] = f"ARGUMENT({position})"
            position += 1
    return macros


def _segments(shape: Shape, *strides: Shape) -> tuple[Any, ...]:
    """How many segments there are, then the shape and the strides at full rank."""
    shape, *steps = merge_axes(shape, *strides)
    count = math.prod(shape[:-1]) * ceil_div(shape[-1], SEGMENT)
    return count, with_rank(shape, MAX_RANK), *[with_rank(step, MAX_RANK, 0) for step in steps]


def _bits(value: float) -> int:
    return int.from_bytes(struct.pack("<f", value), "little")


def _activation(activation: ActivationInfo) -> Shape:
    function, a, b = activation.resolved()
    return function, _bits(a), _bits(b)
