"""The arithmetic that a target promises. Error bounds are derived from it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Accuracy:
    """The error is at most (`ulps` + `ulps_per_unit`·|x|) fp32 ULP of its result, plus `absolute`."""

    ulps: float
    ulps_per_unit: float = 0.0
    absolute: float = 0.0


@dataclass(frozen=True)
class Builtins:
    exp: Accuracy
    log: Accuracy
    tanh: Accuracy
    erf: Accuracy
    sqrt: Accuracy
    divide: Accuracy
    rsqrt: Accuracy = Accuracy(2)  # the defaults are OpenCL's
    sin: Accuracy = Accuracy(4)
    pow: Accuracy = Accuracy(16)  # for x^y, what counts as |x| is |y·ln x| + |y| / 2


# The OpenCL C specification, "Relative error as ULPs", full profile.
OPENCL = Builtins(
    exp=Accuracy(3),
    log=Accuracy(3),
    tanh=Accuracy(5),
    erf=Accuracy(16),
    sqrt=Accuracy(3),
    divide=Accuracy(2.5),
)

# The weakest of GLSL ES highp, OpenCL's embedded profile and -cl-fast-relaxed-math. There tanh may be
# (e^x - e^-x) / (e^x + e^-x), which near 0 passes on the 4 ULP of each exp as an absolute error, and
# sqrt may be 1 / inversesqrt. GLSL has no erf, so an approximation is held to 16 ULP of 1/2.
# pow may be exp2(y·log2(x)), with the errors of its parts. sin has a promise only from -π to π.
RELAXED = Builtins(
    exp=Accuracy(4, ulps_per_unit=2),
    log=Accuracy(4, absolute=2**-21),
    tanh=Accuracy(5, absolute=4 * 2**-23),
    erf=Accuracy(16, absolute=16 * 2**-24),
    sqrt=Accuracy(5),
    divide=Accuracy(3),
    rsqrt=Accuracy(4),
    sin=Accuracy(0, absolute=2**-11),
    pow=Accuracy(16, ulps_per_unit=8),
)


@dataclass(frozen=True)
class Precision:
    builtins: Builtins = RELAXED
    half_accumulator: bool = False  # F16 operators may sum in F16
    winograd: bool = False  # a convolution may go through Winograd's transforms
    fft: bool = False  # or through Fourier transforms
    winograd_tile: tuple[int, int] | None = None  # its outputs, if known; the bound is then much tighter
    float_requantization: bool = False  # 8-bit sums are scaled in F32 and rounded once, not in fixed point
