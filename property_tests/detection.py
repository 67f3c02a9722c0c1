"""What the families of the suite `detection` share: parameter rules, and inputs that are coordinates."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from property_tests.case import STORAGE, Case, TensorSpec, limits_of
from property_tests.declared import Declared
from property_tests.estimate import Estimate
from property_tests.knobs import Knob, Settings
from property_tests.quantization import f32
from property_tests.spec import Break

GPU_ROUNDS = 30_000  # of loops, for one output
LAYOUT = Knob({"NCHW": 1, "NHWC": 1})
COORDINATE_SCALE = 0.125  # of 16-bit coordinates, as in ACL


class Rule(NamedTuple):
    holds: Callable[[Any], bool]
    wrong: tuple[Any, ...]


def all_positive(numbers: Iterable[float]) -> bool:
    return all(number > 0 for number in numbers)


POSITIVE = Rule(lambda value: value > 0, (0, -1))
POSITIVE_PAIR = Rule(all_positive, ([0, 2], [3, 0], [-1, 1]))
NOT_NEGATIVE = Rule(lambda value: value >= 0, (-1,))


def choice(*values: Any) -> Knob:
    return Knob(dict.fromkeys(values, 1))


class Detection(Declared, abstract=True):
    suite = "detection"
    rules: ClassVar[Mapping[str, Rule]] = {}  # by parameter

    def measure(self, case: Case) -> Settings:
        found = super().measure(case)
        found |= self.recovered(found)
        return found | self.lengths(found)

    def recovered(self, found: Settings) -> Settings:
        """The knobs that are neither an axis of an input nor a parameter."""
        return {}

    def own_flaws(self, case: Case) -> Iterator[str]:
        yield from super().own_flaws(case)
        if not all(rule.holds(case.params[name]) for name, rule in self.rules.items()):
            yield "parameters"

    @cached_property
    def breaks(self) -> dict[str, Break]:
        ways = [{name: value} for name, rule in self.rules.items() for value in rule.wrong]
        own: dict[str, Break] = {"parameters": lambda case: case.with_params(**ways[case.seed % len(ways)])}
        return super().breaks | (own if ways else {})

    def quantize(self, case: Case, style: int) -> Case:
        case = super().quantize(case, style)
        for name, tensor in case.tensors.items():
            if tensor.dtype in ("QASYMM16", "QSYMM16"):
                case = case.with_tensor(name, scale=(COORDINATE_SCALE,), offset=0)
        return case

    def gpu_rounds(self, sizes: Settings) -> int:
        return 1

    def promised(self, case: Case, backend: str) -> bool:
        fits = backend == "cpu" or self.gpu_rounds(self.measure(case)) <= GPU_ROUNDS
        return fits and super().promised(case, backend)


def chance(case: Case, filled: np.ndarray, *shape: int) -> np.ndarray:
    """Multiples of 2^-16 in [0, 1), which change with the fill's values however few those are."""
    stream = hashlib.shake_128(str(case.seed).encode() + filled.tobytes())
    return np.frombuffer(stream.digest(2 * int(np.prod(shape))), "<u2").reshape(shape) * 2.0**-16


def batch_indices(case: Case, chances: np.ndarray, batches: int) -> np.ndarray:
    """For a quarter of the seeds, a few name no image."""
    indices = np.floor(chances * 64 % 1 * batches)
    return np.where((chances < 0.125) & (case.seed % 4 == 3), batches + indices * 999, indices)


def encoded(tensor: TensorSpec, reals: np.ndarray) -> np.ndarray:
    """The nearest that the tensor can hold."""
    if STORAGE[tensor.dtype].kind == "f":
        reals = np.clip(reals, -(largest := np.finfo(STORAGE[tensor.dtype]).max), largest)
    else:
        reals = np.clip(np.rint(reals / f32(tensor.scale[0])) + tensor.offset, *limits_of(tensor.dtype))
    return reals.astype(STORAGE[tensor.dtype]).reshape(tensor.shape)


def constant(number: Any) -> Estimate:
    """A parameter, which a device may hold in F32."""
    value = np.array(number, np.float64, ndmin=1)
    held = value.astype(np.float32)
    return Estimate(value, np.minimum(value, held), np.maximum(value, held), np.zeros(value.shape))


def part(x: Estimate, index: Any) -> Estimate:
    return x.moved(lambda array: array[index])


def mapped(rising: Callable[[np.ndarray], np.ndarray], x: Estimate) -> Estimate:
    return Estimate(rising(x.value), rising(x.low), rising(x.high), x.variance)


def unmodelled(x: Estimate) -> Estimate:
    """Its errors come from rounded coordinates, so they say nothing about how a device sums."""
    return replace(x, variance=np.full(x.value.shape, np.nan))


def unjudged(x: Estimate, where: np.ndarray) -> Estimate:
    return replace(x, low=np.where(where, np.nan, x.low), high=np.where(where, np.nan, x.high))
