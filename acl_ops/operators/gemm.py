"""Matrix products."""

import math
from dataclasses import dataclass, replace

from acl_ops.activation import IDENTITY, ActivationInfo, require_float32
from acl_ops.contraction import contract
from acl_ops.definition import Definition
from acl_ops.memory import Lifetime
from acl_ops.moves import copy
from acl_ops.plan import Plan
from acl_ops.rules import (
    dimensions,
    invalid,
    product_dtype,
    require,
    require_dtype,
    require_shape,
    require_weighted_dtypes,
)
from acl_ops.tensor_info import (
    ASYMMETRIC,
    FLOATS,
    DataLayout,
    DataType,
    Shape,
    TensorInfo,
    significant,
    with_rank,
)
from acl_ops.view import View, merge_axes


@dataclass(frozen=True)
class GEMM(Definition):
    """dst = activation(alpha · a @ b + beta · c), where a may be a batch of matrices"""

    alpha: float = 1.0
    beta: float = 1.0
    reshape_b_only_on_first_run: bool = False
    activation: ActivationInfo = IDENTITY
    fast_math: bool = False

    inputs = ("a", "b", "c")
    optional = ("c",)
    dtypes = (*FLOATS, DataType.BF16)

    def infer(self, a: TensorInfo, b: TensorInfo, c: TensorInfo | None) -> TensorInfo:
        require_float32("alpha and beta", self.alpha, self.beta)
        self.activation.check()
        require_dtype(a.dtype, b=b)
        require_dtype(product_dtype(a.dtype), c=c)
        shape = product_shape(a, b)
        if c is not None:
            rank = len(significant(c.shape))
            require_shape("c", c, shape if rank > 2 else shape[-max(rank, 1) :])
        return replace(a.like(shape), dtype=product_dtype(a.dtype))

    def compose(self, plan: Plan, a: View, b: View, c: View | None, dst: View) -> None:
        contract(
            plan,
            a,
            b.with_rank(3),
            c,
            dst,
            alpha=self.alpha,
            beta=self.beta,
            activation=self.activation,
            constant=self.reshape_b_only_on_first_run,
            fast_math=self.fast_math,
        )


def product_shape(a: TensorInfo, b: TensorInfo) -> Shape:
    """Of a batch of matrices times one matrix."""
    *batches, rows, depth = dimensions("a", a, 4)
    _, columns = dimensions("b", b, 2)
    require_shape("b", b, (depth, columns))
    return with_rank((*batches, rows, columns), max(2, len(a.shape)))


