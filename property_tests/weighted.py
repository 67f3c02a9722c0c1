"""What operators share that sum products of `src` and `weights`, in floats or in 8 bits."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np

from property_tests import quantization
from property_tests.activations import activate
from property_tests.case import Case, TensorSpec
from property_tests.estimate import Estimate, Product
from property_tests.fills import Role, moments
from property_tests.knobs import Knob, Settings
from property_tests.precision import Precision
from property_tests.quantization import ASYMMETRIC, CLAMPS, PER_CHANNEL, f32, styled
from property_tests.spec import Spec

MOST_SCALES = 2**20  # a giant twin with more filters gives them all one scale
USUAL_STEPS = 48  # that a result lies from the offset of dst
# Of the scales of per-channel weights. In a trained network, some filters are nearly dead and some huge.
EVEN_FILTERS = (1, 0.5, 0.75, 1.25, 0.3, 2, 0.9)
UNEVEN_FILTERS = (1, 0.5, 300, 0.75, 1e-4, 1.25, 20, 0.3, 2, 0.03, 0.9)
WEIGHTED_DTYPES = {"F32": 0.48, "F16": 0.26, "QASYMM8": 0.13, "QASYMM8_SIGNED": 0.13}
WEIGHTS_KNOB = {"weights_type": Knob({"same": 6, "per_channel": 3, "other_sign": 1})}


class Weighted(Spec, abstract=True):
    """Put `WEIGHTS_KNOB` among the knobs, and assemble all tensors in the type of `src`.

    The inputs may have other names, in the same order.
    """

    inputs: ClassVar = {"src": Role.DATA, "weights": Role.WEIGHTS, "biases": Role.BIAS}
    optional: ClassVar[tuple[str, ...]] = ("biases",)
    dtypes: ClassVar = WEIGHTED_DTYPES

    @property
    def _weights(self) -> str:
        return list(self.inputs)[1]

    @property
    def _scaled(self) -> list[str]:
        return [*list(self.inputs)[:2], "dst"]

    def filters(self, case: Case) -> int:
        raise NotImplementedError

    def types(self, case: Case, name: str) -> tuple[str, ...]:
        dtype, is_bias = self.lead(case).dtype, self.inputs.get(name) is Role.BIAS
        if dtype in ASYMMETRIC and name == self._weights:
            return (dtype, *ASYMMETRIC, PER_CHANNEL)
        if dtype in ASYMMETRIC and is_bias:
            return ("S32",)
        return ("F32",) if dtype == "BF16" and (is_bias or name == "dst") else (dtype,)

    def retyped(self, case: Case, settings: Settings) -> Case:
        case, dtype = super().retyped(case, settings), self.lead(case).dtype
        if dtype not in ASYMMETRIC or settings["weights_type"] == "same":
            return case
        other = ASYMMETRIC[dtype == ASYMMETRIC[0]]
        return case.with_tensor(
            self._weights, dtype=PER_CHANNEL if settings["weights_type"] == "per_channel" else other
        )

    def quantize(self, case: Case, style: int) -> Case:
        """The scale of `src` is such that results spread over the range of `dst`."""
        src, weights, dst = (styled(case.tensors[name], style, n) for n, name in enumerate(self._scaled))
        (src_mean, src_square), (mean, square) = moments(src, case.fill), moments(weights, case.fill)
        usual_sum = math.sqrt(
            self.terms(case) * src_square * square + (self.terms(case) * src_mean * mean) ** 2
        )
        scale = USUAL_STEPS * dst.scale[0] / (weights.scale[0] * max(usual_sum, 1))
        src = replace(src, scale=(f32(scale if style else 2 ** round(math.log2(scale))),))
        if weights.dtype == PER_CHANNEL and self.filters(case) <= MOST_SCALES:
            factors = UNEVEN_FILTERS if style % 2 else EVEN_FILTERS
            scales = [f32(weights.scale[0] * factor) for factor in factors]
            weights = replace(
                weights, scale=tuple(scales[n % len(scales)] for n in range(self.filters(case)))
            )
        return replace(case, tensors=case.tensors | dict(zip(self._scaled, (src, weights, dst), strict=True)))

    def settings_of(self, case: Case) -> Settings:
        dtype, weights = self.lead(case).dtype, case.tensors[self._weights].dtype
        kind = "per_channel" if weights == PER_CHANNEL else "other_sign" if weights != dtype else "same"
        return super().settings_of(case) | {"weights_type": kind if dtype in ASYMMETRIC else "same"}

    def flaws(self, case: Case) -> Iterator[str]:
        yield from super().flaws(case)
        if len(case.tensors[self._weights].scale) not in (1, self.filters(case)):
            yield "quantization"

    def weighted_sums(
        self,
        case: Case,
        precision: Precision,
        product: Product,
        src: Estimate,
        weights: Estimate,
        biases: Estimate | None,
        method_error: Callable[[np.ndarray, np.ndarray], np.ndarray | float] = lambda src, weights: 0.0,
    ) -> Estimate:
        """`dst` with its activation, from the stored operands. `product` puts the filters last."""
        specs: list[TensorSpec] = [case.tensors[name] for name in self._scaled]
        arithmetic, activation = self.arithmetic(case, precision), case.params.get("activation")
        if not specs[0].is_quantized:
            src, weights = quantization.real(specs[0], src), quantization.real(specs[1], weights)
            extra = method_error(src.value, weights.value)
            return activate(
                arithmetic,
                arithmetic.contract(product, src, weights, self.terms(case), biases, extra),
                activation,
            )
        sums = product((src.value - specs[0].offset)[None], (weights.value - specs[1].offset)[None])[0]
        sums = (sums + (biases.value if biases else 0)).astype(np.int64).astype(np.int32)  # they wrap around
        if specs[2].dtype == "S32":
            return Estimate.exactly(sums)
        low, high = quantization.clamp_limits(specs[2], activation)
        result = _requantized(sums, specs[0], specs[1], specs[2], precision)
        result = replace(
            result.moved(lambda x: np.minimum(np.maximum(x, low), high)), variance=result.variance
        )
        if activation is None or activation["function"] in CLAMPS:
            return result
        return quantization.quantized(
            specs[2], activate(arithmetic, quantization.real(specs[2], result), activation)
        )


def _requantized(
    sums: np.ndarray, src: TensorSpec, weights: TensorSpec, dst: TensorSpec, precision: Precision
) -> Estimate:
    units = np.float32(src.scale[0]) * np.array(weights.scale, np.float32)
    if precision.float_requantization:
        return quantization.quantized(dst, Estimate.exactly(sums * units.astype(np.float64)))
    multiplier, shift = quantization.multiplier_and_shift(units / np.float32(dst.scale[0]))
    return Estimate.exactly(quantization.rescaled(sums, multiplier, shift) + dst.offset)
