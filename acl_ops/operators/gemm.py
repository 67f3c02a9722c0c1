"""Matrix products."""

from dataclasses import dataclass

from acl_ops.activation import IDENTITY, ActivationInfo, require_float32
from acl_ops.contraction import contract
from acl_ops.definition import Definition
from acl_ops.plan import Plan
from acl_ops.rules import dimensions, require_dtype, require_shape, require_weighted_dtypes
from acl_ops.tensor_info import TensorInfo, significant
from acl_ops.view import View


@dataclass(frozen=True)
class GEMM(Definition):
    """dst = alpha · a @ b + beta · c, where c is a matrix or one row"""

    alpha: float = 1.0
    beta: float = 1.0
    reshape_b_only_on_first_run: bool = False

    inputs = ("a", "b", "c")
    optional = ("c",)

    def infer(self, a: TensorInfo, b: TensorInfo, c: TensorInfo | None) -> TensorInfo:
        require_float32("alpha and beta", self.alpha, self.beta)
        require_dtype(a.dtype, b=b, c=c)
        rows, depth = dimensions("a", a, 2)
        _, columns = dimensions("b", b, 2)
        require_shape("b", b, (depth, columns))
        if c is not None:
            require_shape("c", c, (columns,) if len(significant(c.shape)) < 2 else (rows, columns))
        return a.like((rows, columns))

    def compose(self, plan: Plan, a: View, b: View, c: View | None, dst: View) -> None:
        constant = self.reshape_b_only_on_first_run
        contract(plan, a, b.with_rank(3), c, dst, alpha=self.alpha, beta=self.beta, constant=constant)


@dataclass(frozen=True)
class FullyConnectedLayer(Definition):
    """dst = activation(src @ weights.T + biases)"""

    activation: ActivationInfo = IDENTITY

    inputs = ("src", "weights", "biases")
    optional = ("biases",)

    def infer(self, src: TensorInfo, weights: TensorInfo, biases: TensorInfo | None) -> TensorInfo:
        self.activation.check()
        batch, features = dimensions("src", src, 2)
        units, _ = dimensions("weights", weights, 2)
        require_weighted_dtypes(src, weights, biases, units)
        require_shape("weights", weights, (units, features))
        require_shape("biases", biases, (units,))
        return src.like((batch, units))

    def compose(self, plan: Plan, src: View, weights: View, biases: View | None, dst: View) -> None:
        contract(plan, src, weights.with_rank(3).permuted(0, 2, 1), biases, dst, activation=self.activation)
