"""Reads a case from outside data, and says which field is wrong and why."""

import difflib
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields, replace
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, create_model

from property_tests.activations import FUNCTIONS
from property_tests.case import (
    FORMAT,
    LAYOUTS,
    MAX_ELEMENTS,
    MAX_RANK,
    NO_PADDING,
    STORAGE,
    Case,
    CaseError,
    TensorSpec,
)
from property_tests.estimate import FORMATS
from property_tests.fills import FILLS
from property_tests.operators import SPECS
from property_tests.spec import Spec

MAX_WORK = 2**35  # multiply-adds
MAX_PARAMETER = 2**31 - 1
MAX_LIST = 32  # entries of a parameter
Count = Annotated[int, Field(ge=0, lt=2**64)]


class Model(BaseModel):
    """The base of everything that users write: unknown keys are errors."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


class _Tensor(Model):
    shape: tuple[Count, ...] = Field(min_length=1, max_length=MAX_RANK)
    dtype: str = "F32"
    layout: str = "NCHW"
    padding: tuple[Count, Count, Count, Count] = NO_PADDING
    scale: Annotated[tuple[float, ...], BeforeValidator(_listed), Field(min_length=1)] = (1.0,)
    offset: int = Field(default=0, ge=-MAX_PARAMETER, le=MAX_PARAMETER)


class _Data(Model):
    fill: str = "uniform"
    seed: Count = 0
    giant: int = Field(default=0, ge=0, le=48)


class _Case(Model):
    format: Literal[1] = 1
    op: str
    tensors: dict[str, _Tensor]
    params: dict[str, Any] = {}
    data: _Data = _Data()


def unknown(word: str, known: Iterable[str]) -> str:
    """A complaint about a name, with the nearest known one or else all of them."""
    return f"{word!r:.80} is not known; {_hint(word, known)}"


def _hint(word: str, known: Iterable[str]) -> str:
    by_case = {name.lower(): name for name in known}
    if close := difflib.get_close_matches(word.lower(), by_case):
        # Many names end alike, so the start counts for more.
        best = max(close, key=lambda name: name[:3] == word[:3].lower())
        return f"did you mean {by_case[best]!r}?"
    return f"expected one of: {', '.join(by_case.values())}" if by_case else "there are none here"


def explain(error: ValidationError, known_keys: Iterable[str], prefix: str = "") -> str:
    """The first problem, as `field: cause`. A misspelt key comes before the missing key that it causes."""
    problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    place = prefix + ".".join(map(str, problem["loc"]))
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        key, keys = str(problem["loc"][-1]), list(known_keys)
        if key in keys:
            return f"{place}: this key belongs at another level"
        # Without a prefix they are the keys of all levels, and no list to choose from.
        hint = _hint(key, keys)
        return f"{place}: no such key" + f"; {hint}" * bool(prefix or hint.endswith("?"))
    found = "" if problem["type"] in ("missing", "value_error") else f", but is {problem['input']!r:.60}"
    return f"{place}: {problem['msg'].removeprefix('Value error, ')}{found}".removeprefix(": ")


def refuse_newer(found: Any, known: int) -> None:
    """Before any other check, since a newer format may have keys that this release does not know."""
    if isinstance(found, int) and found > known:
        raise CaseError(f"format: {found} is newer than this release reads ({known}); upgrade it")


def parse_case(data: Mapping[str, Any]) -> Case:
    if not isinstance(data, Mapping):
        raise CaseError(f"a case is a JSON object, not {data!r:.40}")
    refuse_newer(data.get("format"), FORMAT)
    try:
        raw = _Case.model_validate(data)
    except ValidationError as error:
        raise CaseError(
            explain(error, [*_Case.model_fields, *_Tensor.model_fields, *_Data.model_fields])
        ) from None
    op = one_of("op", raw.op, SPECS)
    spec = SPECS[op]
    fill = one_of("data.fill", raw.data.fill, FILLS)
    case = Case(
        op, _tensors(spec, raw.tensors), _params(spec, raw.params), fill, raw.data.seed, raw.data.giant
    )
    if all(t.size for t in case.tensors.values()) and not any(spec.own_flaws(case)):
        missing = {name: t for name, t in spec.default_outputs(case).items() if name not in case.tensors}
        case = replace(case, tensors=case.tensors | missing)
    return case


def check_runnable(case: Case) -> None:
    """Refuse, before anything is allocated, a case that is too large or that the farm cannot judge."""
    spec = SPECS[case.op]
    elements = sum(math.prod(max(n, 1) for n in tensor.padded_shape) for tensor in case.tensors.values())
    if elements > MAX_ELEMENTS:
        raise CaseError(f"tensors: {elements:,} elements are past the limit of {MAX_ELEMENTS:,}")
    if spec.work(case) > MAX_WORK:
        raise CaseError(f"tensors: {spec.work(case):,} multiply-adds are past the limit of {MAX_WORK:,}")
    if spec.flaw(case):  # only validate() and configure() will see it
        return
    for name, tensor in spec.infer_outputs(case).items():
        if len(tensor.shape) > MAX_RANK:
            raise CaseError(f"tensors.{name}: {len(tensor.shape)} axes are past the limit of {MAX_RANK}")
    if (scratch := spec.scratch(case)) > MAX_ELEMENTS:
        raise CaseError(
            f"tensors: the reference needs {scratch:,} elements at once, past the limit of {MAX_ELEMENTS:,}"
        )
    if not spec.judges(dtype := spec.lead(case).dtype):
        raise CaseError(
            f"tensors: there is no reference for {case.op} in {dtype}; use {', '.join(spec.dtypes)}"
        )


def one_of(place: str, word: str, known: Collection[str]) -> str:
    if word in known:  # without listing them, which would import every operator
        return word
    for name in known:
        if name.lower() == word.strip().lower():
            return name
    raise CaseError(f"{place}: {unknown(word, known)}")


def _tensors(spec: Spec, raw: Mapping[str, _Tensor]) -> dict[str, TensorSpec]:
    names = [*spec.inputs, *spec.outputs]
    for name in raw.keys() - names:
        raise CaseError(f"tensors.{name}: {unknown(name, names)}")
    for name in spec.inputs:
        if name not in raw and name not in spec.optional:
            raise CaseError(f"tensors.{name}: this operator needs it")
    tensors = {
        name: TensorSpec(
            raw[name].shape,
            one_of(f"tensors.{name}.dtype", raw[name].dtype, STORAGE),
            one_of(f"tensors.{name}.layout", raw[name].layout, LAYOUTS),
            raw[name].padding,
            raw[name].scale,
            raw[name].offset,
        )
        for name in names
        if name in raw
    }
    for name, tensor in tensors.items():
        if tensor.offset and not tensor.is_quantized:
            raise CaseError(f"tensors.{name}.offset: {tensor.dtype} has none; only quantized types do")
    return tensors


@cache
def _params_model(params: type) -> type[Model]:
    definitions: dict[str, Any] = {field.name: (field.type, field.default) for field in fields(params)}
    return create_model("Params", __base__=Model, **definitions)


def _params(spec: Spec, raw: Mapping[str, Any]) -> dict[str, Any]:
    model = _params_model(spec.params)
    try:
        given = model.model_validate(
            {name: v.strip().lower() if isinstance(v, str) else v for name, v in raw.items()}
        )
    except ValidationError as error:
        nested = ("function", "a", "b") if "activation" in model.model_fields else ()
        raise CaseError(explain(error, [*model.model_fields, *nested], "params.")) from None
    params = given.model_dump(mode="json", exclude_none=True)
    for name, value in params.items():
        _check_limits(f"params.{name}", value)
    if "dtype" in params:
        params["dtype"] = one_of("params.dtype", params["dtype"], STORAGE)
    if activation := params.get("activation"):
        function = one_of("params.activation.function", activation["function"], FUNCTIONS)
        params["activation"] = {"function": function, **FUNCTIONS[function].coefficients[0], **activation}
        params["activation"]["function"] = function
    return params


def _check_limits(place: str, value: Any) -> None:
    """Libraries take parameters as 32-bit numbers."""
    if isinstance(value, list | dict):
        if len(value) > MAX_LIST:
            raise CaseError(f"{place}: {len(value):,} entries are past the limit of {MAX_LIST}")
        for entry in value.values() if isinstance(value, dict) else value:
            _check_limits(place, entry)
    elif isinstance(value, int) and not -MAX_PARAMETER - 1 <= value <= MAX_PARAMETER:
        raise CaseError(f"{place}: {value} is past the limit of {MAX_PARAMETER:,}")
    elif isinstance(value, float) and 0 < abs(value) < FORMATS["F32"].tiny:
        raise CaseError(f"{place}: {value} is below the normal range of F32")
