import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import acl_ops
from acl_ops import ConfigurationError, ErrorCode
from acl_ops.kernels import views
from acl_ops.view import View
from farm.workers.library import LibraryTarget, find_devices
from property_tests import Case, StrayWriteError, TensorSpec
from property_tests.precision import OPENCL, RELAXED

from .support import SAME, convolve, integers
from .test_life_cycle import ARRANGEMENTS, BIASES, EXPECTED, SRC, WEIGHTS

ARRAYS = {"src": SRC, "weights": WEIGHTS, "biases": BIASES, "dst": np.zeros(EXPECTED.shape, "f4")}
CONVOLUTION = Case(
    "GEMMConvolutionLayer",
    {name: TensorSpec(array.shape, layout="NHWC") for name, array in ARRAYS.items()},
    {"pad": [1, 1, 1, 1], "activation": {"function": "relu"}},
)


@pytest.fixture
def target(device):
    return LibraryTarget(device.backend, device.identity["name"])


def copy_case(*shape, dtype="F32"):
    return Case("Copy", {"src": TensorSpec(shape, dtype), "dst": TensorSpec(shape, dtype)})


def plant(monkeypatch, device, fault):
    """Pass each view of a formula through `fault` on its way to the device."""
    bind = device.bind_formula

    def bind_faulty(formula, regions):
        arguments = tuple(fault(each) if isinstance(each, View) else each for each in formula.arguments)
        return bind(formula._replace(arguments=arguments), regions)

    monkeypatch.setattr(device, "bind_formula", bind_faulty)


def shifted(view, by):
    return view._replace(offset=view.offset + by)


