"""hypothesis strategies for cases: well-formed by construction, and a quarter with one rule broken.

A case is one draw, a byte for each knob. With a draw for each knob, hypothesis spends most examples on
near-copies of the one before, and mixes in constants from whichever modules the process has loaded, so
that one seed would give different cases on different workers.
"""

from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate

import hypothesis
from hypothesis import HealthCheck, Phase, strategies

from property_tests.case import Case
from property_tests.knobs import LONG_SIZES, PAST_16_BITS, VERY_LONG_SIZES, Knob, Settings
from property_tests.operators import SPECS
from property_tests.spec import Spec

CHOICE_BYTES = 71
WORK_BUDGET = {"usual": 400_000, "long": 800_000, "layer": 2_000_000, "bulk": 8_000_000}
SCALE = Knob({"usual": 86, "long": 12, "bulk": 2})
LONG_SIZE = Knob(dict.fromkeys(LONG_SIZES, 4) | dict.fromkeys(VERY_LONG_SIZES, 4) | {PAST_16_BITS: 4})

QUIET = hypothesis.settings(
    database=None,
    deadline=None,
    derandomize=False,  # hypothesis sets it under CI, where every night would then test the same cases
    suppress_health_check=list(HealthCheck),
    verbosity=hypothesis.Verbosity.quiet,
)


def cases(ops: Sequence[str]) -> strategies.SearchStrategy[Case]:
    ends = list(accumulate(SPECS[op].ops[op] for op in ops))

    def case(drawn: bytes) -> Case:
        return case_from(ops[bisect(ends, int.from_bytes(drawn[:2]) / 2**16 * ends[-1])], drawn[2:])

    choices = strategies.binary(min_size=CHOICE_BYTES, max_size=CHOICE_BYTES)
    return choices.map(case)


def case_from(op: str, choices: bytes) -> Case:
    spec = SPECS[op]
    knobs = {"scale": SCALE, "long_size": LONG_SIZE, **spec.hints, **spec.knobs}
    settings = {name: knob.pick(choices[5 + i]) for i, (name, knob) in enumerate(knobs.items())}
    settings |= {"op": op, "seed": int.from_bytes(choices[:4]) >> 1}
    long_axis = spec.sizes[choices[4] % len(spec.sizes)] if settings["scale"] == "long" else None
    if long_axis:
        settings[long_axis] = settings["long_size"]
    elif settings["scale"] == "bulk":
        settings |= {name: 4 * settings[name] + 13 for name in spec.sizes if name != "batch"}
    settings = spec.aim(_keep_outputs_alive(settings))
    return spec.build(_within_budget(spec, settings, long_axis))


def _keep_outputs_alive(settings: Settings) -> Settings:
    """An output that is clamped, saturated or undefined hides what went into it."""
    activation, fill = settings.get("activation"), settings["fill"]
    if activation == "sqrt" and settings["seed"] % 4:
        return settings | {"fill": "positive"}
    if activation in ("bounded_relu", "lu_bounded_relu") and fill in ("exact", "saturating", "positive"):
        return settings | {"coefficients": 2}
    if activation in ("tanh", "logistic") and fill in ("exact", "positive", "cancel"):
        return settings | {"fill": ("uniform", "small")[settings["seed"] % 5 < 2]}
    return settings


def _within_budget(spec: Spec, settings: Settings, long_axis: str | None) -> Settings:
    """Halve the largest sizes, and then whatever else multiplies the work, sparing the long axis."""
    budget = WORK_BUDGET[settings["scale"]]
    others = [name for name in spec.sizes if name != long_axis]
    factors = [name for name in spec.own_knobs if name.startswith(("kernel", "groups", "pad_"))]
    while spec.work(spec.build(settings | {"broken": "none", "padded": "none"})) > budget:
        name = max(others, key=settings.__getitem__)
        if settings[name] <= 2:
            name = max(others + factors, key=settings.__getitem__)
        if settings[name] == 1:
            break
        settings[name] //= 2
    return settings


def draw(ops: Sequence[str], seed: int, count: int) -> list[Case]:
    """`count` different cases, the same for the same arguments."""
    drawn: list[Case] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(QUIET, max_examples=count + 1, phases=[Phase.generate])
    @hypothesis.given(cases(ops))
    def collect(case: Case) -> None:
        drawn.append(case)

    collect()
    return drawn[1:]  # hypothesis always starts with the simplest case
