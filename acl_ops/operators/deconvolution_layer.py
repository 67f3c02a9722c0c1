"""The deconvolution that chooses among the methods."""

from acl_ops.operators.deconvolution import Deconvolution, DirectDeconvolutionLayer, TransposedConvolution
from acl_ops.operators.gemm_deconvolution import GEMMDeconvolutionLayer
from acl_ops.plan import Plan
from acl_ops.view import View


class DeconvolutionLayer(Deconvolution):
    """Any deconvolution, by the method that should be fastest. `method` says which."""

    def deconvolve(self, plan: Plan, src: View, weights: View, biases: View | None, dst: View) -> None:
        methods = (TransposedConvolution, GEMMDeconvolutionLayer, DirectDeconvolutionLayer)
        candidates = [method(self.stride, self.pad) for method in methods]
        chosen = min(candidates, key=lambda method: method.cost(plan, src, weights, dst))
        plan.method = type(chosen).__name__
        chosen.deconvolve(plan, src, weights, biases, dst)
