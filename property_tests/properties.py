"""The properties: Contract, Exact and Bounded, Memory, and Life cycle."""

import traceback
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from acl_ops.status import ErrorCode, Status
from property_tests.case import Case
from property_tests.evidence import describe
from property_tests.guards import Guarded
from property_tests.outcome import UNSTEADY, WRONG_VALUES, Fault, Kind, Outcome, Verdict
from property_tests.precision import Precision
from property_tests.target import StrayWriteError, Target
from property_tests.trial import Arrays, Expectations, Expected, Trial

REPEATS = 2  # of a wrong run, to tell a steady fault from one that comes and goes


class Violation(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


def _breach(symptom: str, detail: str) -> Violation:
    return Violation(Fault(Kind.CONTRACT, symptom, f"{symptom}: {detail}"))


def _raised(where: str, error: Exception) -> Violation:
    place = traceback.extract_tb(error.__traceback__)[-1]
    return _breach(
        f"{where} raises {type(error).__name__}", f"{error!s:.500} (in {place.name}, line {place.lineno})"
    )


def check(target: Target, trial: Trial, on_run: Callable[[str], None] = lambda method: None) -> Outcome:
    """Judge one case. `on_run` hears the method once `validate()` is over, so that a crash can be placed."""
    case, method = trial.case, ""
    try:
        status = _validate(target, case, trial.flaw)
        if case.giant:
            _validate_twin(target, trial.spec.twin(case), trial)
        if not status:
            on_run(method)
            _check_refusal(target, trial, status)
            return Outcome(Verdict.REJECTED if trial.flaw else Verdict.UNSUPPORTED, reason=status.reason)
        try:
            method = str(stated(case)) if callable(stated := getattr(target, "method", None)) else ""
            variants = (
                tuple(map(str, tuned(case))) if callable(tuned := getattr(target, "variants", None)) else ()
            )
            precision = precision_of(target, trial)
        except Exception as error:
            raise _raised("method(), variants() or precision()", error) from error
        on_run(method)
        return Outcome(Verdict.PASS, method, errors=_check_runs(target, trial, precision), variants=variants)
    except Violation as violation:
        return Outcome(Verdict.FAIL, method, violation.fault)


def precision_of(target: Target, trial: Trial) -> Precision:
    stated = getattr(target, "precision", None)
    return stated(trial.case) if callable(stated) else trial.spec.default_precision(trial.case)


def _copy(case: Case) -> Case:
    return replace(case, tensors=dict(case.tensors), params=case.to_dict()["params"])


def _validate(target: Target, case: Case, flaw: str | None) -> Status:
    given = _copy(case)
    try:
        status = target.validate(given)
    except Exception as error:
        raise _raised("validate()", error) from error
    if given != case:
        raise _breach("validate() changes its arguments", f"the case became {given!r:.500}")
    if not isinstance(status, Status):
        raise _breach("validate() returns no Status", f"it returned {status!r:.100}")
    if flaw and status:
        raise _breach("validate() accepts an ill-formed case", f"the rule on {flaw} is broken")
    if not flaw and status.code is ErrorCode.INVALID:
        raise _breach("validate() calls a well-formed case invalid", status.reason)
    return status


def _validate_twin(target: Target, twin: Case, trial: Trial) -> None:
    try:
        _validate(target, twin, trial.spec.flaw(twin))
    except Violation as violation:
        shapes = ", ".join(f"{name} {list(tensor.shape)}" for name, tensor in twin.tensors.items())
        raise Violation(
            replace(violation.fault, message=f"{violation.fault.message}; with {shapes}")
        ) from None


def _check_refusal(target: Target, trial: Trial, status: Status) -> None:
    column = getattr(target, "support_column", None)
    if column and not trial.flaw and trial.spec.promised(trial.case, column):
        raise _breach("validate() declines what the support table promises", status.reason)
    try:
        target.configure(_copy(trial.case), Rig(trial).tensors)
    except Exception:
        return
    if trial.flaw:
        raise _breach("configure() accepts what validate() refuses", status.reason)
    try:  # to run a declined case after all does no harm, so long as the result is right
        _check_runs(target, trial, trial.spec.default_precision(trial.case))
    except Violation as violation:
        detail = f"{status.reason}; the run then fails: {violation.fault.message}"
        raise _breach("configure() accepts what validate() refuses", detail) from None


class Rig:
    """The guarded tensors of a case, and an operator bound to them."""

    def __init__(self, trial: Trial, *, blank: bool = False) -> None:
        self._trial = trial
        self.guarded = {name: Guarded(spec, blank=blank) for name, spec in trial.case.tensors.items()}
        self.tensors = {name: guarded.view for name, guarded in self.guarded.items()}

    def configure(self, target: Target) -> "Rig":
        try:
            self._run = target.configure(_copy(self._trial.case), dict(self.tensors))
        except Exception as error:
            raise _raised("configure()", error) from error
        return self

    def load(self, inputs: Arrays) -> "Rig":
        for name in self.guarded.keys() & self._trial.spec.outputs:
            self.guarded[name].poison()
        for name, array in inputs.items():
            self.tensors[name][...] = array
        return self

    def run(self, inputs: Arrays) -> Arrays:
        self.load(inputs)
        for guarded in self.guarded.values():
            guarded.remember()
        try:
            self._run()
        except StrayWriteError as error:
            raise Violation(Fault(Kind.MEMORY, "stray write", str(error))) from error
        except Exception as error:
            raise _raised("run()", error) from error
        outputs = self._trial.spec.written(self._trial.case)
        for name, guarded in self.guarded.items():
            if damage := guarded.damage(writable=name in outputs):
                where, count = damage
                symptom = "input overwritten" if where == "inside" else "stray write"
                raise Violation(Fault(Kind.MEMORY, symptom, f"{symptom}: {count} element(s) {where} {name}"))
        return {name: self.tensors[name].copy() for name in outputs}

    def wrong(self, name: str, actual: np.ndarray, expected: Expected) -> np.ndarray:
        """Even an output that may hold anything must be written."""
        wrong = expected.outside(actual)
        return wrong | self.guarded[name].poisoned(actual) if actual.dtype.kind == "f" else wrong

    def first_wrong(self, outputs: Arrays, expected: dict[str, Expected]) -> str | None:
        return next((name for name in outputs if self.wrong(name, outputs[name], expected[name]).any()), None)


def _check_runs(target: Target, trial: Trial, precision: Precision) -> tuple[float, float] | None:
    expected, inputs = trial.expected(precision), trial.steps[0]
    rig = Rig(trial).configure(target)
    results = [first := rig.run(inputs)]
    if rig.first_wrong(first, expected[0]):
        raise Violation(_diagnose(target, trial, inputs, first, expected[0]))
    state = [name for name in first if name in inputs]
    _same(trial, first, rig.run({name: inputs[name] for name in state}), expected[0])
    for changed, bounds in zip(trial.steps[1:], expected[1:], strict=True):
        inputs = inputs | {name: results[-1][name] for name in state} | changed
        results.append(rig.run(changed))
        if rig.first_wrong(results[-1], bounds):
            raise Violation(_diagnose_later(target, trial, inputs, results, expected))
    return expected[0]["dst"].errors(first["dst"])


def _diagnose_later(
    target: Target, trial: Trial, inputs: Arrays, results: list[Arrays], expected: Expectations
) -> Fault:
    """The last of `results` is wrong. It started from `inputs`, the state included."""
    later, bounds = results[-1], expected[len(results) - 1]
    rig = Rig(trial).configure(target)
    if rig.first_wrong(afresh := rig.run(inputs), bounds):
        return _diagnose(target, trial, inputs, afresh, bounds)
    for _ in range(REPEATS):
        again = Rig(trial).configure(target)
        for step, outputs in enumerate(results):
            _same(trial, outputs, again.run(trial.steps[step]), expected[step])
    name = rig.first_wrong(later, bounds) or "dst"
    wrong = rig.wrong(name, later[name], bounds[name])
    what = "a later run, with new inputs, is wrong where a first run is right"
    return _fault(Kind.WRONG_RESULT, "stale results", what, trial, name, wrong, later, bounds)


def _same(trial: Trial, one: Arrays, other: Arrays, expected: dict[str, Expected]) -> None:
    for name in one:
        if one[name].tobytes() != other[name].tobytes():
            bits = f"u{one[name].itemsize}"
            differ = one[name].view(bits) != other[name].view(bits)
            worse = one if expected[name].outside(one[name]).any() else other
            what = "two runs on the same inputs differ"
            raise Violation(
                _fault(Kind.NONDETERMINISTIC, UNSTEADY, what, trial, name, differ, worse, expected)
            )


def _diagnose(
    target: Target, trial: Trial, inputs: Arrays, outputs: Arrays, expected: dict[str, Expected]
) -> Fault:
    """Tell the causes of a wrong first run apart, by changing what should not matter."""
    for _ in range(REPEATS):
        rig = Rig(trial).configure(target)
        _same(trial, outputs, rig.run(inputs), expected)
    name = rig.first_wrong(outputs, expected) or "dst"
    wrong = rig.wrong(name, outputs[name], expected[name])
    kind, symptom = Kind.MEMORY, WRONG_VALUES
    blank = Rig(trial, blank=True).configure(target).run(inputs)[name]
    is_swayed = blank.tobytes() != outputs[name].tobytes()
    if is_swayed and rig.guarded[name].poisoned(outputs[name])[wrong].any():  # a byte may match by chance
        what = "outputs are left unwritten, or are read before they are written"
    elif not rig.first_wrong(Rig(trial).load(inputs).configure(target).run(inputs), expected):
        kind, symptom = Kind.CONTRACT, "configure() reads the inputs"
        what = "inputs that are filled after configure() are ignored"
    elif is_swayed:
        what = "the result depends on memory outside the inputs"
    else:
        kind, what = Kind.WRONG_RESULT, "wrong result"
    return _fault(kind, symptom, what, trial, name, wrong, outputs, expected)


def _fault(
    kind: Kind,
    symptom: str,
    what: str,
    trial: Trial,
    name: str,
    wrong: np.ndarray,
    outputs: Arrays,
    expected: dict[str, Expected],
) -> Fault:
    evidence = describe(name, trial.spec.axes(trial.case), wrong, outputs[name], expected[name])
    sample = evidence["samples"][0]
    message = (
        f"{what}: {evidence['wrong']} of {wrong.size} in {name}; "
        f"{name}{sample['index']} is {sample['actual']}, expected {sample['expected']}"
    )
    return Fault(kind, symptom, message, evidence)
