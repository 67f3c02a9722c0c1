"""Blocks of pixels traded for channels or for a batch, and ChannelShuffleLayer."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from property_tests.case import Case, Shape
from property_tests.image_movement import BLOCK, IMAGE_KNOBS, OfImages, image_breaks, image_settings, nhwc
from property_tests.knobs import Knob, Settings

MARGINS = dict.fromkeys(("top", "bottom", "left", "right"), Knob({0: 6, 1: 2, 2: 1, 3: 1}))


@dataclass
class BlockParams:
    block_shape: int = 2


@dataclass
class ReorgParams:
    stride: int = 2


@dataclass
class ShuffleParams:
    groups: int = 2


class OneFactor(OfImages, abstract=True):
    """Has one parameter, which is also a knob. The sizes are what is left when it is divided out."""

    def factor(self, case: Case) -> int:
        return max(1, *case.params.values())

    def parameters(self, settings: Settings, shape: Shape) -> dict[str, Any]:
        return {field.name: settings["factor"] for field in fields(self.params)}

    def choices(self, case: Case) -> Settings:
        settings = {"factor": self.factor(case)}
        pairs = zip(nhwc(self.lead(case)), self.image(settings, 1, 1, 1, 1), strict=True)
        return settings | image_settings(*(length // unit for length, unit in pairs))


class DepthToSpace(OneFactor):
    ops: ClassVar = {"DepthToSpaceLayer": 1}
    params = BlockParams
    own_knobs: ClassVar = IMAGE_KNOBS | {"factor": BLOCK}
    own_breaks: ClassVar = image_breaks("block_shape")

    def image(self, settings: Settings, n: int, height: int, width: int, channels: int) -> Shape:
        return n, height, width, channels * settings["factor"] ** 2

    def moved_image(self, case: Case, n: int, height: int, width: int, channels: int) -> tuple[Any, ...]:
        block = self.factor(case)
        return n, height * block, width * block, Fraction(channels, block**2)

    def source(self, case: Case, src: np.ndarray, n: Any, y: Any, x: Any, c: Any) -> np.ndarray:
        block = self.factor(case)
        return src[n, y // block, x // block, (y % block * block + x % block) * c.size + c]


class SpaceToDepth(OneFactor):
    ops: ClassVar[Mapping[str, float]] = {"SpaceToDepthLayer": 1}
    params: ClassVar[type] = BlockParams
    own_knobs: ClassVar = IMAGE_KNOBS | {"factor": BLOCK}
    own_breaks: ClassVar = image_breaks("block_shape")

    def image(self, settings: Settings, n: int, height: int, width: int, channels: int) -> Shape:
        return n, height * settings["factor"], width * settings["factor"], channels

    def moved_image(self, case: Case, n: int, height: int, width: int, channels: int) -> tuple[Any, ...]:
        block = self.factor(case)
        return n, Fraction(height, block), Fraction(width, block), channels * block**2

    def source(self, case: Case, src: np.ndarray, n: Any, y: Any, x: Any, c: Any) -> np.ndarray:
        block, (place, channel) = self.factor(case), divmod(c, src.shape[3])
        return src[n, y * block + place // block, x * block + place % block, channel]


class Reorg(SpaceToDepth):
    ops: ClassVar = {"ReorgLayer": 1}
    params = ReorgParams
    own_breaks: ClassVar = image_breaks("stride")


class ChannelShuffle(OneFactor):
    ops: ClassVar = {"ChannelShuffleLayer": 1}
    params = ShuffleParams
    own_knobs: ClassVar = IMAGE_KNOBS | {"factor": Knob({1: 1, 2: 4, 3: 3, 4: 2, 8: 1, 17: 1})}
    own_breaks: ClassVar = image_breaks("groups")

    def image(self, settings: Settings, n: int, height: int, width: int, channels: int) -> Shape:
        return n, height, width, channels * settings["factor"]

    def moved_image(self, case: Case, n: int, height: int, width: int, channels: int) -> tuple[Any, ...]:
        return n, height, width, Fraction(channels, self.factor(case)) % 1 + channels

    def source(self, case: Case, src: np.ndarray, n: Any, y: Any, x: Any, c: Any) -> np.ndarray:
        groups = self.factor(case)
        return src[n, y, x, c % groups * (c.size // groups) + c // groups]


@dataclass
class BatchToSpaceParams:
    block_shape: tuple[int, int] = (2, 2)
    crop: tuple[int, int, int, int] = (0, 0, 0, 0)


@dataclass
class SpaceToBatchParams:
    block_shape: tuple[int, int] = (2, 2)
    pad: tuple[int, int, int, int] = (0, 0, 0, 0)


def _margins(settings: Settings) -> list[int]:
    """As far as they leave something of the whole image, whose sizes the knobs count in blocks."""
    margins = []
    for before, after, length, block in (
        ("top", "bottom", "height", "block_y"),
        ("left", "right", "width", "block_x"),
    ):
        room = settings[length] * settings[block] - 1
        margins += [first := min(settings[before], room), min(settings[after], room - first)]
    return margins


class OfBatches(OfImages, abstract=True):
    margins: ClassVar[str]  # the parameter's name
    own_knobs: ClassVar = IMAGE_KNOBS | {"block_y": BLOCK, "block_x": BLOCK} | MARGINS

    def parameters(self, settings: Settings, shape: Shape) -> dict[str, Any]:
        return {"block_shape": [settings["block_y"], settings["block_x"]], self.margins: _margins(settings)}

    def choices(self, case: Case) -> Settings:
        y, x = (max(1, block) for block in case.params["block_shape"])
        top, bottom, left, right = margins = [max(0, margin) for margin in case.params[self.margins]]
        n, height, width, channels = nhwc(self.lead(case))
        if self.margins == "crop":
            sizes = image_settings(n // (y * x), height, width, channels)
        else:
            sizes = image_settings(n, (top + height + bottom) // y, (left + width + right) // x, channels)
        return sizes | {"block_y": y, "block_x": x} | dict(zip(MARGINS, margins, strict=True))


class BatchToSpace(OfBatches):
    ops: ClassVar = {"BatchToSpaceLayer": 1}
    params, margins = BatchToSpaceParams, "crop"
    own_breaks: ClassVar = image_breaks("block_shape", lambda n: [n, n]) | {
        "margins": lambda case: case.with_params(
            crop=[0, (-1, 4 * max(case.tensors["src"].shape))[case.seed % 2], 0, 0]
        )
    }

    def image(self, settings: Settings, n: int, height: int, width: int, channels: int) -> Shape:
        return n * settings["block_y"] * settings["block_x"], height, width, channels

    def moved_image(self, case: Case, n: int, height: int, width: int, channels: int) -> tuple[Any, ...]:
        (y, x), (top, bottom, left, right) = case.params["block_shape"], case.params["crop"]
        return Fraction(n, y * x), height * y - top - bottom, width * x - left - right, channels

    def source(self, case: Case, src: np.ndarray, n: Any, y: Any, x: Any, c: Any) -> np.ndarray:
        (block_y, block_x), (top, _, left, _) = case.params["block_shape"], case.params["crop"]
        (row, within_y), (column, within_x) = divmod(y + top, block_y), divmod(x + left, block_x)
        return src[(within_y * block_x + within_x) * n.size + n, row, column, c]


class SpaceToBatch(OfBatches):
    ops: ClassVar = {"SpaceToBatchLayer": 1}
    params, margins = SpaceToBatchParams, "pad"
    own_breaks: ClassVar = image_breaks("block_shape", lambda n: [n, n]) | {
        "margins": lambda case: case.with_params(pad=[0, 0, -1, 1])
    }

    def image(self, settings: Settings, n: int, height: int, width: int, channels: int) -> Shape:
        top, bottom, left, right = _margins(settings)
        return (
            n,
            height * settings["block_y"] - top - bottom,
            width * settings["block_x"] - left - right,
            channels,
        )

    def moved_image(self, case: Case, n: int, height: int, width: int, channels: int) -> tuple[Any, ...]:
        (y, x), (top, bottom, left, right) = case.params["block_shape"], case.params["pad"]
        return n * y * x, Fraction(top + height + bottom, y), Fraction(left + width + right, x), channels

    def source(self, case: Case, src: np.ndarray, n: Any, y: Any, x: Any, c: Any) -> np.ndarray:
        (block_y, block_x), pad, tensor = case.params["block_shape"], case.params["pad"], self.lead(case)
        whole = np.pad(
            src, [(0, 0), pad[:2], pad[2:], (0, 0)], constant_values=tensor.offset * tensor.is_quantized
        )
        place, image = divmod(n, src.shape[0])
        return whole[image, y * block_y + place // block_x, x * block_x + place % block_x, c]
