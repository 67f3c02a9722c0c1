"""Whatever a case file holds, it is refused with a message, or judged within the memory that it declares."""

import json
import tracemalloc
from random import Random

import pytest

from property_tests.case import Case, CaseError
from property_tests.operators import FAMILIES, SPECS, features_of
from property_tests.schema import check_runnable
from property_tests.strategies import case_from
from property_tests.trial import Trial
from reports.store import CaseBatch

from .spoiling import spoilt

SMALL = 50_000  # elements
FAR = 2**30


def read(data):
    case = Case.from_dict(json.loads(json.dumps(data)))
    check_runnable(case)
    return case


@pytest.mark.parametrize("spec", FAMILIES.values(), ids=FAMILIES)
def test_a_drawn_case_reads_back(spec):
    random = Random(1)
    for _ in range(12):
        case = case_from(random.choice(list(spec.ops)), random.randbytes(69))
        again = read(case.to_dict())
        assert spec.flaw(again) == spec.flaw(case)
        assert again.tensors == case.tensors


@pytest.mark.parametrize("spec", FAMILIES.values(), ids=FAMILIES)
def test_a_spoilt_case_is_refused_or_judged_in_little_memory(spec):
    random, accepted = Random(2), 0
    for attempt in range(80):
        data = spec.simplest(op=random.choice(list(spec.ops))).to_dict()
        if spec.inputs and attempt % 4:
            data["tensors"] = {name: t for name, t in data["tensors"].items() if name in spec.inputs}
        data = (
            data | {"params": spoilt(data["params"], random)}
            if data["params"] and attempt % 3
            else spoilt(data, random)
        )
        try:
            case = read(data)
        except CaseError:
            continue
        accepted += 1
        CaseBatch.of([case]), features_of(case)
        if spec.flaw(case) or max(spec.scratch(case), spec.work(case) // 32) > SMALL:
            continue
        tracemalloc.start()
        try:
            Trial.of(case).expected(spec.default_precision(case))
            assert tracemalloc.get_traced_memory()[1] < 2000 * SMALL, data
        finally:
            tracemalloc.stop()
    assert 0 < accepted < 80


def case_of(op, params, **shapes):
    return {"op": op, "tensors": {name: {"shape": shape} for name, shape in shapes.items()}, "params": params}


IMAGE, ROW = [1, 1, 2, 2], [1, 1, 1, 50_000]


@pytest.mark.parametrize(
    "data",
    [
        case_of("ConvolutionLayer", {"pad": [0, 0, 50_000, 50_000]}, src=IMAGE, weights=ROW),
        case_of("DepthwiseConvolutionLayer", {"pad": [0, 0, 50_000, 50_000]}, src=IMAGE, weights=ROW),
        case_of(
            "DeconvolutionLayer", {"stride": [FAR, FAR], "pad": [FAR, 0, FAR, 0]}, src=IMAGE, weights=IMAGE
        ),
        case_of("PoolingLayer", {"pool_size": [1, 9999], "stride": [1, 1]}, src=ROW),
        case_of("NormalizationLayer", {"norm_size": 9999}, src=ROW),
        case_of("Scale", {"size": [50_000, 1]}, src=ROW),
        case_of("ROIAlignLayer", {"output_size": [1, 30_000]}, src=ROW, rois=[1, 5]),
        case_of("PadLayer", {"padding": [[0, 0]] * 99}, src=[1]),
        case_of("PadLayer", {"padding": [[FAR, FAR]]}, src=[1]),
        case_of("Tile", {"multiples": [FAR, FAR]}, src=[1]),
        case_of("Tile", {"multiples": [1] * 999}, src=[1]),
        case_of("Copy", {}, src=[0, 2**62]),
        case_of("Range", {"start": 0, "end": 1e6, "step": 1e-3}),
    ],
    ids=lambda data: data["op"],
)
def test_a_short_file_that_asks_for_much_is_refused(data):
    with pytest.raises(CaseError, match="past the limit"):
        read(data)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (case_of("Cpoy", {}, src=[1]), "did you mean 'Copy'"),
        (case_of("Copy", {}, scr=[1]), "did you mean 'src'"),
        (case_of("Copy", {"a": 1}, src=[1]), "params.a: no such key; there are none here"),
        (case_of("Tile", {"multiple": [2]}, src=[1]), "did you mean 'multiples'"),
        (case_of("Tile", {"x": [2]}, src=[1]), "expected one of: multiples"),
        (case_of("Cast", {"dtype": "F61"}, src=[1]), "params.dtype: 'f61' is not known; did you mean"),
        (case_of("ReductionOperation", {"operation": "summ"}, src=[1]), "should be 'sum', "),
        (case_of("ActivationLayer", {"activation": {"function": "rleu"}}, src=[1]), "did you mean 'relu'"),
        (case_of("ROIAlignLayer", {"spatial_scale": 1e-320}, src=IMAGE, rois=[1, 5]), "range of F32"),
        ({"op": "Copy", "tensors": {"src": {"shape": [1], "dtype": "S32", "offset": 3}}}, "S32 has none"),
    ],
)
def test_a_mistake_is_named(data, words):
    with pytest.raises(CaseError, match=words):
        read(data)


def test_every_word_among_the_parameters_is_checked():
    """A misspelt one would make an ill-formed case, which every device passes by refusing it."""
    for op, spec in SPECS.items():
        data = spec.simplest(op=op).to_dict()
        for name in (name for name, value in data["params"].items() if isinstance(value, str)):
            with pytest.raises(CaseError, match=f"params.{name}"):
                read(data | {"params": data["params"] | {name: "misspelt"}})


def test_the_giant_twin_of_a_case_gets_no_giant_list_of_scales():
    spec = SPECS["DepthwiseConvolutionLayer"]
    data = spec.simplest(dtype="QASYMM8", weights_type="per_channel", giant=48).to_dict()
    twin = spec.twin(read(data | {"params": data["params"] | {"depth_multiplier": 2**22}}))
    assert spec.filters(twin) >= 2**22 and len(twin.tensors["weights"].scale) == 1