def python(code, **environment):
    command = [sys.executable, "-P", "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)


def test_the_extras(target):
    identity = target.identity()
    assert set(identity.pop("variants").split("; ")) >= target.variants(CONVOLUTION) != set()
    assert identity in find_devices(target.backend)
    assert target.method(CONVOLUTION) == "GEMMConvolutionLayer"
    assert target.precision(CONVOLUTION).builtins == (RELAXED if target.backend == "gles" else OPENCL)


def test_refusals(target):
    foreign = "IndirectConvolutionLayer" if target.backend == "cpu" else "GEMMConv2d"
    for op in ("Teleport", foreign):
        assert (
            target.validate(Case(op, CONVOLUTION.tensors, CONVOLUTION.params)).code == ErrorCode.UNSUPPORTED
        )
    assert target.validate(copy_case(2**20, 2**20)).code == ErrorCode.UNSUPPORTED
    with pytest.raises(ConfigurationError):
        target.configure(CONVOLUTION.with_params(groups=2), ARRAYS)
    with pytest.raises(ValueError, match="src"):
        target.configure(CONVOLUTION, ARRAYS | {"src": SRC[:, 1:]})


@pytest.mark.parametrize("arrange", [np.copy, *ARRANGEMENTS.values()], ids=["plain", *ARRANGEMENTS])
def test_any_array_will_do_and_is_read_at_each_run(target, arrange):
    tensors = {name: arrange(array) for name, array in ARRAYS.items()}
    run = target.configure(CONVOLUTION, tensors)
    for src in (SRC, -SRC):
        tensors["src"][...] = src
        run()
        np.testing.assert_array_equal(tensors["dst"], convolve(src, WEIGHTS, BIASES, SAME))


def test_halves_that_share_a_word_with_others_are_left_alone(target):
    memory = integers(2, 9, 7, dtype="f2", most=1000)
    expected = memory.copy()
    expected[0, 1:8, 2:5] = memory[1, :7, 1:4]
    target.configure(copy_case(7, 3, dtype="F16"), {"src": memory[1, :7, 1:4], "dst": memory[0, 1:8, 2:5]})()
    np.testing.assert_array_equal(memory, expected)


def test_stray_reads_and_writes_reach_the_host(target, monkeypatch):
    plant(monkeypatch, target.device, lambda view: shifted(view, {"src": -1, "dst": 1}[view.slot]))
    src, dst = np.array([np.nan, 1, 2, np.nan], "f4"), np.zeros(4, "f4")
    target.configure(copy_case(2), {"src": src[1:3], "dst": dst[1:3]})()
    np.testing.assert_array_equal(dst, [0, 0, np.nan, 1])


@pytest.mark.parametrize(("by", "side"), [(-1, "before"), (1, "after")])
def test_a_write_beside_a_workspace_is_reported(target, monkeypatch, by, side):
    plant(monkeypatch, target.device, lambda view: shifted(view, by * ("im2col" in view.slot)))
    with pytest.raises(StrayWriteError, match=f"{side} workspace im2col"):
        target.configure(CONVOLUTION, ARRAYS | {"dst": ARRAYS["dst"].copy()})()


def test_workspace_starts_poisoned(target, monkeypatch):
    bind = target.device.bind_formula

    def skip_im2col(formula, regions):
        is_im2col = any("im2col" in view.slot for view in views(formula.arguments))
        return (lambda: None) if is_im2col else bind(formula, regions)

    monkeypatch.setattr(target.device, "bind_formula", skip_im2col)
    dst = ARRAYS["dst"].copy()
    target.configure(CONVOLUTION.with_params(activation=None), ARRAYS | {"dst": dst})()
    assert np.isnan(dst).all()


@pytest.mark.parametrize("device", ["gles"], indirect=True)
def test_gles_contexts_take_turns_and_free_their_buffers(target):
    from acl_ops.gles.context import gl

    other = LibraryTarget("gles", target.device.identity["name"])
    other.device = next(iter(acl_ops.find_devices("gles").values()))()
    for seed in range(20):
        pairs = [{"src": integers(5, seed=seed + n), "dst": np.zeros(5, "f4")} for n in (0, 1)]
        runs = [t.configure(copy_case(5), pair) for t, pair in zip((target, other), pairs, strict=True)]
        with other.device.active():
            runs[0]()
            runs[1]()
        assert all((pair["dst"] == pair["src"]).all() for pair in pairs)
    with other.device.active():
        assert sum(bool(gl.glIsBuffer(name)) for name in range(1, 100)) == 1


@pytest.mark.parametrize(
    ("backend", "variable", "package"),
    [("cl", "OCL_ICD_VENDORS", "pocl-opencl-icd"), ("gles", "__EGL_VENDOR_LIBRARY_DIRS", "libegl-mesa0")],
)
def test_a_missing_driver_says_what_to_install(tmp_path, backend, variable, package):
    result = python(f"import acl_ops; acl_ops.find_devices({backend!r})", **{variable: str(tmp_path)})
    last_line = result.stderr.splitlines()[-1]
    assert "DeviceNotFoundError" in last_line
    assert package in last_line


@pytest.mark.parametrize("gpu", ["cl/pocl"], indirect=True)
def test_build_options_reach_the_compiler(gpu, monkeypatch, caplog):
    target = LibraryTarget("cl", "pocl")
    monkeypatch.setenv("ACL_OPS_CL_OPTIONS", "-cl-fast-relaxed-math -Dget_global_id=no_such_function")
    target.device = acl_ops.find_devices("cl")["pocl"]()
    assert target.precision(CONVOLUTION).builtins == RELAXED
    with (
        caplog.at_level(logging.INFO, "acl_ops.compile"),
        pytest.raises(Exception, match=r"(?i)build|kernel"),
    ):
        target.configure(copy_case(5), {"src": BIASES, "dst": BIASES.copy()})()
    assert "cl: _copy" in caplog.text


def test_the_cpu_cache_follows_the_source_text(tmp_path):
    code = (
        "import numpy as np, acl_ops; copy = acl_ops.cpu.NECopy();"
        "dst = copy.configure(np.ones(2, 'f4')); copy.run(); print(dst.read())"
    )

    def run_a_copy(folder, edit=lambda text: text):
        package = shutil.copytree(
            Path(acl_ops.__file__).parent, tmp_path / folder / "acl_ops", copy_function=shutil.copy
        )
        rows = package / "strided.py"
        rows.write_text(edit(rows.read_text()))
        output = python(code, PYTHONPATH=str(package.parent), XDG_CACHE_HOME=str(tmp_path / "cache")).stdout
        return output, {path: path.stat().st_mtime_ns for path in tmp_path.glob("cache/acl_ops/cpu/*")}

    output, files = run_a_copy("first")
    assert (output, len(files)) == ("[1. 1.]\n", 2)  # the kernel, and what calls it
    assert run_a_copy("moved") == (output, files)
    next(iter(files)).write_bytes(b"")  # as after a power cut
    assert run_a_copy("damaged")[0] == output
    output, files = run_a_copy("edited", lambda text: text.replace("= src[*outer, y, x]", "= 0"))
    assert (output, len(files)) == ("[0. 0.]\n", 3)
