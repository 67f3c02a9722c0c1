"""The runs that a reproducer makes."""

from dataclasses import dataclass

from property_tests.reproducer import Expectation, Step

OUTPUTS = ("dst", "hidden_state")


@dataclass(frozen=True)
class Run(Step):
    repeats: bool = False  # it starts as the last run did, so it must give the same bits


def replay(expected: Expectation) -> list[Run]:
    """As the farm does, it runs the first step twice, from the same state."""
    runs = [Run(step.inputs, step.bounds) for step in expected.steps]
    if runs:
        state = {name: values for name, values in runs[0].inputs.items() if name in OUTPUTS}
        runs.insert(1, Run(state, {}, repeats=True))
    return runs
