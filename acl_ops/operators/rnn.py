"""The plain recurrent step."""

from dataclasses import dataclass

from acl_ops.activation import IDENTITY, ActivationInfo
from acl_ops.definition import Definition
from acl_ops.moves import copy
from acl_ops.operators.gemm import GEMM, FullyConnectedLayer
from acl_ops.plan import Plan
from acl_ops.rules import dimensions, require_dtype, require_shape
from acl_ops.tensor_info import TensorInfo
from acl_ops.view import View


@dataclass(frozen=True)
class RNNLayer(Definition):
    """dst = hidden_state = activation(src @ weights.T + biases + hidden_state @ recurrent_weights)"""

    activation: ActivationInfo = IDENTITY

    inputs = ("src", "weights", "recurrent_weights", "biases", "hidden_state")
    state = ("hidden_state",)

    def infer(
        self,
        src: TensorInfo,
        weights: TensorInfo,
        recurrent_weights: TensorInfo,
        biases: TensorInfo,
        hidden_state: TensorInfo,
    ) -> TensorInfo:
        dimensions("src", src, 2)
        dst = FullyConnectedLayer(self.activation).infer(src, weights, biases)
        require_dtype(src.dtype, recurrent_weights=recurrent_weights, hidden_state=hidden_state)
        _, units = dst.shape
        require_shape("recurrent_weights", recurrent_weights, (units, units))
        require_shape("hidden_state", hidden_state, dst.shape)
        return dst

    def compose(
        self,
        plan: Plan,
        src: View,
        weights: View,
        recurrent_weights: View,
        biases: View,
        hidden_state: View,
        dst: View,
    ) -> None:
        # The recurrent part is F32, so an F16 step rounds once. It comes first, which frees the state.
        recurrent = plan.scratch("recurrent", dst.shape)
        GEMM(reshape_b_only_on_first_run=True).compose(
            plan, hidden_state, recurrent_weights, biases, recurrent
        )
        FullyConnectedLayer(self.activation).compose(plan, src, weights, recurrent, hidden_state)
        copy(plan, hidden_state, dst)
