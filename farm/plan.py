"""What a run is to do. It is stored with the run, so that `--resume` needs no other option."""

from dataclasses import asdict, dataclass, field

from reports.store import Store


@dataclass(frozen=True)
class Plan:
    title: str
    ops: list[str]
    seed: int
    started: str
    cases: int | None  # None: as many as fit in `duration`
    duration: float | None
    timeout: float
    drawn: bool = True  # False: the cases were given, and are in the store
    devices: list[str] = field(default_factory=list)  # patterns
    targets: list[str] = field(default_factory=list)
    config: str | None = None
    cwd: str = "."  # where the modules of `targets` are found
    address: str | None = None
    no_ray: bool = False
    fail_on_drift: bool = False
    shrink_seconds: float = 300
    patience: float = 120
    cuts: list[int] = field(default_factory=list)  # cases at which a batch of large ones is divided

    def save(self, store: Store) -> None:
        store.set_note("plan", asdict(self))
