"""OpenCL devices, through pyopencl."""

import functools
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

from acl_ops.device import MAX_INDEX, Device, DeviceNotFoundError, Region, numbered
from acl_ops.gpu.device import GpuDevice, Program, gpu_identity
from acl_ops.tensor_info import round_up

RELAXING_OPTIONS = {"-cl-fast-relaxed-math", "-cl-unsafe-math-optimizations"}


def find_devices() -> dict[str, Callable[[], Device]]:
    os.environ.setdefault("RUSTICL_ENABLE", "llvmpipe,panfrost")  # Rusticl hides its devices otherwise
    devices = []
    with suppress(cl.Error):  # no platform
        for platform in cl.get_platforms():
            with suppress(cl.Error):  # a platform without devices
                devices += [d for d in platform.get_devices() if d.available and d.compiler_available]
    if not devices:
        raise DeviceNotFoundError(
            "no OpenCL device: install a GPU driver, or run `apt install pocl-opencl-icd mesa-opencl-icd`"
        )
    # The loader's order is that of a directory listing, so it is not stable.
    named = numbered(sorted(((_identity(d)["name"], d) for d in devices), key=lambda pair: pair[0]))
    return {name: functools.partial(ClDevice, device, name) for name, device in named.items()}


def _identity(device: cl.Device) -> dict[str, str]:
    platform, driver = device.platform.name, device.driver_version
    is_mesa = platform in ("rusticl", "Clover")
    version = f"{device.version.strip()} Mesa {driver}" if is_mesa else device.version.strip()
    # Arm's driver gives its release in the device's version alone.
    identity = gpu_identity(device.name.strip(), version, version if is_mesa else f"{driver} ({version})")
    if platform == "Portable Computing Language":  # its CPU device is renamed from release to release
        identity["name"] = "pocl" if device.type & cl.device_type.CPU else f"pocl-{identity['name']}"
    elif is_mesa:
        identity["name"] = f"{platform.lower()}-{identity['name']}"
    return identity | {"platform": platform, "pyopencl": cl.VERSION_TEXT}


class ClDevice(GpuDevice):
    """The environment variable ACL_OPS_CL_OPTIONS adds build options."""

    backend = "cl"
    prelude = Path(__file__).with_name("prelude.cl")

    def __init__(self, device: cl.Device, name: str) -> None:
        self._options = os.environ.get("ACL_OPS_CL_OPTIONS", "").split()
        identity = _identity(device) | {"name": name, "options": " ".join(self._options)}
        shares_tiles = (
            device.local_mem_type == cl.device_local_mem_type.LOCAL and device.max_work_group_size >= 512
        )
        super().__init__(
            identity, min(device.max_mem_alloc_size, 4 * MAX_INDEX), device.max_compute_units * shares_tiles
        )
        self.relaxed_math = device.profile != "FULL_PROFILE" or not RELAXING_OPTIONS.isdisjoint(self._options)
        self.has_half_arithmetic = "cl_khr_fp16" in device.extensions.split()
        self._device = device
        self._context = cl.Context([device])
        self._queue = cl.CommandQueue(self._context)
        self._lock = threading.RLock()  # a kernel's arguments are shared state

    def active(self) -> AbstractContextManager[object]:
        return self._lock

    def allocate(self, size: int) -> cl.Buffer:
        return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, round_up(size, 4))

    def upload(self, region: Region, data: np.ndarray) -> None:
        cl.enqueue_copy(self._queue, region.buffer, data, dst_offset=region.offset)

    def download(self, region: Region, data: np.ndarray) -> None:
        cl.enqueue_copy(self._queue, data, region.buffer, src_offset=region.offset)

    def flush(self) -> None:
        self._queue.flush()

    def sync(self) -> None:
        self._queue.finish()

    def compile(self, source: str, group_size: int) -> Program:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            kernel = cl.Kernel(cl.Program(self._context, source).build(self._options), "run")
        # A kernel that needs many registers gets smaller groups than the device allows, notably on Mali.
        allowed = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device)
        group_size = min(group_size, allowed, self._device.max_work_item_sizes[0])

        def dispatch(buffers: Sequence[Any], arguments: bytes, groups: int) -> None:
            for position, value in enumerate((*buffers, arguments)):
                kernel.set_arg(position, value)
            cl.enqueue_nd_range_kernel(self._queue, kernel, (groups * group_size,), (group_size,))

        return Program(group_size, dispatch)
