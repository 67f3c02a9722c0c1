"""What operators share that take an image in either layout and give one in the same."""

from typing import ClassVar

from acl_ops.definition import Definition
from acl_ops.rules import dimensions, require_layout
from acl_ops.tensor_info import DataLayout, Shape, TensorInfo


def channel_axis(layout: DataLayout) -> int:
    """Counted from the end."""
    return -3 if layout == DataLayout.NCHW else -1


def spatial_axes(layout: DataLayout, rank: int = 4) -> Shape:
    return tuple(range(2, rank) if layout == DataLayout.NCHW else range(1, rank - 1))


def channels_last_shape(name: str, tensor: TensorInfo) -> Shape:
    n, a, b, c = dimensions(name, tensor, 4)
    return (n, a, b, c) if tensor.layout == DataLayout.NHWC else (n, b, c, a)


def with_extents(shape: Shape, axes: Shape, extents: Shape) -> Shape:
    changed = dict(zip(axes, extents, strict=True))
    return tuple([changed.get(axis, extent) for axis, extent in enumerate(shape)])


class ImageOperator(Definition, abstract=True):
    inputs: ClassVar[tuple[str, ...]] = ("src",)

    def check_output(self, name: str, given: TensorInfo, expected: TensorInfo) -> None:
        require_layout(name, given, expected.layout)
        super().check_output(name, given, expected)
