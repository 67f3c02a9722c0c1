"""The convolution that chooses among the methods."""

from acl_ops.operators.bundled_convolution import Bundled
from acl_ops.operators.convolution import Convolution
from acl_ops.operators.direct_convolution import Depthwise, DirectConvolutionLayer
from acl_ops.operators.fft_convolution import FFTConvolutionLayer
from acl_ops.operators.gemm_convolution import GEMMConv2d, GEMMConvolutionLayer, IndirectConvolutionLayer
from acl_ops.operators.winograd import WinogradConvolutionLayer
from acl_ops.plan import Plan
from acl_ops.view import View

METHODS = (  # of two that cost the same, the earlier is taken
    GEMMConv2d,
    IndirectConvolutionLayer,
    DirectConvolutionLayer,
    Depthwise,
    Bundled,
    GEMMConvolutionLayer,
    WinogradConvolutionLayer,
    FFTConvolutionLayer,
)


class ConvolutionLayer(Convolution):
    """Any convolution, by the method that should be fastest. `method` says which."""

    def convolve(self, plan: Plan, src: View, weights: View, biases: View | None, dst: View) -> None:
        candidates = [
            method(self.info)
            for method in METHODS
            if plan.device.backend in method.backends
            and src.layout in method.layouts
            and src.dtype in method.dtypes
            if self.info.fast_math or not method.rounds_more
        ]
        willing = [method for method in candidates if not method.declined(weights)]
        chosen = min(willing, key=lambda method: method.cost(plan.device, src, weights, dst))
        plan.method = type(chosen).__name__
        chosen.convolve(plan, src, weights, biases, dst)
