"""Normalisation by given statistics, as a factor and a shift for each channel."""

from dataclasses import dataclass

from acl_ops.activation import IDENTITY, Activation, ActivationInfo
from acl_ops.definition import Definition
from acl_ops.formula import Array, Index, Value, rsqrt
from acl_ops.image import ImageOperator, channel_axis
from acl_ops.operators.normalization import require_epsilon
from acl_ops.plan import Plan
from acl_ops.pointwise import along
from acl_ops.rules import dimensions, require_choice, require_dtype, require_layout, require_shape
from acl_ops.tensor_info import TensorInfo
from acl_ops.view import View

STATISTICS = ("mean", "var", "beta", "gamma")


def _require_vectors(
    lead: TensorInfo, length: int, names: tuple[str, ...], *vectors: TensorInfo | None
) -> None:
    for name, vector in zip(names, vectors, strict=True):
        require_dtype(lead.dtype, **{name: vector})
        require_shape(name, vector, (length,))


def _fold(
    plan: Plan,
    epsilon: float,
    shifts: View,
    mean: View,
    var: View,
    beta: View | None,
    gamma: View | None,
    biases: View | None = None,
) -> View:
    """Gives the factors and fills `shifts`, such that x · factor + shift normalises x + biases."""
    factors, centred = (plan.scratch(name, shifts.shape) for name in ("factors", "centred"))
    plan.map(_factor, var, gamma, factors, float(epsilon))
    plan.map(_centre, biases, mean, centred)
    plan.map(_affine, centred, factors, beta, shifts, None)
    return factors


def _factor(at: Index, var: Array, gamma: Array | None, dst: Array, epsilon: Value) -> None:
    dst[at] = rsqrt(var[at] + epsilon) * (gamma[at] if gamma else 1.0)


def _centre(at: Index, biases: Array | None, mean: Array, dst: Array) -> None:
    dst[at] = (biases[at] if biases else 0.0) - mean[at]


def _affine(
    at: Index, src: Array, factors: Array, shifts: Array | None, dst: Array, activation: Activation | None
) -> None:
    result = src[at] * factors[at] + (shifts[at] if shifts else 0.0)
    dst[at] = activation(result) if activation else result


@dataclass(frozen=True)
class BatchNormalizationLayer(ImageOperator):
    """dst = activation(gamma · (src - mean) / √(var + epsilon) + beta), with statistics for each channel"""

    epsilon: float = 0.001
    activation: ActivationInfo = IDENTITY

    inputs = ("src", *STATISTICS)
    optional = ("beta", "gamma")

    def infer(self, src: TensorInfo, *statistics: TensorInfo | None) -> TensorInfo:
        require_epsilon(self.epsilon)
        self.activation.check()
        _require_vectors(src, dimensions("src", src, 4)[channel_axis(src.layout)], STATISTICS, *statistics)
        return src.like(src.shape)

    def compose(
        self, plan: Plan, src: View, mean: View, var: View, beta: View | None, gamma: View | None, dst: View
    ) -> None:
        axis, dst = channel_axis(src.layout), dst.with_rank(4)
        shifts = plan.scratch("shifts", (dst.shape[axis],))
        factors = _fold(plan, self.epsilon, shifts, mean, var, beta, gamma)
        columns = [along(vector, axis) for vector in (factors, shifts)]
        plan.map(_affine, src, *columns, dst, self.activation.resolved())


@dataclass(frozen=True)
class FuseBatchNormalization(Definition):
    """Folds a batch normalisation into the weights and biases of the convolution before it"""

    epsilon: float = 0.001
    fuse_type: str = "convolution"

    inputs = ("weights", *STATISTICS, "biases")
    outputs = ("dst", "fused_biases")
    optional = ("beta", "gamma", "biases")

    def _rank_and_axis(self, weights: TensorInfo | View) -> tuple[int, int]:
        """The axis is that of the filters."""
        return (4, -4) if self.fuse_type == "convolution" else (3, channel_axis(weights.layout))

    def infer(self, weights: TensorInfo, *vectors: TensorInfo | None) -> dict[str, TensorInfo]:
        require_epsilon(self.epsilon)
        require_choice("fuse_type", self.fuse_type, ("convolution", "depthwise"))
        rank, axis = self._rank_and_axis(weights)
        filters = dimensions("weights", weights, rank)[axis]
        _require_vectors(weights, filters, self.inputs[1:], *vectors)
        return {"dst": weights.like(weights.shape), "fused_biases": TensorInfo((filters,), weights.dtype)}

    def check_output(self, name: str, given: TensorInfo, expected: TensorInfo) -> None:
        if name == "dst":
            require_layout(name, given, expected.layout)
        super().check_output(name, given, expected)

    def compose(self, plan: Plan, weights: View, *others: View) -> None:
        (*vectors, dst, fused_biases), (rank, axis) = others, self._rank_and_axis(weights)
        factors = _fold(plan, self.epsilon, fused_biases.with_rank(1), *vectors)
        plan.map(_affine, weights, along(factors, axis), None, dst.with_rank(rank), None)