@dataclass(frozen=True)
class MatMul(Definition):
    """dst = activation(lhs @ rhs), with either transposed, and batches broadcast as in numpy"""

    adj_lhs: bool = False
    adj_rhs: bool = False
    activation: ActivationInfo = IDENTITY
    fast_math: bool = False

    inputs = ("lhs", "rhs")
    dtypes = (*FLOATS, *ASYMMETRIC)

    def infer(self, lhs: TensorInfo, rhs: TensorInfo) -> TensorInfo:
        self.activation.check()
        if lhs.dtype not in ASYMMETRIC or rhs.dtype not in ASYMMETRIC:
            require_dtype(lhs.dtype, rhs=rhs)
        rank = max(2, len(lhs.shape), len(rhs.shape))
        left, right = with_rank(lhs.shape, rank), with_rank(rhs.shape, rank)
        rows, depth = (left[axis] for axis in _matrix_axes(self.adj_lhs))
        terms, columns = (right[axis] for axis in _matrix_axes(self.adj_rhs))
        require(terms == depth, f"rhs: sums {terms} terms, and lhs {depth}")
        batches = list(zip(left[:-2], right[:-2], strict=True))
        if any(m != n and 1 not in (m, n) for m, n in batches):
            invalid(f"rhs: the batches of {rhs.shape} do not broadcast with those of {lhs.shape}")
        return lhs.like((*map(max, batches), rows, columns))

    def compose(self, plan: Plan, lhs: View, rhs: View, dst: View) -> None:
        rank = max(2, len(lhs.shape), len(rhs.shape)) + 1
        dst = dst.with_rank(rank)

        def stacked(operand: View, batches: Shape, transposed: bool) -> View:
            matrices = operand.with_rank(rank).permuted(*range(rank - 2), *_matrix_axes(transposed))
            return flattened(plan, matrices.broadcast((*batches, *matrices.shape[-2:])), 0, rank - 2)

        is_shared = math.prod(rhs.shape[:-2]) == 1  # then it is packed once for all batches
        a = stacked(lhs, dst.shape[:-2], self.adj_lhs)
        b = stacked(rhs, (1,) * (rank - 2) if is_shared else dst.shape[:-2], self.adj_rhs)
        in_place = _merged(dst, 0, rank - 2)
        product = in_place or plan.scratch_like("product", (a.shape[0], *dst.shape[-2:]), dst)
        groups = (b.shape[0], 1, a.shape[0] // b.shape[0])
        contract(
            plan,
            a.split(0, *groups),
            b,
            None,
            product.split(0, *groups),
            activation=self.activation,
            constant=False,
            fast_math=self.fast_math,
        )
        if not in_place:
            copy(plan, product.split(0, *dst.shape[:-2]), dst)


def _matrix_axes(transposed: bool) -> tuple[int, int]:
    return (-1, -2) if transposed else (-2, -1)


def _merged(view: View, start: int, stop: int) -> View | None:
    """With these axes as one, if their strides allow it."""
    shape, strides = merge_axes(view.shape[start:stop], view.strides[start:stop])
    if len(shape) > 1:
        return None
    return view.restrided(
        (*view.shape[:start], *shape, *view.shape[stop:]),
        (*view.strides[:start], *strides, *view.strides[stop:]),
    )


def flattened(plan: Plan, view: View, start: int, stop: int) -> View:
    """An input with these axes as one. It is copied if need be."""
    if merged := _merged(view, start, stop):
        return merged
    copy(plan, view, dense := plan.scratch_like("flattened", view.shape, view))
    return flattened(plan, dense, start, stop)


@dataclass(frozen=True)
class ConvertFullyConnectedWeights(Definition):
    """Reorders the rows of (features, units) weights for an image in the other layout"""

    original_input_shape: Shape = (1, 1, 1)  # of one image, in the layout that it will have
    weights_trained_layout: str = "nchw"

    inputs = ("src",)
    dtypes = tuple(DataType)

    def infer(self, src: TensorInfo) -> TensorInfo:
        _trained_layout(self.weights_trained_layout)
        image, (features, _) = self.original_input_shape, dimensions("src", src, 2)
        require(len(image) == 3 and min(image) > 0, "original_input_shape: needs 3 of 1 or more")
        require(features == math.prod(image), f"src: {features} rows for an image of shape {image}")
        return src.like(src.shape)

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        a, b, c = self.original_input_shape
        is_planar = _trained_layout(self.weights_trained_layout) == DataLayout.NCHW
        outer, inner = (a * b, c) if is_planar else (a, b * c)
        rows = src.with_rank(2).split(0, inner, outer).permuted(1, 0, 2)
        copy(plan, rows.as_bits(), dst.with_rank(2).split(0, outer, inner).as_bits())


def _trained_layout(name: str) -> DataLayout:
    layout = str(name).upper()
    require(layout in ("NCHW", "NHWC"), f"weights_trained_layout: {name!r} is neither nchw nor nhwc")
    return DataLayout(layout)


@dataclass(frozen=True)
class FullyConnectedLayer(Definition):
    """dst = activation(src @ weights.T + biases), where a batch of images is flattened first"""

    activation: ActivationInfo = IDENTITY
    transpose_weights: bool = True  # if not, they are (features, units)
    weights_trained_layout: str = "nchw"
    fast_math: bool = False

    inputs = ("src", "weights", "biases")
    optional = ("biases",)
    dtypes = (*FLOATS, *ASYMMETRIC)

    def infer(self, src: TensorInfo, weights: TensorInfo, biases: TensorInfo | None) -> TensorInfo:
        self.activation.check()
        _trained_layout(self.weights_trained_layout)
        matrix, image = dimensions("weights", weights, 2), dimensions("src", src, 4)
        features, units = (matrix[axis] for axis in _matrix_axes(self.transpose_weights))
        if math.prod(image[1:]) != features and (image[:2], image[3]) != ((1, 1), features):
            invalid(f"weights: {features} features are neither a row nor an image of src, {src.shape}")
        require_weighted_dtypes(src, weights, biases, units)
        require_shape("biases", biases, (units,))
        return src.like((math.prod(image) // features, units))

    def compose(self, plan: Plan, src: View, weights: View, biases: View | None, dst: View) -> None:
        matrix = weights.with_rank(2).permuted(*_matrix_axes(self.transpose_weights))
        if math.prod((image := src.with_rank(4)).shape[1:]) == matrix.shape[0]:
            if image.layout != _trained_layout(self.weights_trained_layout):
                matrix = self._converted(plan, matrix, image.shape[1:])
            src = flattened(plan, image, 1, 4)
        contract(plan, src, matrix, biases, dst, activation=self.activation, fast_math=self.fast_math)

    def _converted(self, plan: Plan, matrix: View, image: Shape) -> View:
        with plan.preparing():
            converted = plan.scratch("converted", matrix.shape, matrix.dtype, Lifetime.PREPARE)
            ConvertFullyConnectedWeights(image, self.weights_trained_layout).compose(plan, matrix, converted)
        return converted._replace(quantization=matrix.quantization)
