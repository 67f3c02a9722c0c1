"""What a CPU can do, as far as the choice of code depends on it."""

import ctypes
import functools
from typing import NamedTuple

import llvmlite.binding as llvm

AT_HWCAP = 16
# LLVM's list for the host leaves these out, so they are read from the kernel's bits.
HWCAP_BITS = {"fullfp16": 10, "dotprod": 20}


class InstructionSet(NamedTuple):
    triple: str
    cpu: str
    features: frozenset[str]  # as LLVM names them

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith("aarch64")

    @property
    def has_masks(self) -> bool:
        """Whether a load or store can leave lanes out."""
        return self.features >= {"avx512bw", "avx512vl"}

    @property
    def lanes(self) -> int:
        """Of 32 bits."""
        return 16 if self.has_masks else 8 if "avx2" in self.features else 4

    @property
    def registers(self) -> int:
        return 32 if self.has_masks or self.is_arm else 16

    @property
    def has_dot_product(self) -> bool:
        return ("dotprod" if self.is_arm else "avx512vnni" if self.has_masks else "avxvnni") in self.features

    @property
    def has_half_arithmetic(self) -> bool:
        return "fullfp16" in self.features


@functools.cache
def host() -> InstructionSet:
    llvm.initialize_native_target()
    triple = llvm.get_process_triple()
    features = {name for name, present in llvm.get_host_cpu_features().items() if present}
    if not triple.startswith("aarch64"):
        return InstructionSet(triple, "generic", frozenset(features))
    capabilities = ctypes.CDLL(None).getauxval(AT_HWCAP)
    features = {"neon", *(name for name, bit in HWCAP_BITS.items() if capabilities >> bit & 1)}
    return InstructionSet(triple, "generic", frozenset(features))  # the cores of one chip may differ
