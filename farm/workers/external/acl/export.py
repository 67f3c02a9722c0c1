"""A case as a C++ program. It spells out its own calls, so that it confirms a fault without the adapter."""

import json
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2
import numpy as np

from farm.workers.external.acl.arguments import ELEMENTS, dimensions, function_of, parameters, quantization
from farm.workers.external.steps import OUTPUTS, replay
from property_tests.case import Case, TensorSpec
from property_tests.reproducer import Expectation

KERNELS = {"NE": "cpu::kernels::CpuWeightsReshapeKernel", "CL": "opencl::kernels::ClWeightsReshapeKernel"}


def write_program(case: Case, prefix: str, facts: Mapping[str, str], expected: Expectation) -> str:
    function = function_of(case, prefix)
    names, others = function.tensors, function.arguments
    kernel = case.op == "WeightsReshape"

    def arguments(pattern: str) -> str:
        tensors = [pattern.format(name) if name in case.tensors else "nullptr" for name in names.split()]
        return ", ".join([*tensors, others] if others else tensors)

    def operands(stem: str) -> str:
        context = "CLKernelLibrary::get().get_compile_context(), " if kernel and prefix == "CL" else ""
        return context + arguments(stem + "{}.info()" if kernel else "&" + stem + "{}")

    templates = jinja2.Environment(
        trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    templates.filters |= {"array": _array, "string_literal": json.dumps, "comment": _comment}
    return templates.from_string(Path(__file__).with_name("repro.cpp.j2").read_text()).render(
        function=KERNELS[prefix] if kernel else prefix + case.op,
        cl=prefix == "CL",
        kernel=kernel,
        facts=facts,
        expected=expected,
        tensors={name: _tensor(spec) for name, spec in case.tensors.items()},
        declarations=_declarations(parameters(case, prefix), others),
        infos=arguments("&{}_info"),
        operands=operands,
        steps=replay(expected),
        outputs=OUTPUTS,
        padded=any(any(spec.padding) for spec in case.tensors.values()),
    )


def _tensor(spec: TensorSpec) -> dict[str, str]:
    shape = ", ".join(f"{size}UL" for size in dimensions(spec))
    dtype = "BFLOAT16" if spec.dtype == "BF16" else spec.dtype
    scales, offsets = (", ".join(map(repr, numbers)) for numbers in quantization(spec))
    steps = f"{{std::vector<float>{{{scales}}}, std::vector<int32_t>{{{offsets}}}}}" if scales else "{}"
    bare = f"TensorShape({shape}), DataType::{dtype}, DataLayout::{spec.layout}, {steps}"
    padding = f", /* top, right, bottom, left */ PaddingSize{spec.padding}" if any(spec.padding) else ""
    return {"bare": bare, "description": bare + padding, "type": ELEMENTS[spec.dtype]}


def _declarations(params: Mapping[str, Sequence[object]], used: str) -> list[str]:
    """C++ variables for the arguments in `used`."""
    text = {name: ", ".join(map(str, values)) for name, values in params.items()}
    activation = (
        f"ActivationLayerInfo::ActivationFunction::{text['activation']}" if "activation" in text else ""
    )
    layer = (
        f"FullyConnectedLayerInfo layer_info; layer_info.activation_info = ActivationLayerInfo({activation});"
    )
    lines = {
        "window": "const PadStrideInfo window(/* stride x, y */ {stride}, "
        "/* left, right, top, bottom */ {pad}, DimensionRoundingType::{rounding});",
        "dilation": "const Size2D dilation({dilation});",
        "activation": f"auto activation = ActivationLayerInfo({activation});",
        "fast_math": "const bool fast_math = {fast_math};",
        "groups": "const unsigned groups = {groups};",
        "depth_multiplier": "const unsigned depth_multiplier = {depth_multiplier};",
        "layer_info": layer,
        "gemm_info": "const float alpha = {alpha}, beta = {beta};\n"
        "    b_info.set_are_values_constant({constant_b});\n    const GEMMInfo gemm_info("
        "false, false, {constant_b}, 0, false, false, {{}}, false, false, "
        "/* broadcast_bias */ {broadcast_bias});",
    }
    return [line.format_map(text) for name, line in lines.items() if name in used]


def _array(values: np.ndarray) -> str:
    text = (
        ", ".join(map(repr, values.ravel().astype(float).tolist()))
        .replace("nan", "NAN")
        .replace("inf", "INFINITY")
    )
    return "{" + textwrap.fill(text, 100, subsequent_indent=" " * 8, break_on_hyphens=False) + "}"


def _comment(text: str) -> str:
    return "\n// ".join(textwrap.wrap(text.replace("\\", "/"), 100))
