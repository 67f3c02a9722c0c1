"""ACL's NEON and OpenCL functions, called through the adapter."""

import logging
import platform
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from acl_ops.status import ConfigurationError, Status
from farm.workers.external.acl.adapter import Adapter, Fields
from farm.workers.external.acl.arguments import dimensions, parameters, quantization
from farm.workers.external.acl.mirror import Mirror
from farm.workers.external.acl.toolchain import Toolchain
from property_tests.case import NO_PADDING, Case, TensorSpec
from property_tests.precision import RELAXED, Accuracy, Precision
from property_tests.reproducer import Expectation

ADAPTER = Path(__file__).with_name("adapter.cpp")
DEFAULT_ROOT = "build/acl"
NAMED_METHODS = {
    "GEMMConvolutionLayer": "gemm",
    "GEMMConv2d": "gemm_conv2d",
    "IndirectConvolutionLayer": "indirect",
    "DirectConvolutionLayer": "direct",
    "WinogradConvolutionLayer": "winograd",
    "DepthwiseConvolutionLayer": "depthwise",
    "DeconvolutionLayer": "deconvolution",
}

# ACL documents no accuracy, so this is read from its source. vlogq_f32 is a polynomial that lies within
# 1e-5 of log on [1, 2), and SOFT_RELU returns x above 12, which is log(1 + e^-12) = 6.2e-6 short.
NEON_BUILTINS = replace(RELAXED, log=Accuracy(4, absolute=1e-5))


class AclTarget:
    def __init__(
        self,
        prefix: str,
        toolchain: Toolchain,
        settings: Fields,
        cpu: str = "max",
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._prefix, self._toolchain, self._settings = prefix, toolchain, settings
        self._emulator, self._env = toolchain.emulator(cpu), env or {}
        executable = toolchain.build(ADAPTER, "-O1", *(["-DUSE_CL"] if prefix == "CL" else []))
        self._adapter = Adapter([*self._emulator, str(executable)], self._env)
        build, *self._device = self._adapter.ask("open", settings).split("\t")
        self._version, self._options = re.findall(r"version=(\S+) Build options: (.*)", build)[0]
        self._current: Mirror | None = None

    def identity(self) -> dict[str, str]:
        return {"driver": f"ACL {self._version}", "build": self._options}

    def validate(self, case: Case) -> Status:
        try:
            self._ask("validate", case)
        except ConfigurationError as error:
            return replace(error.status, reason=re.sub(r"^ERROR:? ", "", error.status.reason))
        return Status.ok()

    def method(self, case: Case) -> str:
        return NAMED_METHODS.get(case.op) or self._ask("validate", case)

    def configure(self, case: Case, tensors: Mapping[str, np.ndarray]) -> Callable[[], None]:
        self.validate(case).raise_if_error()
        specs, padded_by_acl = self._lay_out(case)
        self._current = mirror = Mirror(tensors, specs, padded_by_acl, self._adapter.memory)
        self._adapter.ask(
            "bind", {"size": [mirror.size]} | {name: [at] for name, at in mirror.offsets.items()}
        )

        def run() -> None:
            if self._current is not mirror:
                raise RuntimeError("this target holds one configured case at a time")
            mirror.push()
            self._adapter.ask("run")
            mirror.pull()

        return run

    def export(
        self, case: Case, tensors: Mapping[str, np.ndarray], expected: Expectation
    ) -> dict[str, bytes]:
        from farm.workers.external.acl.export import write_program

        start = ["env", *(f"{name}={value}" for name, value in self._env.items()), *self._emulator, "./repro"]
        script = f"""#!/bin/sh
# Builds and runs repro.cpp against the ACL that showed the fault.
set -e
cd "$(dirname "$0")"
{shlex.join(self._toolchain.compiler("repro.cpp", "repro"))} || exit 125
exec {shlex.join(start)}
"""
        settings = {key: " ".join(map(str, words)) for key, words in self._settings.items()}
        program = write_program(case, self._prefix, self.identity() | settings, expected)
        guards = {"guards.h": ADAPTER.with_name("guards.h").read_bytes()} if expected.steps else {}
        return {"repro.cpp": program.encode(), "run.sh": script.encode(), **guards}

    def _lay_out(self, case: Case) -> tuple[dict[str, TensorSpec], set[str]]:
        """Configure the case. Gives its tensors as ACL has them, and those whose padding is ACL's to use.

        ACL pads the tensors whose borders it means to touch, which shows only while they have too little.
        """
        bare = {name: replace(spec, padding=NO_PADDING) for name, spec in case.tensors.items()}
        specs = wanted = self._configure(replace(case, tensors=bare))
        if bare != case.tensors:
            specs = self._configure(case)
        return specs, {
            name for name in specs if wanted[name] != bare[name] or specs[name] != case.tensors[name]
        }

    def _configure(self, case: Case) -> dict[str, TensorSpec]:
        """Gives the tensors with the padding that they then have."""
        self._current = None
        paddings = (map(int, padding.split()) for padding in self._ask("configure", case).split(";"))
        return {
            name: replace(spec, padding=(top, right, bottom, left))
            for (name, spec), (top, right, bottom, left) in zip(case.tensors.items(), paddings, strict=False)
        }

    def _ask(self, command: str, case: Case) -> str:
        fields = {"op": [case.op], "tensors": list(case.tensors), **parameters(case, self._prefix)}
        for name, spec in case.tensors.items():
            fields[name] = [spec.dtype, spec.layout, *spec.padding, *dimensions(spec)]
            fields[f"{name}.scales"], fields[f"{name}.offsets"] = quantization(spec)
        return self._adapter.ask(command, fields)


class NeonTarget(AclTarget):
    """`cpu` is the core that QEMU emulates on a machine that is not Arm."""

    def __init__(
        self, root: str = DEFAULT_ROOT, path: str | None = None, cpu: str = "cortex-a76", threads: int = 2
    ) -> None:
        super().__init__("NE", Toolchain.find(root, "aarch64", path), {"threads": [int(threads)]}, cpu)

    def identity(self) -> dict[str, str]:
        return super().identity() | ({"emulator": f"QEMU {self._emulator[-1]}"} if self._emulator else {})

    def precision(self, case: Case) -> Precision:
        return Precision(NEON_BUILTINS, half_accumulator=True, winograd=self.method(case) == "winograd")


class ClTarget(AclTarget):
    """Takes the first OpenCL device that ACL can use and whose platform or name contains `device`."""

    def __init__(self, root: str = DEFAULT_ROOT, path: str | None = None, device: str = "") -> None:
        toolchain = Toolchain.find(root, platform.machine(), path)
        super().__init__("CL", toolchain, {"wanted": device.split()}, env=toolchain.opencl_environment())

    def identity(self) -> dict[str, str]:
        name, driver = self._device
        identity = super().identity()
        return identity | {"driver": f"{identity['driver']} on OpenCL driver {driver}", "device": name}

    def precision(self, case: Case) -> Precision:
        # Its direct, indirect and Winograd kernels are built with -cl-fast-relaxed-math.
        method = self.method(case)
        return Precision(RELAXED, half_accumulator=True, winograd=method == "winograd", fft=method == "fft")

    def _configure(self, case: Case) -> dict[str, TensorSpec]:
        logging.getLogger("acl_ops.compile").info("ACL builds its kernels for %s", case.op)
        return super()._configure(case)
