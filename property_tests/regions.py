"""The region where a fault shows: conditions on a case's features, learnt from cases that fail and pass."""

import json
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from property_tests.knobs import Settings

_COMPARE: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
}
_TEXT = re.compile(r"\s*(\w+)\s*(?:%\s*([1-9]\d*)\s*)?(!=|=|>|<)\s*(\S.*?)\s*")
# Vector and tile widths, with how much each counts against a condition.
_MODULI = (
    dict.fromkeys((2, 4, 8, 16), 0.97)
    | dict.fromkeys((3, 6, 32, 64), 0.92)
    | dict.fromkeys((5, 7, 12, 14), 0.85)
)
MIN_GAIN = 4.5  # in nats; a condition that explains less may fit by chance
MAX_CONDITIONS = 6


@dataclass(frozen=True)
class Condition:
    feature: str
    relation: str
    value: Any
    modulus: int = 0

    def holds(self, actual: Any) -> Any:
        """For one value of the feature, or for an array of them."""
        return _COMPARE[self.relation](actual % self.modulus if self.modulus else actual, self.value)

    def __str__(self) -> str:
        value = json.dumps(self.value) if isinstance(self.value, bool) else self.value
        return f"{self.feature}{f' % {self.modulus}' if self.modulus else ''} {self.relation} {value}"

    @staticmethod
    def parse(text: str) -> "Condition":
        if not (match := _TEXT.fullmatch(text)):
            raise ValueError(f"{text!r} is no condition; write one like 'channels % 4 = 3' or 'dilation > 1'")
        feature, modulus, relation, value = match.groups()
        literal = re.fullmatch(r"true|false|-?\d+(\.\d+)?", value)
        if not literal and (modulus or relation in "<>"):
            raise ValueError(f"{text!r} needs a number")
        return Condition(feature, relation, json.loads(value) if literal else value, int(modulus or 0))


@dataclass(frozen=True)
class Region:
    conditions: tuple[Condition, ...] = ()

    def violations(self, features: Settings) -> int:
        """A feature that is not known, such as the method before a case has run, violates nothing."""
        return sum(c.feature in features and not c.holds(features[c.feature]) for c in self.conditions)

    def __contains__(self, features: Settings) -> bool:
        return not self.violations(features)

    def __str__(self) -> str:
        return "only when " + " and ".join(self.to_list()) if self.conditions else "in every variation tried"

    def to_list(self) -> list[str]:
        return list(map(str, self.conditions))

    @staticmethod
    def parse(texts: Sequence[str]) -> "Region":
        return Region(tuple(map(Condition.parse, texts)))


def learn(
    samples: Sequence[Settings], failed: Sequence[bool], anchors: Sequence[Settings], *, crisp: bool
) -> Region:
    """The simplest region that holds all the anchors, many other failures, and hardly a pass.

    Conditions are added by information gain (as in FOIL). Each is then chosen afresh given the others,
    since the first, greedy choices are often mere correlates of the true ones. `crisp` says that nearly
    every case in the true region fails.
    """
    columns = {name: np.array([sample[name] for sample in samples]) for name in anchors[0]}
    options = [
        (condition, merit)
        for name, column in columns.items()
        for condition, merit in _conditions(name, column, anchors[0][name])
        if all(condition.holds(anchor[name]) for anchor in anchors)
    ]
    if not options:
        return Region()
    table = np.array([condition.holds(columns[condition.feature]) for condition, _ in options])
    merits = np.array([merit for _, merit in options])
    fails = np.array(failed)

    def best_given(others: list[int]) -> int | None:
        inside = table[others].all(axis=0)
        failures, passes = (inside & fails).sum(), (inside & ~fails).sum()
        kept_failures, kept_passes = (
            table[:, inside & fails].sum(axis=1),
            table[:, inside & ~fails].sum(axis=1),
        )
        gain = kept_failures * (_log_share(kept_failures, kept_passes) - _log_share(failures, passes))
        # Inside a true region some cases pass by luck. Shutting those out would shut out failures as well.
        shut_out_passes, shut_out_failures = passes - kept_passes, failures - kept_failures
        share = failures / (failures + passes + 1e-9)
        harmless = (shut_out_passes > 3 * shut_out_failures) & (
            shut_out_failures < 0.2 * share * shut_out_passes + 0.5
        )
        # But where many pass, the region holds other faults too, and has to give those up.
        sharpens = crisp & (share < 0.8) & (kept_failures > (share + 0.1) * (kept_failures + kept_passes))
        score = np.where((gain > MIN_GAIN) & (harmless | sharpens), gain * merits, 0)
        return int(score.argmax()) if score.max() > 0 else None

    chosen: list[int] = []
    for _ in range(3):
        while len(chosen) < MAX_CONDITIONS and (best := best_given(chosen)) is not None:
            chosen.append(best)
        for old in list(chosen):
            chosen.remove(old)
            if (best := best_given(chosen)) is not None:
                chosen.append(best)
    return Region(tuple(options[i][0] for i in sorted(chosen)))


def _log_share(failures: Any, passes: Any) -> Any:
    return np.log((failures + 1e-9) / (failures + passes + 1e-9))


def _conditions(name: str, column: np.ndarray, anchor: Any) -> Iterator[tuple[Condition, float]]:
    """Candidates with their merit: of two that fit alike, the plainer one wins."""
    values = np.unique(column).tolist()
    if column.dtype.kind != "i":
        yield Condition(name, "=", anchor), 1.0
        if len(values) > 2:
            yield from ((Condition(name, "!=", value), 0.98) for value in values if value != anchor)
        return
    yield Condition(name, "=", anchor), 0.995 if anchor == values[0] else 0.985
    for value in values:
        if value != anchor:
            yield Condition(name, ">" if value < anchor else "<", value), 0.99
    for modulus, merit in _MODULI.items():
        if values[-1] > modulus:
            rest = anchor % modulus
            yield Condition(name, "=", rest, modulus), merit
            if modulus in (4, 6, 8, 16, 32):
                yield Condition(name, "!=", 0, modulus), merit
            if modulus in (4, 8, 16):
                yield from ((Condition(name, ">", r, modulus), merit * 0.9) for r in range(1, rest))
