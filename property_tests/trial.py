"""A case with its inputs and expected outputs: worked out once, and sent to every device."""

from dataclasses import dataclass, field

import numpy as np

from property_tests.case import Case
from property_tests.estimate import FORMATS, Estimate
from property_tests.fills import INTEGER_FILLS, Role, fill
from property_tests.operators import SPECS
from property_tests.precision import OPENCL, Precision
from property_tests.spec import Spec

Arrays = dict[str, np.ndarray]
MIN_MEASURED = 8  # outputs, below which a case's error statistics are noise


@dataclass(frozen=True)
class Expected:
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    per_sigma: np.ndarray | None  # 1 / the usual error, or 0 where that says nothing; None if not measured

    def outside(self, actual: np.ndarray) -> np.ndarray:
        actual = actual.astype(self.low.dtype, copy=False)
        wrong = ~((actual >= self.low) & (actual <= self.high))
        return wrong & ~np.isnan(self.low) if wrong.any() else wrong

    def errors(self, actual: np.ndarray) -> tuple[float, float] | None:
        """In units of the usual error: the root mean square, and the mean away from zero."""
        if self.per_sigma is None:
            return None
        measured = self.per_sigma != 0
        scaled = (actual[measured] - self.value[measured]) * self.per_sigma[measured]
        return float(np.sqrt(scaled @ scaled / scaled.size)), float(scaled.mean())


Expectations = list[dict[str, Expected]]  # for each step, by output


@dataclass(frozen=True)
class Trial:
    case: Case
    flaw: str | None
    steps: list[Arrays]  # the inputs of the first run, then those that change for each later one
    _expected: dict[Precision, Expectations] = field(default_factory=dict)

    @staticmethod
    def of(case: Case) -> "Trial":
        spec = SPECS[case.op]
        if flaw := spec.flaw(case):
            return Trial(case, flaw, [])
        roles = {name: spec.role(case, name) for name in spec.inputs if name in case.tensors}

        def filled(name: str, step: int) -> np.ndarray:
            return spec.data(case, name, fill(case, name, roles[name], spec.terms(case), step))

        changing = [name for name, role in roles.items() if role in (Role.DATA, Role.FACTOR)]
        steps = [{name: filled(name, n) for name in (changing if n else roles)} for n in range(spec.steps)]
        return Trial(case, None, steps)

    @property
    def spec(self) -> Spec:
        return SPECS[self.case.op]

    def worked_out(self) -> "Trial":
        """With the references for the usual promises of precision, so that devices need not compute them."""
        if not self.flaw:
            for precision in (self.spec.default_precision(self.case), Precision(OPENCL)):
                self.expected(precision)
        return self

    def expected(self, precision: Precision) -> Expectations:
        precision = self.spec.relevant(self.case, precision)
        if precision not in self._expected:
            with np.errstate(all="ignore"):
                self._expected[precision] = self._work_out(precision)
        return self._expected[precision]

    def _work_out(self, precision: Precision) -> Expectations:
        case, spec = self.case, self.spec
        measured = aspect_of(case) is not None and not (precision.winograd or precision.fft)
        current: dict[str, Estimate] = {}
        expectations = []
        for step in self.steps:
            current |= {name: Estimate.exactly(array) for name, array in step.items()}
            outputs = spec.reference(case, current, precision)
            outputs = {
                name: estimate.reshaped(case.tensors[name].shape) for name, estimate in outputs.items()
            }
            current |= {name: estimate for name, estimate in outputs.items() if name in spec.inputs}
            expectations.append(
                {name: _pack(e, case.tensors[name].dtype, measured) for name, e in outputs.items()}
            )
            measured = False
        return expectations


def _pack(estimate: Estimate, dtype: str, measured: bool) -> Expected:
    kind = np.float64 if dtype in ("S32", "U32") else np.float32
    low, high = estimate.low.astype(kind, order="C"), estimate.high.astype(kind, order="C")
    low[np.isnan(high)] = np.nan
    per_sigma = None
    if measured:
        telling = (estimate.variance > 0) & np.isfinite(estimate.variance + low + high)
        if np.count_nonzero(telling) >= MIN_MEASURED:
            per_sigma = np.where(telling, np.copysign(estimate.variance**-0.5, estimate.value), 0)
    if per_sigma is not None:
        return Expected(estimate.value, low, high, per_sigma)
    if np.array_equal(low, high):  # it travels to every device, so it is kept small
        return Expected(low, low, low, None)
    return Expected(estimate.value.astype(kind), low, high, None)


def aspect_of(case: Case) -> str | None:
    """The part of a device's arithmetic that decides this case's errors, if drift can be measured on it."""
    if "dst" not in case.tensors or case.tensors["dst"].dtype not in FORMATS:
        return None
    builtin = SPECS[case.op].builtin(case)
    if case.fill == "tiny":
        return "denormals" if builtin == "none" else None
    if case.fill == "cancel":  # its errors depend on the order of the sum, by design
        return None
    if builtin != "none":
        return builtin
    return None if case.fill in INTEGER_FILLS else "sums"
