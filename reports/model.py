"""All that the renderers show of one run, or of several merged."""

from dataclasses import dataclass, field
from typing import Any

from reports.findings import Finding, Standing

COUNTS = ("pass", "rejected", "unsupported", "fail", "not_run")
STATUSES = ("fail", "drift", "not_run", "unsupported", "pass")  # of a layer, the worst first


@dataclass
class Coverage:
    pairs_reached: int = 0  # pairs of parameter classes that met in a case which ran
    pairs_possible: int = 0
    unreached: list[str] = field(default_factory=list)  # single classes that never ran, as "dtype = F16"
    methods: dict[str, int] = field(default_factory=dict)  # cases run by each
    variants: dict[str, int] = field(default_factory=dict)  # cases passed by each piece of tuned code
    declined_share: float = 0.0  # of the well-formed cases


@dataclass
class DeviceReport:
    id: str
    backend: str
    counts: dict[str, int]  # by COUNTS
    by_op: dict[str, dict[str, int]]  # the same, without not_run
    identity: dict[str, str]  # driver, code (a hash), model, library versions
    emulated: bool = False
    problem: str = ""  # why it is absent, lost or quarantined
    coverage: Coverage = field(default_factory=Coverage)
    probes: dict[str, Any] = field(default_factory=dict)  # name -> bool, text or ULP; None where unknown

    @property
    def checked_nothing(self) -> bool:
        return not self.counts["pass"] + self.counts["fail"]


@dataclass
class ErrorStatistics:
    """Errors in units of those of round-to-nearest in its worst healthy order: 1 or less is normal."""

    device: str
    op: str
    method: str
    dtype: str
    aspect: str  # sums, denormals, or a built-in function
    cases: int
    rms: float  # the geometric mean over the cases
    spread: float  # the standard deviation of its logarithm
    worst: float
    bias: float  # the mean error; negative is toward zero
    flagged: bool = False


@dataclass
class TrendPoint:
    started: str  # ISO 8601
    cases: int
    failures: int
    findings: int  # other than drift
    drifts: int
    complete: bool


@dataclass
class Layer:
    nodes: list[str]  # all that give the same cases
    op_type: str
    description: str
    cases: list[int]  # their keys in the store
    status: str = "not_run"  # the worst on any device
    devices: dict[str, str] = field(default_factory=dict)  # the worst status of its cases on each
    findings: list[str] = field(default_factory=list)

    def devices_with(self, status: str) -> list[str]:
        return [device for device, own in self.devices.items() if own == status]


@dataclass
class Omitted:
    nodes: list[str]
    op_type: str
    reason: str


@dataclass
class Network:
    dims: dict[str, int]  # what its symbolic lengths were set to
    layers: list[Layer]
    unmapped: list[Omitted]
    too_large: list[Omitted]
    left_out: list[Omitted]  # by --suite or --op

    @property
    def unchecked(self) -> list[str]:
        """The nodes that were asked for, and that some device has not wholly run."""
        declined = [
            one for one in self.layers if one.devices_with("unsupported") or one.devices_with("not_run")
        ]
        groups: list[Layer | Omitted] = [*self.unmapped, *self.too_large, *declined]
        return list(dict.fromkeys(node for group in groups for node in group.nodes))


@dataclass
class Report:
    title: str  # the suite or the case file
    started: str  # ISO 8601
    seconds: float
    seed: int
    cases: int
    devices: list[DeviceReport]
    findings: list[Finding]  # the worst first; fixed ones last
    statistics: list[ErrorStatistics] = field(default_factory=list)
    trend: list[TrendPoint] = field(default_factory=list)  # oldest first, ending with this run; or empty
    problems: list[str] = field(default_factory=list)  # each makes the run incomplete
    model: Network | None = None

    @property
    def complete(self) -> bool:
        return not self.problems

    @property
    def new_findings(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.standing is Standing.NEW]

    @property
    def gap(self) -> str:
        """Why the lack of a finding would not be enough, if it would not."""
        if not self.complete:
            return "the run is incomplete"
        if idle := sum(device.checked_nothing for device in self.devices):
            return f"{idle} device{'s' * (idle > 1)} checked nothing"
        if count := len(self.model.unchecked if self.model else ()):
            return f"{count:,} node{'s' * (count > 1)} of the model went unchecked"
        return ""

    @property
    def exit_status(self) -> int:
        return 1 if self.new_findings else 3 if self.gap else 0

    @property
    def verdict(self) -> str:
        if count := len(self.new_findings):
            return f"{count} new finding{'s' * (count > 1)}" + (
                "" if self.complete else ", and the run is incomplete"
            )
        return f"No new findings, but {self.gap}" if self.gap else "Nothing new"
