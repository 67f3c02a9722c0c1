"""The convolution layers that are timed."""

from typing import NamedTuple


class Layer(NamedTuple):
    """On a square image, padded so that a stride of 1 keeps its size."""

    size: int
    channels: int
    filters: int
    kernel: int = 1
    stride: int = 1
    groups: int = 1
    dilation: int = 1

    @property
    def pad(self) -> int:
        return self.dilation * (self.kernel - 1) // 2

    @property
    def flops(self) -> int:
        outputs = ((self.size - 1) // self.stride + 1) ** 2 * self.filters
        return 2 * outputs * self.kernel**2 * self.channels // self.groups

    def shapes(self, batch: int = 1) -> tuple[tuple[int, ...], ...]:
        """Of the NCHW image, the weights and the biases."""
        weights = (self.filters, self.channels // self.groups, self.kernel, self.kernel)
        return (batch, self.channels, self.size, self.size), weights, (self.filters,)

    def __str__(self) -> str:
        extras = [f"{name[0]}{value}" for name, value in list(self._asdict().items())[4:] if value > 1]
        return " ".join([f"{self.size}² {self.channels}→{self.filters} {self.kernel}x{self.kernel}", *extras])


def resnet50() -> list[Layer]:
    layers, size, channels = [Layer(224, 3, 64, 7, 2)], 56, 64
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        layers += [Layer(size, channels, width), Layer(size, width, width, 3, stride)]
        layers.append(Layer(size, channels, 4 * width, 1, stride))
        size, channels = size // stride, 4 * width
        layers += [Layer(size, width, channels), Layer(size, channels, width), Layer(size, width, width, 3)]
    return list(dict.fromkeys(layers))


def _inverted_residuals(size: int, channels: int, *stages: tuple[int, int, int, int, int]) -> list[Layer]:
    layers = []
    for expansion, filters, repeats, first_stride, kernel in stages:
        for stride in [first_stride, *[1] * (repeats - 1)]:
            wide = expansion * channels
            layers += [Layer(size, channels, wide)] * (expansion > 1)
            layers += [
                Layer(size, wide, wide, kernel, stride, wide),
                Layer(size := -(-size // stride), wide, filters),
            ]
            channels = filters
    return list(dict.fromkeys(layers))


def mobilenet_v2() -> list[Layer]:
    stages = (
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    )
    return [
        Layer(224, 3, 32, 3, 2),
        *_inverted_residuals(112, 32, *[(*s, 3) for s in stages]),
        Layer(7, 320, 1280),
    ]


GROUPED_AND_DILATED = [  # from ResNeXt-50, ShuffleNet and DeepLabV3
    Layer(56, 128, 128, 3, groups=32),
    Layer(28, 256, 256, 3, groups=32),
    Layer(14, 512, 512, 3, groups=32),
    Layer(7, 1024, 1024, 3, groups=32),
    Layer(28, 240, 60, groups=3),
    Layer(28, 256, 256, 3, dilation=2),
    Layer(28, 320, 256, 3, dilation=6),
    Layer(28, 384, 384, 3, groups=384, dilation=2),
]
TUNING = [*resnet50(), *mobilenet_v2(), *GROUPED_AND_DILATED]

# No kernel is tuned on these. They are from VGG-16, Inception, SqueezeNet, EfficientNet-B1, RegNet and YOLO.
HELD_OUT = [
    Layer(112, 64, 128, 3),
    Layer(28, 256, 512, 3),
    Layer(35, 48, 64, 5),
    Layer(35, 96, 96, 3),
    Layer(17, 768, 192),
    Layer(8, 448, 384, 3),
    Layer(55, 16, 64, 3),
    Layer(27, 256, 32),
    Layer(13, 512, 1000),
    *_inverted_residuals(60, 24, (6, 40, 2, 2, 5), (6, 80, 1, 2, 3)),
    Layer(28, 120, 120, 3, groups=5),
    Layer(14, 336, 336, 3, 2, groups=14),
    Layer(80, 32, 64, 3, 2),
    Layer(40, 128, 255),
    Layer(33, 96, 96, 3, dilation=4),
]
SETS = {"tuning": TUNING, "held-out": HELD_OUT}
