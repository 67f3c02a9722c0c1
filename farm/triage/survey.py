"""Maps the region of a fault by varying cases that show it, and tells whether two regions are one fault."""

import random
import time
from collections.abc import Callable, Iterator, Sequence

from farm.triage.lab import Lab, Sample
from property_tests.case import Case
from property_tests.knobs import Settings, Size
from property_tests.operators import SPECS, features_of
from property_tests.outcome import WRONG_VALUES
from property_tests.regions import Condition, Region, learn

ROUNDS = 5
ROUND_SIZE = 70
MAX_WORK = 2_000_000  # of a variation, unless the fault needs more
WEAK_FILLS = ("tiny", "sparse")  # wide bounds and zeros let many a wrong sum pass
CODE_PATH = ("op", "method", "dtype", "layout", "builtin")
MIN_GAP = 6  # samples, with fewer of which two regions count as touching


class Survey:
    """The samples of one symptom in one family of operators on one device. All of its faults share them."""

    def __init__(self, lab: Lab, symptom: str, of_the_run: Sequence[Sample]) -> None:
        self._lab, self._symptom = lab, symptom
        self._samples: dict[Case, Sample | None] = {sample.case: sample for sample in of_the_run}
        self._tried_once = set(self._samples)  # too few times for a flaky fault
        self._random = random.Random(0)
        self._deadline = 0.0
        self._max_work = MAX_WORK
        self._rule: str | None = None  # the broken rule, or "none", of the cases that bear on this fault

    def sample(self, case: Case) -> Sample | None:
        if case not in self._samples:
            self._samples[case] = self._lab.sample(case, self._symptom)
        return self._samples[case]

    def map(self, anchor: Sample, elsewhere: Sequence[Region], seconds: float) -> Region:
        """The region around `anchor`. What happens in the regions of other faults says nothing of it."""
        self._begin(seconds, [anchor])
        if self._rule not in (None, "none"):
            return Region((Condition("broken", "=", self._rule),))

        def is_free(features: Settings) -> bool:
            return not in_any(elsewhere, features)

        self._try(self._one_at_a_time(anchor.case), is_free, 10 * ROUND_SIZE, share=0.4)
        for _ in range(ROUNDS):
            region = self._learn([anchor], elsewhere)
            self._refine(region, anchor, elsewhere)
        return self._learn([anchor], elsewhere)

    def _refine(self, region: Region, anchor: Sample, elsewhere: Sequence[Region]) -> None:
        """Cases inside test that the conditions suffice, and those just outside that each is needed."""
        parents = [anchor, *(s for s in self._usable(elsewhere) if s.failed and s.features in region)]
        for distance in (1, 0):
            self._try(
                self._offspring(parents, parents),
                lambda f, distance=distance: region.violations(f) == distance and not in_any(elsewhere, f),  # type: ignore[misc]
                ROUND_SIZE // 2,
            )

    def join(
        self,
        anchors: Sequence[Sample],
        regions: tuple[Region, Region],
        elsewhere: Sequence[Region],
        seconds: float,
        *,
        flaky: bool,
    ) -> Region | None:
        """One region for both, if the cases between them fail as well. Between two faults, cases pass."""
        self._begin(seconds, anchors)
        if self._rule and any(anchor.features["broken"] != self._rule for anchor in anchors):
            return None
        if flaky:  # such a fault has no sharp edges
            return self._learn(anchors, elsewhere)
        if not any(anchor.features["integer_data"] for anchor in anchors):
            return self._join_by_code_path(anchors, regions, elsewhere)
        sides = [[s for s in self._usable(elsewhere) if s.failed and s.features in r] for r in regions]
        if not all(sides):
            return None
        for attempt in range(3):
            joint = self._learn(anchors, elsewhere)
            if any(_share([s.features in joint for s in side]) < 0.8 for side in sides):
                return None

            def in_gap(features: Settings, joint: Region = joint) -> bool:
                return features in joint and not in_any([*regions, *elsewhere], features)

            gap = [s.failed for s in self._usable(elsewhere) if in_gap(s.features)]
            if len(gap) >= 5 * MIN_GAP and _share(gap) < 0.1:
                return None
            if attempt < 2:
                self._try(self._offspring(*sides), in_gap, ROUND_SIZE // 2)
        inside = [s for s in self._usable(elsewhere) if s.features in joint]
        before = _share([s.failed for s in inside if not in_gap(s.features)])
        touching = len(gap) < MIN_GAP or _share(gap) >= 0.25 * before
        return joint if touching and _share([s.failed for s in inside]) >= 0.7 * before else None

    def _join_by_code_path(
        self, anchors: Sequence[Sample], regions: tuple[Region, Region], elsewhere: Sequence[Region]
    ) -> Region | None:
        """A fault that exact data does not show depends on the values, so cases pass all over its region.

        Two such are one unless each needs a type, method or built-in that the other does without.
        """
        needs = [_code_path(r, a.features) for r, a in zip(regions, (anchors[0], anchors[-1]), strict=True)]
        shared = [[c for c in need if all(c.holds(a.features[c.feature]) for a in anchors)] for need in needs]
        if all(len(kept) < len(need) for kept, need in zip(shared, needs, strict=True)):
            return None
        common = [condition for condition in shared[0] if condition in shared[1]]
        return Region(tuple(dict.fromkeys([*common, *self._learn(anchors, elsewhere).conditions])))

    def _begin(self, seconds: float, anchors: Sequence[Sample]) -> None:
        self._deadline = time.monotonic() + seconds
        self._max_work = max(MAX_WORK, *(2 * SPECS[a.case.op].work(a.case) for a in anchors))
        self._samples |= {anchor.case: anchor for anchor in anchors}
        # Each rule that goes unchecked is a fault of its own, unless none is checked at all.
        rule = anchors[0].features["broken"]
        some_refused = any(
            s and not s.failed and s.features["broken"] != "none" for s in self._samples.values()
        )
        self._rule = rule if rule == "none" or some_refused else None

    def _usable(self, elsewhere: Sequence[Region]) -> list[Sample]:
        def tells(sample: Sample) -> bool:
            if self._rule not in (None, sample.features["broken"]):
                return False
            if sample.failed:
                return not in_any(elsewhere, sample.features)
            if self._lab.repeats > 1 and sample.case in self._tried_once:
                return False
            return sample.case.fill not in WEAK_FILLS or self._symptom != WRONG_VALUES

        return [sample for sample in self._samples.values() if sample and tells(sample)]

    def _learn(self, anchors: Sequence[Sample], elsewhere: Sequence[Region]) -> Region:
        samples = [*anchors, *self._usable(elsewhere)]
        on_exact_data = any(anchor.features["integer_data"] for anchor in anchors)
        features, failed = [s.features for s in samples], [s.failed for s in samples]
        crisp = on_exact_data and len(anchors) == 1
        region = learn(features, failed, [anchor.features for anchor in anchors], crisp=crisp)
        conditions = list(region.conditions)
        # What exact data has never shown must not take the blame for a failure on exact data.
        if not on_exact_data and not any(c.feature == "fill" and c.relation == "=" for c in conditions):
            conditions.append(Condition("integer_data", "=", False))
        return Region(tuple(dict.fromkeys(conditions)))

    def _try(
        self, cases: Iterator[Case], wanted: Callable[[Settings], bool], count: int, share: float = 1
    ) -> None:
        deadline = time.monotonic() + share * (self._deadline - time.monotonic())
        for case, _ in zip(cases, range(12 * count), strict=False):
            if count == 0 or time.monotonic() > deadline:
                return
            if (
                SPECS[case.op].work(case) <= self._max_work
                and wanted(features_of(case))
                and case not in self._samples
            ):
                self.sample(case)
                count -= 1

    def _one_at_a_time(self, case: Case) -> Iterator[Case]:
        """Every knob's nearest values first, since time may run out."""
        spec = SPECS[case.op]
        settings, changes = spec.settings_of(case), []
        for name, knob in spec.knobs.items():
            values = [v for v in knob.values if not isinstance(knob, Size) or v <= 17 or v % 32 in (0, 1, 31)]
            here = len(knob.ladder(settings[name])) - 1
            values.sort(key=lambda value, knob=knob, here=here: abs(knob.values.index(value) - here))  # type: ignore[misc]
            changes += [(rank, name, value) for rank, value in enumerate(values) if self._may_turn(name)]
        return (
            spec.build(settings | {name: value}) for _, name, value in sorted(changes, key=lambda c: c[0])
        )

    def _offspring(self, mothers: Sequence[Sample], fathers: Sequence[Sample]) -> Iterator[Case]:
        """Knobs from either parent, and some drawn anew or nudged."""
        rng = self._random
        while True:
            mother, father = rng.choice(mothers).case, rng.choice(fathers).case
            spec = SPECS[mother.op]
            settings, other = spec.settings_of(mother), spec.settings_of(father)
            rate = rng.choice((0.08, 0.2, 0.45))
            for name, knob in spec.knobs.items():
                if rng.random() < 0.4:
                    settings[name] = other[name]
                if rng.random() < rate and self._may_turn(name):
                    nudge = isinstance(knob, Size) and settings[name] > 8 and rng.random() < 0.6
                    nudged = round(settings[name] * rng.uniform(0.7, 1.3)) if nudge else None
                    settings[name] = nudged or knob.pick(rng.randrange(256))
            yield spec.build(settings)

    def _may_turn(self, knob: str) -> bool:
        return knob != "broken" or self._rule is None


def _code_path(region: Region, anchor: Settings) -> list[Condition]:
    """The region's conditions that choose which code runs."""
    features = {c.feature for c in region.conditions if c.relation == "="}
    features |= {"builtin"} if "activation" in features else set()
    return [Condition(name, "=", anchor[name]) for name in CODE_PATH if name in features]


def in_any(regions: Sequence[Region], features: Settings) -> bool:
    """A region that depends on the method holds no case whose method is not known yet."""
    return any(features in r and all(c.feature in features for c in r.conditions) for r in regions)


def _share(flags: Sequence[bool]) -> float:
    return sum(flags) / len(flags) if flags else 0.0
