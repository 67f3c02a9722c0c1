"""`acl_ops` as a target of the farm."""

import copy
import re
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

import acl_ops
from acl_ops import ConfigurationError, DataLayout, DataType, Device, Lifetime, Status, TensorInfo
from acl_ops.device import Region
from acl_ops.plan import Plan
from acl_ops.rules import unsupported
from acl_ops.stateless import Stage
from acl_ops.tensor import address, element_strides
from acl_ops.tensor_info import UNQUANTIZED, QuantizationInfo, round_up
from property_tests.case import NO_PADDING, Case, TensorSpec
from property_tests.precision import OPENCL, RELAXED, Precision
from property_tests.target import StrayWriteError

POISON = 0xFF  # bytes of it are NaN in every float type
GUARD = 256  # bytes on each side of a workspace
INTACT_GUARD = bytes([POISON]) * GUARD
SMALL_CASE = 2**17  # elements
SHARED_ARENA = 2**18  # blocks share a device buffer up to this size, so that one transfer moves them all

DTYPES = {dtype.value: dtype for dtype in DataType}
LAYOUTS = {layout.value: layout for layout in DataLayout}


def find_devices(backend: str) -> list[dict[str, str]]:
    """The identity of each device. Raises `acl_ops.DeviceNotFoundError`, saying what to install, for none."""
    return [acl_ops.open_device(backend, name).identity for name in acl_ops.find_devices(backend)]


class LibraryTarget:
    """A quarter of the small cases meet low limits, and so take the paths that are tuned for large inputs."""

    def __init__(self, backend: str, name: str) -> None:
        self.backend = self.support_column = backend
        self.device = acl_ops.open_device(backend, name)
        self._cramped, limits = copy.copy(self.device), self.device.limits
        self._cramped.limits = replace(
            limits,
            terms_per_launch=64,
            cache_bytes=1,
            work_for_threads=limits.work_for_threads // 16,
            units_with_local_memory=min(1, limits.units_with_local_memory),
        )
        self._last: tuple[Case, Plan] | None = None

    def identity(self) -> dict[str, str]:
        return self.device.identity | {"variants": "; ".join(self.device.all_variants)}

    def _device_for(self, case: Case) -> Device:
        is_cramped = case.seed % 4 == 3 and sum(tensor.size for tensor in case.tensors.values()) <= SMALL_CASE
        return self._cramped if is_cramped else self.device

    def variants(self, case: Case) -> set[str]:
        plan = self._plan_of(case)
        return {name for kernel in (*plan.prepare, *plan.run) for name in plan.device.variants(kernel)}

    def precision(self, case: Case) -> Precision:
        builtins, method = RELAXED if self.device.relaxed_math else OPENCL, self.method(case)
        if tile := re.fullmatch(r"Winograd\w+ (\d)x(\d)", method):
            return Precision(builtins, winograd=True, winograd_tile=(int(tile[1]), int(tile[2])))
        if "FFT" in method:
            return Precision(builtins, fft=True)
        in_half = self.device.has_half_arithmetic and case.params.get("fast_math", False)
        return Precision(builtins, half_accumulator=in_half)

    def method(self, case: Case) -> str:
        return self._plan_of(case).method

    def validate(self, case: Case) -> Status:
        try:
            self._plan_of(case)
        except ConfigurationError as error:
            return error.status
        return Status.ok()

    def configure(self, case: Case, tensors: Mapping[str, np.ndarray]) -> Callable[[], None]:
        memory, infos = GuardedMemory(self.device), _infos(case)
        if any(name not in tensors or tensors[name].size == 0 for name in infos):
            self.validate(case).raise_if_error()
        infos = {name: memory.add_tensor(name, tensors[name], info) for name, info in infos.items()}
        plan = self._plan(case, infos)
        for entry in plan.workspace:
            memory.add_workspace(entry)
        regions = memory.allocate()
        prepare, run = Stage(plan.device, plan.prepare), Stage(plan.device, plan.run)
        stages = [prepare, run]

        def run_case() -> None:
            with self.device.active():
                memory.push()
                for stage in stages:
                    stage(regions)
                memory.pull()
            stages[:] = [run]

        return run_case

    def _plan_of(self, case: Case) -> Plan:
        """The farm asks several questions about each case."""
        if self._last is None or self._last[0] != case:
            self._last = case, self._plan(case, _infos(case))
        return self._last[1]

    def _plan(self, case: Case, infos: Mapping[str, TensorInfo]) -> Plan:
        if case.op not in acl_ops.OPERATORS:
            unsupported(f"acl_ops has no {case.op}")
        plan, _ = acl_ops.OPERATORS[case.op].from_params(case.params).plan(self._device_for(case), infos)
        if any(entry.size + 2 * GUARD > self.device.limits.buffer_bytes for entry in plan.workspace):
            unsupported("a workspace and its guards do not fit the device's buffers")
        return plan


