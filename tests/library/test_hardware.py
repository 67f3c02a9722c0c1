import pytest

from acl_ops.device import numbered
from acl_ops.gpu.device import gpu_identity
from acl_ops.hardware import identify_core, identify_cpu, identify_mali


@pytest.mark.parametrize(
    ("midr", "expected"),
    [
        (0x410FD034, ("Cortex-A53", "Cortex-A", "r0p4")),
        (0x414FD0B1, ("Cortex-A76", "Cortex-A", "r4p1")),
        (0x410FD421, ("Cortex-A78AE", "Cortex-A", "r0p1")),
        (0x413FD0C1, ("Neoverse-N1", "Neoverse-N", "r3p1")),
        (0x410FFFF0, ("aarch64 0x41 0xfff", "unknown", "unknown")),
        (0x510FD034, ("aarch64 0x51 0xd03", "unknown", "unknown")),  # another maker's part 0xd03
    ],
)
def test_cores(midr, expected):
    assert identify_core(midr) == expected


def test_cpuinfo():
    core = "CPU implementer\t: 0x41\nCPU variant\t: {}\nCPU part\t: {}\nCPU revision\t: 0\n\n"
    big_little = 4 * core.format("0x4", "0xd0b") + 4 * core.format("0x2", "0xd05")
    assert identify_cpu(big_little) == ("Cortex-A55 + Cortex-A76", "Cortex-A", "r2p0 + r4p0")
    assert identify_cpu("model\t\t: 2\nmodel name\t: AMD EPYC\n") == ("AMD EPYC", "unknown", "unknown")
    assert identify_cpu("") is None


@pytest.mark.parametrize(
    ("name", "version", "expected"),
    [
        ("Mali-T860", "OpenCL 1.2 v1.r14p0-01rel0-git(966ed26)", ("Mali-T860", "Midgard", "r14p0")),
        ("Mali-G52 r1 (Panfrost)", "OpenGL ES 3.1 Mesa 23.2.1-1", ("Mali-G52", "Bifrost", "Mesa 23.2.1")),
        ("Mali-LODX r0p0", "OpenCL 2.1 v1.g6p0-01eac0.efb75e2", ("Mali-G610", "Valhall", "g6p0")),
        ("Mali-G710", "OpenGL ES 3.2 v1.r38p1-01eac0", ("Mali-G710", "Valhall", "r38p1")),
        ("Mali-G720 MC8", "OpenCL 3.0", ("Mali-G720", "5th generation", "unknown")),
        ("Immortalis-G720", "", ("Immortalis-G720", "5th generation", "unknown")),
        ("Mali-G999", "", ("Mali-G999", "unknown", "unknown")),
        ("Adreno (TM) 640", "OpenGL ES 3.2 V@415.0", None),
    ],
)
def test_malis(name, version, expected):
    assert identify_mali(name, version) == expected


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("llvmpipe (LLVM 15.0.6, 256 bits)", "llvmpipe"),
        ("NVIDIA H200/PCIe/SSE2", "nvidia-h200"),
        ("Mali-LODX r0p0", "mali-g610"),
        ("Mali-G610 (Panfrost)", "mali-g610"),
        ("Adreno (TM) 640", "adreno-640"),
    ],
)
def test_names_hold_no_versions(model, name):
    assert gpu_identity(model, "", "")["name"] == name


def test_identical_devices_are_numbered():
    assert numbered([("a", 1), ("b", 2), ("a", 3)]) == {"a": 1, "b": 2, "a-2": 3}
