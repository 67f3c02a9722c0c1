"""Which Arm core or Mali GPU this is. What is not in the tables is "unknown", never a guess."""

import re
from typing import NamedTuple

UNKNOWN = "unknown"
ARM_IMPLEMENTER = 0x41

# Part numbers of Arm's own designs, from the MIDR register.
CORES = {
    0xD03: "Cortex-A53", 0xD04: "Cortex-A35", 0xD05: "Cortex-A55", 0xD07: "Cortex-A57",
    0xD08: "Cortex-A72", 0xD09: "Cortex-A73", 0xD0A: "Cortex-A75", 0xD0B: "Cortex-A76",
    0xD0C: "Neoverse-N1", 0xD0D: "Cortex-A77", 0xD40: "Neoverse-V1", 0xD41: "Cortex-A78",
    0xD42: "Cortex-A78AE", 0xD44: "Cortex-X1", 0xD46: "Cortex-A510", 0xD47: "Cortex-A710",
    0xD48: "Cortex-X2", 0xD49: "Neoverse-N2", 0xD4D: "Cortex-A715", 0xD4E: "Cortex-X3",
    0xD4F: "Neoverse-V2", 0xD80: "Cortex-A520", 0xD81: "Cortex-A720", 0xD82: "Cortex-X4",
}  # fmt: skip

MALI_FAMILIES = {
    "Midgard": r"T[678]\d\d",
    "Bifrost": r"G(31|51|52|71|72|76)",
    "Valhall": r"G(57|68|77|78|310|510|610|615|710|715)",
    "5th generation": r"G(620|720)",
}
MALI_CODE_NAMES = {"LODX": "G610"}  # what drivers older than the product's name report


class Hardware(NamedTuple):
    model: str
    family: str = UNKNOWN
    driver_release: str = UNKNOWN  # for a core, which has no driver, its revision


def identify_core(midr: int) -> Hardware:
    implementer, variant, part, revision = midr >> 24, midr >> 20 & 0xF, midr >> 4 & 0xFFF, midr & 0xF
    if implementer != ARM_IMPLEMENTER or part not in CORES:
        return Hardware(f"aarch64 {implementer:#04x} {part:#05x}")
    return Hardware(CORES[part], CORES[part].rstrip("AE").rstrip("0123456789"), f"r{variant}p{revision}")


def identify_cpu(cpuinfo: str) -> Hardware | None:
    """From the text of /proc/cpuinfo. A mix of cores is named after all of them."""
    values = [
        [int(value, 0) for value in re.findall(rf"^CPU {field}\s*: (\w+)", cpuinfo, re.MULTILINE)]
        for field in ("implementer", "variant", "part", "revision")
    ]
    midrs = {i << 24 | v << 20 | p << 4 | r for i, v, p, r in zip(*values, strict=False)}
    if cores := sorted(map(identify_core, midrs)):
        return Hardware(*(" + ".join(dict.fromkeys(column)) for column in zip(*cores, strict=True)))
    named = re.search(r"^model name\s*: (.+)", cpuinfo, re.MULTILINE)
    return Hardware(named[1].strip()) if named else None


def identify_mali(name: str, version: str) -> Hardware | None:
    """From CL_DEVICE_NAME and CL_DEVICE_VERSION, or GL_RENDERER and GL_VERSION. None for another GPU."""
    match = re.search(r"\b(Mali|Immortalis)[- ](\w+)", name)
    if not match:
        return None
    product = MALI_CODE_NAMES.get(match[2], match[2])
    family = next((f for f, pattern in MALI_FAMILIES.items() if re.fullmatch(pattern, product)), UNKNOWN)
    release = re.search(r"(?<=\bv\d\.)[a-z]\d+p\d+|Mesa \d+(\.\d+)+", version)
    return Hardware(f"{match[1]}-{product}", family, release[0] if release else UNKNOWN)
