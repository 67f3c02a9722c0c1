"""The catalogue as a whole: ACL's inventory, the support table, the benchmarks, and what gets imported."""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import acl_ops
from acl_ops.naming import PREFIXES
from acl_ops.registry import Registry
from farm.commands.inspect import ops
from farm.workers.library import LibraryTarget
from property_tests.operators import CONV_MODULES, FAMILIES, SPECS, SUITES

ROOT = Path(__file__).parents[2]

# From ACL's list of operators, and the functions of its former GLES back end. "~" stands for "Layer".
CPU_AND_CL = """
    Activation~ ArgMinMax~ ArithmeticAddition ArithmeticSubtraction BatchNormalization~ BatchToSpace~
    BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BoundingBoxTransform Cast ChannelShuffle~ Concatenate~
    ConvertFullyConnectedWeights Convolution~ Conv3D Copy CropResize Deconvolution~ DepthConvert~
    DepthToSpace~ DepthwiseConvolution~ Dequantization~ DirectConvolution~ ElementwiseMax ElementwiseMin
    ElementwiseSquaredDiff ElementwisePower Rsqrt~ Exp~ Neg~ Log~ Abs~ Round~ Sin~ FFT1D FFT2D
    FFTConvolution~ Fill Flatten~ Floor FullyConnected~ FuseBatchNormalization Gather GEMM GEMMConvolution~
    GEMMLowpMatrixMultiplyCore GEMMLowpOutputStage GenerateProposals~ InstanceNormalization~ L2Normalize~
    LogicalAnd LogicalOr LogicalNot LSTM~ LSTMLayerQuantized MatMul MaxUnpooling~ MeanStdDevNormalization~
    Normalization~ Pad~ Permute PixelWiseMultiplication Pooling~ Pooling3d~ PRelu~ PriorBox~ QLSTM~
    Quantization~ Range ReduceMean ReductionOperation Reorg~ Reshape~ Reverse RNN~ ROIAlign~ ROIPooling~
    Scale Scatter Select Slice Softmax~ LogSoftmax~ SpaceToBatch~ SpaceToDepth~ Split Stack~ StridedSlice
    Tile Transpose Unstack WinogradConvolution~
"""
INVENTORY = {
    "cpu": f"""{CPU_AND_CL} ElementwiseComparison ElementwiseDivision AddMulAdd DetectionPostProcess~
        FillBorder GEMMConv2d Reorder~ TopKV""",
    "cl": f"""{CPU_AND_CL} Comparison ArithmeticDivision Crop DeconvolutionLayerUpsample
        DirectDeconvolution~ GEMMDeconvolution~ NormalizePlanarYUV~ IndirectConvolution~""",
    "gles": """AbsoluteDifference Activation~ ArithmeticAddition BatchNormalization~ Concatenate~
        Convolution~ DepthwiseConvolution~ DirectConvolution~ Dropout~ FillBorder FullyConnected~ GEMM
        GEMMInterleave4x4 GEMMTranspose1xW Normalization~ NormalizePlanarYUV~ PixelWiseMultiplication
        Pooling~ Scale Softmax~ TensorShift Transpose""",
}


@pytest.mark.parametrize("backend", INVENTORY)
def test_each_of_acls_operators_has_its_name_and_is_judged(backend):
    for name in INVENTORY[backend].replace("~", "Layer").split():
        exported = getattr(getattr(acl_ops, backend), PREFIXES[backend][0] + name)
        op = exported.definition.__name__
        assert exported.backend == backend
        assert op in SUITES[SPECS[op].suite]


def test_the_suite_all_has_every_operator_once():
    assert sorted(SUITES["all"]) == list(acl_ops.OPERATORS)
    assert sorted(op for suite in SUITES.keys() - {"all"} for op in SUITES[suite]) == sorted(SUITES["all"])


