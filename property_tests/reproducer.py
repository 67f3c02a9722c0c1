"""What a target's `export` needs in order to write a reproducer that stands alone."""

from dataclasses import dataclass

import numpy as np

from property_tests.properties import Rig, precision_of
from property_tests.target import Target
from property_tests.trial import Trial


@dataclass(frozen=True)
class Step:
    inputs: dict[str, np.ndarray]  # written into the tensors before this run
    bounds: dict[str, tuple[np.ndarray, np.ndarray]]  # low and high of each output; NaN admits anything


@dataclass(frozen=True)
class Expectation:
    flaw: str | None  # the broken rule, if the case must be refused
    symptom: str
    steps: list[Step]


def export(target: Target, trial: Trial, symptom: str) -> dict[str, bytes]:
    """The files of the reproducer, by name."""
    if not hasattr(target, "export"):
        raise NotImplementedError("this target cannot export reproducers")
    if trial.case.giant and symptom.startswith(
        "validate()"
    ):  # shrinking kept the twin, so the fault needs it
        twin = trial.spec.twin(trial.case)
        return target.export(twin, {}, Expectation(trial.spec.flaw(twin), symptom, []))
    rig, steps = Rig(trial), []
    if not trial.flaw:
        rig.load(trial.steps[0])
        for inputs, outputs in zip(trial.steps, trial.expected(precision_of(target, trial)), strict=True):
            steps.append(Step(inputs, {name: (output.low, output.high) for name, output in outputs.items()}))
    return target.export(trial.case, rig.tensors, Expectation(trial.flaw, symptom, steps))