def _infos(case: Case) -> dict[str, TensorInfo]:
    return {
        name: TensorInfo(
            spec.shape, DTYPES[spec.dtype], LAYOUTS[spec.layout], spec.padding, _quantization(spec)
        )
        for name, spec in case.tensors.items()
    }


def _quantization(spec: TensorSpec) -> QuantizationInfo:
    return QuantizationInfo(spec.scale, spec.offset) if spec.is_quantized else UNQUANTIZED


class Arena:
    """A device buffer, and its image on the host."""

    def __init__(self) -> None:
        self.size = 0

    def allocate(self, device: Device) -> None:
        self.region = Region(device.allocate(self.size))
        self.host = self.region.buffer if device.shares_host_memory else np.empty(self.size, np.uint8)
        self.host.fill(POISON)


class GuardedMemory:
    """All the memory of a configured case, arranged so that stray reads and writes show on the host."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._arenas: list[Arena] = []
        self._regions: dict[str, Region] = {}
        self._places: dict[str, tuple[Arena, int]] = {}  # of the slots that live in an arena
        self._mirrored: dict[int, tuple[np.ndarray, Arena, int]] = {}  # by the array's id
        self._workspace: list[acl_ops.MemoryInfo] = []

    def add_tensor(self, name: str, array: np.ndarray, info: TensorInfo) -> TensorInfo:
        """Gives `info` with the strides that the device will see."""
        if array.shape != info.shape or array.itemsize != info.dtype.size:
            raise ValueError(
                f"{name}: an array of {array.dtype} {array.shape} is not {info.dtype} {info.shape}"
            )
        strided = TensorInfo(
            info.shape, info.dtype, info.layout, NO_PADDING, info.quantization, element_strides(array)
        )
        start = -strided.offset * array.itemsize
        if strided.explicit_strides is not None and self._device.shares_host_memory:
            self._regions[name] = Region(array, start)
        elif strided.explicit_strides is not None and (owner := self._owner(array)) is not None:
            arena, offset = self._mirror(owner)
            self._places[name] = arena, offset + address(array) - address(owner) + start
        else:  # only its elements travel
            self._places[name] = self._mirror(array)
            return replace(strided, explicit_strides=None)
        return strided

    def add_workspace(self, entry: acl_ops.MemoryInfo) -> None:
        arena, offset = self._reserve(GUARD + entry.size + GUARD)
        self._places[entry.slot] = arena, offset + GUARD
        self._workspace.append(entry)

    def allocate(self) -> dict[str, Region]:
        with self._device.active():
            for arena in self._arenas:
                arena.allocate(self._device)
        self._copies = [
            (array, np.ndarray(array.shape, array.dtype.newbyteorder("="), arena.host, offset))
            for array, arena, offset in self._mirrored.values()
        ]
        return self._regions | {slot: Region(a.region.buffer, at) for slot, (a, at) in self._places.items()}

    def push(self) -> None:
        for array, image in self._copies:
            image[...] = array
        if not self._device.shares_host_memory:
            for arena in self._arenas:
                self._device.upload(arena.region, arena.host)

    def pull(self) -> None:
        """Bring everything back, check the workspace's guards, and poison what must not outlast a run."""
        if not self._device.shares_host_memory:
            for arena in self._arenas:
                self._device.download(arena.region, arena.host)
        # Views may overlap, so one that the device left alone must not undo the changes to another.
        changed = [
            (a, image) for a, image in self._copies if a.base is None or a.tobytes() != image.tobytes()
        ]
        for array, image in changed:
            if array.flags.writeable:
                array[...] = image
        for slot, lifetime, size, *_ in self._workspace:
            arena, start = self._places[slot]
            for side, at in (("before", start - GUARD), ("after", start + size)):
                if arena.host[at : at + GUARD].tobytes() != INTACT_GUARD:
                    raise StrayWriteError(f"the guard {side} workspace {slot} was overwritten")
            if lifetime is not Lifetime.PERSISTENT:
                arena.host[start : start + size] = POISON

    def _owner(self, array: np.ndarray) -> np.ndarray | None:
        """The whole array of which this is a view, if the device can hold it as it is."""
        owner = base = array
        while (base := getattr(base, "base", None)) is not None:  # type: ignore[assignment]
            owner = base if isinstance(base, np.ndarray) else owner
        fits = owner.nbytes <= self._device.limits.buffer_bytes
        plain = owner.flags.c_contiguous and owner.dtype.isnative and address(owner) % array.itemsize == 0
        return owner if fits and plain else None

    def _mirror(self, array: np.ndarray) -> tuple[Arena, int]:
        if id(array) not in self._mirrored:
            self._mirrored[id(array)] = array, *self._reserve(array.nbytes)
        return self._mirrored[id(array)][1:]

    def _reserve(self, size: int) -> tuple[Arena, int]:
        if not self._arenas or self._arenas[-1].size + size > SHARED_ARENA:
            self._arenas.append(Arena())
        arena = self._arenas[-1]
        offset, arena.size = arena.size, arena.size + round_up(size, 64)
        return arena, offset
