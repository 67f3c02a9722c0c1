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
    NO_PADDING,
    STORAGE,
    Case,
    CaseError,
    TensorSpec,
)
from property_tests.fills import FILLS
from property_tests.operators import SPECS
from property_tests.spec import Spec

MAX_WORK = 2**35  # multiply-adds
MAX_PARAMETER = 2**31 - 1
Count = Annotated[int, Field(ge=0)]


class Model(BaseModel):
    """The base of everything that users write: unknown keys are errors."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


class _Tensor(Model):
    shape: tuple[Count, ...] = Field(min_length=1, max_length=6)
    dtype: str = "F32"
    layout: str = "NCHW"
    padding: tuple[Count, Count, Count, Count] = NO_PADDING
    scale: Annotated[tuple[float, ...], BeforeValidator(_listed), Field(min_length=1)] = (1.0,)
    offset: int = 0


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
    by_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_case, n=1)
    hint = (
        f"did you mean {by_case[close[0]]!r}?" if close else f"expected one of: {', '.join(by_case.values())}"
    )
    return f"{word!r} is not known; {hint}"


def explain(error: ValidationError, known_keys: Iterable[str], prefix: str = "") -> str:
    """The first problem, as `field: cause`. A misspelt key comes before the missing key that it causes."""
    problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    place = prefix + ".".join(map(str, problem["loc"]))
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        key, keys = str(problem["loc"][-1]), list(known_keys)
        if key in keys:
            return f"{place}: this key belongs at another level"
        close = difflib.get_close_matches(key.lower(), keys, n=1)
        return f"{place}: no such key" + "".join(f"; did you mean {name!r}?" for name in close)
    found = "" if problem["type"] in ("missing", "value_error") else f", but is {problem['input']!r:.60}"
    return f"{place}: {problem['msg'].removeprefix('Value error, ')}{found}"


def parse_case(data: Mapping[str, Any]) -> Case:
    if not isinstance(data, Mapping):
        raise CaseError(f"a case is a JSON object, not {data!r:.40}")
    if isinstance(data.get("format"), int) and data["format"] > FORMAT:
        raise CaseError(f"format: {data['format']} is newer than this release reads ({FORMAT}); upgrade it")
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
    elements = sum(math.prod(tensor.padded_shape) for tensor in case.tensors.values())
    if elements > MAX_ELEMENTS:
        raise CaseError(f"tensors: {elements:,} elements are past the limit of {MAX_ELEMENTS:,}")
    if spec.work(case) > MAX_WORK:
        raise CaseError(f"tensors: {spec.work(case):,} multiply-adds are past the limit of {MAX_WORK:,}")
    if not spec.judges(dtype := spec.lead(case).dtype) and not spec.flaw(case):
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
    return {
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
        raise CaseError(explain(error, [*model.model_fields, "function", "a", "b"], "params.")) from None
    params = given.model_dump(mode="json", exclude_none=True)
    for name, value in params.items():
        if any(type(n) is int and abs(n) > MAX_PARAMETER for n in _listed(value)):
            raise CaseError(f"params.{name}: {value} is past the limit of {MAX_PARAMETER:,}")
    if "dtype" in params:
        params["dtype"] = one_of("params.dtype", params["dtype"], STORAGE)
    if activation := params.get("activation"):
        function = one_of("params.activation.function", activation["function"], FUNCTIONS)
        params["activation"] = {"function": function, **FUNCTIONS[function].coefficients[0], **activation}
        params["activation"]["function"] = function
    return params
