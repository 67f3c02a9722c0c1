"""A baseline: the findings that are waived and why, and cases that each device is known to accept."""

import json
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import BeforeValidator, ConfigDict, Field, PlainSerializer, PlainValidator, model_validator

from property_tests.case import Case
from property_tests.operators import features_of
from property_tests.outcome import Kind
from property_tests.regions import Region
from property_tests.schema import Model, check_runnable, refuse_newer, unknown
from reports.device_ids import matches
from reports.findings import Finding, Standing

FORMAT = 1
DECLINED = "validate() declines what it used to accept"
DRIFT_GROWTH = 4  # drift that has grown this much is new again


def _parse_case(text: Any) -> Case:
    case = text if isinstance(text, Case) else Case.from_dict(json.loads(str(text)))
    check_runnable(case)
    return case


def _one_line(case: Case) -> str:
    return json.dumps(case.to_dict(), separators=(",", ":"))


def _parse_region(texts: Any) -> Region:
    if not isinstance(texts, Region | list):
        raise ValueError("expected a list of conditions")
    return texts if isinstance(texts, Region) else Region.parse(list(map(str, texts)))


CaseText = Annotated[Case, PlainValidator(_parse_case), PlainSerializer(_one_line)]
RegionText = Annotated[Region, PlainValidator(_parse_region), PlainSerializer(Region.to_list)]
Lower = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)


class Waiver(Model):
    model_config = ConfigDict(str_strip_whitespace=True)

    id: Annotated[str, Lower] = Field(pattern="^[0-9a-z]+$")
    reason: str = Field(min_length=1)
    devices: list[str] = Field(min_length=1)  # patterns
    kind: Annotated[Kind, Lower]
    symptom: str
    region: RegionText | None = None
    flaky: bool = False
    size: float | None = None  # of a drift
    case: CaseText
    history: list[CaseText] = []

    @model_validator(mode="after")
    def _region_fits_the_operator(self) -> Self:
        """A condition on a misspelt feature would hold everywhere, and waive too much."""
        features = features_of(self.case, "")
        for condition in self.region.conditions if self.region else ():
            if condition.feature not in features:
                raise ValueError(f"region: {unknown(condition.feature, features)}")
            if isinstance(features[condition.feature], str) != isinstance(condition.value, str):
                raise ValueError(f"region: {condition} compares a word with a number")
        return self

    def as_finding(self) -> Finding:
        finding = Finding(
            self.id, self.kind, self.symptom, self.symptom, self.case, self.devices, ops=[self.case.op]
        )
        finding.region, finding.flaky, finding.history = self.region, self.flaky, self.history
        finding.shrunk, finding.reason = self.region is not None, self.reason
        return finding

    def waives(self, finding: Finding) -> bool:
        if finding.spread or not all(matches(device, self.devices) for device in finding.devices):
            return False
        if finding.drift:
            return finding.symptom == self.symptom and finding.drift.size <= DRIFT_GROWTH * (self.size or 1)
        return finding.id == self.id or self.as_finding().is_same_fault(finding)


class Accepted(Model):
    devices: list[str]
    cases: list[CaseText]


class Baseline(Model):
    format: Literal[1] = 1
    waiver: list[Waiver] = []
    accepted: list[Accepted] = []

    @model_validator(mode="before")
    @classmethod
    def _is_not_newer(cls, data: Any) -> Any:
        refuse_newer(data.get("format"), FORMAT)
        return data

    def to_data(self) -> dict[str, Any]:
        return {"format": self.format} | self.model_dump(mode="json", exclude_defaults=True)

    def to_toml(self) -> str:
        # Cases are JSON, which reads better in TOML's literal strings than with every quote escaped.
        lines = tomli_w.dumps(self.to_data()).splitlines(keepends=True)
        return "".join(map(_with_literal_case, lines))

    def updated(self, findings: Sequence[Finding], accepted: Sequence[Accepted], reason: str) -> "Baseline":
        """Waives all of `findings` and drops the fixed. Keeps reasons, and what was not examined."""
        waivers = {waiver.id: waiver for waiver in self.waiver}
        for finding in findings:
            old = waivers.get(finding.id)
            if finding.standing is Standing.FIXED:
                if old and all(matches(pattern, finding.passing) for pattern in old.devices):
                    del waivers[finding.id]
            elif finding.symptom != DECLINED and not any(w.waives(finding) for w in waivers.values()):
                patterns = old.devices if old else []
                waivers[finding.id] = Waiver(
                    id=finding.id,
                    reason=old.reason if old else reason,
                    devices=patterns
                    + [device for device in finding.devices if not matches(device, patterns)],
                    kind=finding.kind,
                    symptom=finding.symptom,
                    region=finding.region,
                    flaky=finding.flaky,
                    size=round(finding.drift.size, 1) if finding.drift else None,
                    case=finding.case,
                    history=finding.history,
                )
        renewed = {(device, entry.cases[0].op) for entry in accepted for device in entry.devices}
        renewed |= {(device, f.case.op) for f in findings if f.symptom == DECLINED for device in f.devices}
        kept = [
            Accepted(devices=devices, cases=entry.cases)
            for entry in self.accepted
            if entry.cases
            and (devices := [d for d in entry.devices if (d, entry.cases[0].op) not in renewed])
        ]
        return Baseline(waiver=list(waivers.values()), accepted=[*kept, *accepted])


def _with_literal_case(line: str) -> str:
    if re.fullmatch(r'\s*(case = )?"\{\\"format([^\'"\\]|\\")*",?\n', line):
        return line.replace('\\"', "\0").replace('"', "'").replace("\0", '"')
    return line


KEYS = [*Baseline.model_fields, *Waiver.model_fields, *Accepted.model_fields]
