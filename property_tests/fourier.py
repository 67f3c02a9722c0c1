"""The errors of fast Fourier transforms, and of convolutions that go through them."""

import math
from collections.abc import Sequence

import numpy as np

from property_tests.estimate import Arithmetic

# A level of radix 2 rounds a twiddle (1), a complex product (2√2) and a sum (1). A larger radix rounds less
# on the way from an input to an output than the levels that it replaces.
ROUNDINGS_PER_LEVEL = 5
FLUSHES_PER_POINT = 16  # of all that one output depends on


def roundings(points: int) -> int:
    """Relative to Σ|x| for one output of a transform, or to the 2-norm for all of them."""
    return math.ceil(ROUNDINGS_PER_LEVEL * math.log2(points))


def convolution_error(
    arithmetic: Arithmetic, src: np.ndarray, weights: np.ndarray, pad: Sequence[int]
) -> np.ndarray:
    """What the transforms add to the error of a plain sum, for an NHWC `src` and OHWI `weights`.

    An output is the mean of X·W·ω over the spectrum, and by Cauchy-Schwarz and Parseval the mean of |X||W| is
    at most ‖x‖₂‖w‖₂. Each of the three transforms, and the sum over the channels, errs relative to that.
    """
    filters, kernel_y, kernel_x, channels = weights.shape
    points = 4 * (src.shape[1] + kernel_y + sum(pad[:2])) * (src.shape[2] + kernel_x + sum(pad[2:]))
    relative = arithmetic.gamma(3 * roundings(points) + math.ceil(math.sqrt(2) * (channels + 2)) + 2)
    flushed = FLUSHES_PER_POINT * math.sqrt(points) * arithmetic.working.tiny

    def norms(x: np.ndarray) -> np.ndarray:
        return np.linalg.norm(x, axis=(1, 2)) + flushed / relative

    images = norms(src).reshape(len(src), -1, channels)
    kernels = norms(weights).reshape(images.shape[1], -1, channels)
    magnitude = np.einsum("ngc,goc->ngo", images, kernels).reshape(len(src), 1, 1, filters)
    may_overflow = points * np.maximum(magnitude, images.max()) > arithmetic.working.largest
    floor = FLUSHES_PER_POINT * (channels + 1) * arithmetic.working.tiny
    return np.where(may_overflow, np.nan, relative * magnitude + floor)
