"""Cases of operators whose window slides over an image or a volume."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

from property_tests.case import Case, Shape, TensorSpec
from property_tests.fills import Role
from property_tests.knobs import Knob, Settings, flag
from property_tests.reducing import REAL_DTYPES
from property_tests.spec import Break, Spec, dims, one_below, other_layout, raise_rank, rank_of


class Axis(NamedTuple):
    """The names of its knobs."""

    letter: str
    size: str
    pads: tuple[str, str]


class Slide(NamedTuple):
    length: int
    size: int
    stride: int
    before: int
    after: int

    @property
    def padded(self) -> int:
        return self.before + self.length + self.after


PLANE = (Axis("y", "height", ("pad_top", "pad_bottom")), Axis("x", "width", ("pad_left", "pad_right")))
VOLUME = (Axis("z", "depth", ("pad_front", "pad_back")), *PLANE)


def window_knobs(space: tuple[Axis, ...]) -> dict[str, Knob]:
    knobs = {}
    for axis in space:
        knobs[f"kernel_{axis.letter}"] = Knob({1: 3, 2: 10, 3: 10, 4: 3, 5: 2, 7: 1, 9: 0.5})
        knobs[f"stride_{axis.letter}"] = Knob({1: 8, 2: 8, 3: 3, 4: 1, 5: 0.5})
        knobs |= {pad: Knob({0: 12, 1: 8, 2: 2, 3: 1}) for pad in axis.pads}
    return knobs


LEAST = {"pool_size": 1, "stride": 1, "pad": 0}


class Sliding(Spec, abstract=True):
    suite = "pooling"
    inputs: ClassVar[Mapping[str, Role]] = {"src": Role.DATA}
    dtypes: ClassVar = REAL_DTYPES
    space: ClassVar[tuple[Axis, ...]]
    hints: ClassVar = {"is_square": flag(0.4)}
    own_breaks: ClassVar[Mapping[str, Break]] = {
        "rank": raise_rank("src"),
        "layouts": other_layout,
        **{name: one_below(name, least) for name, least in LEAST.items()},
    }

    @abstractmethod
    def lengths(self, settings: Settings) -> Settings:
        """Knobs that must give way to others for a well-formed case."""

    @abstractmethod
    def plane(self, case: Case) -> Shape:
        """The lengths of `dst` along `space`."""

    @property
    def rank(self) -> int:
        return len(self.space) + 2

    def names(self, layout: str) -> tuple[str, ...]:
        sizes = [axis.size for axis in self.space]
        return ("batch", "channels", *sizes) if layout == "NCHW" else ("batch", *sizes, "channels")

    def axes(self, case: Case) -> tuple[str, ...]:
        letters = {"batch": "n", "channels": "c"} | {axis.size: axis.letter for axis in self.space}
        return tuple([letters[name] for name in self.names(self.lead(case).layout)])

    def places(self, case: Case) -> list[int]:
        """Where the axes of `space` are stored."""
        return [self.axes(case).index(axis.letter) for axis in self.space]

    def slides(self, case: Case) -> list[Slide]:
        params, lengths = case.params, [dims(self.lead(case), self.rank)[n] for n in self.places(case)]
        if params.get("is_global"):
            return [Slide(length, length, 1, 0, 0) for length in lengths]
        return list(
            map(
                Slide, lengths, params["pool_size"], params["stride"], params["pad"][::2], params["pad"][1::2]
            )
        )

    def aim(self, settings: Settings) -> Settings:
        """Libraries have fast paths for the square windows that networks use."""
        if not settings["is_square"]:
            return settings
        square = {f"{n}_{a.letter}": settings[f"{n}_x"] for n in ("kernel", "stride") for a in self.space}
        pad = min(settings["pad_left"], settings["kernel_x"] // 2)
        return settings | square | {name: pad for axis in self.space for name in axis.pads}

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        s = settings | self.lengths(settings)
        src = TensorSpec(tuple([s[name] for name in self.names(s["layout"])]), s["dtype"], s["layout"])
        return dict.fromkeys(self.inputs, src), {
            "pool_size": [s[f"kernel_{axis.letter}"] for axis in self.space],
            "stride": [s[f"stride_{axis.letter}"] for axis in self.space],
            "pad": [s[pad] for axis in self.space for pad in axis.pads],
            **{name: s[name] for name in vars(self.params()) if name in self.own_knobs},
        }

    def measure(self, case: Case) -> Settings:
        src, params = self.lead(case), case.params
        found: Settings = dict(zip(self.names(src.layout), dims(src, self.rank), strict=True))
        for n, axis in enumerate(self.space):
            found[f"kernel_{axis.letter}"] = max(1, params["pool_size"][n])
            found[f"stride_{axis.letter}"] = max(1, params["stride"][n])
            found |= {pad: max(0, params["pad"][2 * n + side]) for side, pad in enumerate(axis.pads)}
        return found | {"layout": src.layout} | {n: v for n, v in params.items() if n in self.own_knobs}

    def types(self, case: Case, name: str) -> tuple[str, ...]:
        return ("U32",) if name == "indices" else super().types(case, name)

    def own_flaws(self, case: Case) -> Iterator[str]:
        if rank_of(self.lead(case)) > self.rank:
            yield "rank"
        if len({tensor.layout for tensor in case.tensors.values()}) > 1:
            yield "layouts"
        yield from (name for name, least in LEAST.items() if min(case.params[name]) < least)

    def infer(self, case: Case) -> TensorSpec:
        src, plane = self.lead(case), dict(zip(self.places(case), self.plane(case), strict=True))
        shape = tuple([plane.get(axis, length) for axis, length in enumerate(dims(src, self.rank))])
        return TensorSpec(shape, src.dtype, src.layout)

    def promised(self, case: Case, backend: str) -> bool:
        return self.lead(case).layout in self.own_knobs["layout"].values and super().promised(case, backend)
