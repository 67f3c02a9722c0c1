"""Operators that move the elements of an image. References work out where each one comes from."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from property_tests.case import Case, Shape, TensorSpec
from property_tests.knobs import Knob, Settings, Size
from property_tests.movement import Movement
from property_tests.spec import Break, dims, other_layout, raise_rank, rank_of

IMAGE = {"width": Size(33), "height": Size(9), "channels": Size(33), "batch": Size(3)}
IMAGE_KNOBS = IMAGE | {"layout": Knob({"NCHW": 1, "NHWC": 1})}
BLOCK = Knob({1: 1, 2: 5, 3: 3, 4: 1})


def _stored(shape: Shape, layout: str) -> Shape:
    return shape if layout == "NHWC" else (shape[0], shape[3], shape[1], shape[2])


def nhwc(tensor: TensorSpec) -> Shape:
    n, *rest = dims(tensor, 4)
    return (n, *rest) if tensor.layout == "NHWC" else (n, *rest[1:], rest[0])


def image_settings(n: int, height: int, width: int, channels: int) -> Settings:
    return {"batch": n, "height": height, "width": width, "channels": channels}


def image_breaks(parameter: str, block: Any = int) -> dict[str, Break]:
    """`block` makes a value of the parameter from a number."""
    return {
        "rank": raise_rank("src"),
        "layouts": other_layout,
        "block": lambda case: case.with_params(**{parameter: block(-(case.seed % 2))}),
        "remainder": lambda case: case.with_params(**{parameter: block(max(case.tensors["src"].shape) + 7)}),
    }


class OfImages(Movement, abstract=True):
    """Subclasses see images as (N, H, W, C)."""

    @abstractmethod
    def image(self, settings: Settings, n: int, height: int, width: int, channels: int) -> Shape:
        """That of `src`, from the knobs."""

    @abstractmethod
    def moved_image(self, case: Case, n: int, height: int, width: int, channels: int) -> tuple[Any, ...]:
        """That of `dst`, with fractions where a block does not divide an axis."""

    @abstractmethod
    def source(self, case: Case, src: np.ndarray, n: Any, y: Any, x: Any, c: Any) -> np.ndarray:
        """The elements at these places of `dst`."""

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        shape = self.image(settings, *(settings[axis] for axis in ("batch", "height", "width", "channels")))
        src = TensorSpec(_stored(shape, settings["layout"]), settings["dtype"], settings["layout"])
        return {"src": src}, self.parameters(settings, shape)

    def measure(self, case: Case) -> Settings:
        return {"layout": self.lead(case).layout} | self.choices(case)

    def broken_rules(self, case: Case, shape: Shape) -> Iterator[str]:
        src, params = self.lead(case), case.params
        if rank_of(src) > 4:
            yield "rank"
        if any(tensor.layout != src.layout for tensor in case.tensors.values()):
            yield "layouts"
        if min(np.min(value) for name, value in params.items() if name not in ("pad", "crop")) < 1:
            yield "block"
        elif min(params.get("pad", params.get("crop", [0]))) < 0:
            yield "margins"
        elif any(length % 1 for length in self.moved_image(case, *nhwc(src))):
            yield "remainder"
        elif min(self.dst_shape(case)) < 1:
            yield "margins"

    def promised(self, case: Case, backend: str) -> bool:
        return super().promised(case, backend) and self.lead(case).layout != "NDHWC"

    def dst_shape(self, case: Case) -> Shape:
        return _stored(
            tuple(map(int, self.moved_image(case, *nhwc(self.lead(case))))), self.lead(case).layout
        )

    def move(self, case: Case, src: np.ndarray) -> np.ndarray:
        layout, src = self.lead(case).layout, src.reshape(dims(self.lead(case), 4))
        src = src if layout == "NHWC" else np.moveaxis(src, 1, 3)
        dst = self.source(case, src, *np.indices(nhwc(case.tensors["dst"]), sparse=True))
        return dst.transpose(_stored((0, 1, 2, 3), layout))

    def axes(self, case: Case) -> tuple[str, ...]:
        return ("n", "y", "x", "c") if self.lead(case).layout == "NHWC" else ("n", "c", "y", "x")