def test_the_modules_of_the_suite_conv_are_listed():
    modules = {type(spec).__module__.rpartition(".")[2] for spec in FAMILIES.values() if spec.suite == "conv"}
    assert modules == set(CONV_MODULES)


@pytest.mark.parametrize("op", SPECS)
def test_every_rule_can_be_broken_and_is_refused(op, cpu):
    """Invalid comes before unsupported, so the CPU answers for the operators that it lacks too."""
    spec, target = SPECS[op], LibraryTarget("cpu", cpu.identity["name"])
    for rule in spec.breaks:
        case = spec.simplest(op=op, broken=rule)
        assert spec.flaw(case), rule
        assert target.validate(case).code is acl_ops.ErrorCode.INVALID, rule


def test_an_operator_is_absent_from_a_back_end_that_lacks_it():
    assert "CLIndirectConvolutionLayer" in dir(acl_ops.cl)
    with pytest.raises(AttributeError, match="NEIndirectConvolutionLayer"):
        _ = acl_ops.cpu.NEIndirectConvolutionLayer
    assert not hasattr(acl_ops.cpu, "NEPooling")  # a base class


def test_a_users_operator_wins_in_either_order():
    ours, theirs = acl_ops.OPERATORS["Copy"], type("Copy", (), {})
    for first, second in ((ours, theirs), (theirs, ours)):
        registry = Registry()
        registry["Copy"] = first
        registry["Copy"] = second
        assert registry["Copy"] is theirs


def imported_families(tmp_path, *arguments):
    """Of every process that the command starts."""
    hook = "def hook(event, args): event == 'exec' and print(args[0].co_filename, file=log, flush=True)"
    lines = ["import sys", f"log = open({str(tmp_path / 'log')!r}, 'a')", hook, "sys.addaudithook(hook)"]
    (tmp_path / "sitecustomize.py").write_text("\n".join(lines))
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"}
    subprocess.run([sys.executable, *arguments], cwd=tmp_path, env=environment, check=True)
    return set(re.findall(r"(\w+)/operators/([a-z]\w+)\.py", (tmp_path / "log").read_text()))


def test_an_import_loads_only_the_family_that_it_names(tmp_path):
    assert imported_families(tmp_path, "-m", "farm", "--help") == set()
    assert imported_families(tmp_path, "-c", "import acl_ops") == {("acl_ops", "convolution")}
    loaded = imported_families(tmp_path, "-c", "from acl_ops.cl import CLScale")
    assert loaded == {("acl_ops", "convolution"), ("acl_ops", "scale")}


def test_a_run_of_convolutions_loads_no_other_suite(tmp_path):
    run = "-m farm run --suite conv --op GEMMConv2d --cases 5 --seed 1 --no-ray --device */cpu/*"
    loaded = imported_families(tmp_path, *run.split())
    assert {module for package, module in loaded if package == "property_tests"} == set(CONV_MODULES)
    others = {acl_ops.OPERATORS[op].__module__ for op in SPECS if op not in SUITES["conv"]}
    assert ("acl_ops", "gemm_convolution") in loaded
    assert others.isdisjoint(f"{package}.operators.{module}" for package, module in loaded)


def test_the_support_table_is_current():
    page = (ROOT / "docs/operators/README.md").read_text()
    stale = "run: farm ops --markdown > docs/operators/README.md"
    assert CliRunner().invoke(ops, ["--markdown"]).output == page, stale
    assert all((ROOT / "docs/operators" / link).exists() for link in re.findall(r"\]\((.+?)\)", page))


def test_every_operator_has_a_contest():
    pytest.importorskip("torch")
    from benchmarks.operators.__main__ import FAMILIES as CONTESTS

    modules = [importlib.import_module(f"benchmarks.operators.{name}") for name in CONTESTS]
    timed = {contest.op for module in modules for contest in module.contests(large=False)}
    assert set(SUITES["all"]) - timed <= {*SUITES["conv"], *SUITES["gemm"], *SUITES["rnn"]}
