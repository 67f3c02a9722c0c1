"""Three convolutions that stay on one device and share their workspace: library_network.py [cpu|cl|gles]"""

import sys

import numpy as np

import acl_ops
from acl_ops import ActivationInfo, Conv2dInfo, MemoryManager, PadStrideInfo, Tensor, TensorInfo

LAYERS = {
    "cpu": acl_ops.cpu.NEConvolutionLayer,
    "cl": acl_ops.cl.CLConvolutionLayer,
    "gles": acl_ops.gles.GCConvolutionLayer,
}
ConvolutionLayer = LAYERS[sys.argv[1] if len(sys.argv) > 1 else "cpu"]

random = np.random.default_rng(0)
info = Conv2dInfo(PadStrideInfo(pad=(1, 1, 1, 1)), activation=ActivationInfo("relu"))
manager = MemoryManager()

image = tensor = Tensor(TensorInfo((1, 3, 32, 32)))  # NCHW
network = []
for filters in (16, 16, 16):
    weights = random.integers(-1, 2, (filters, tensor.info.shape[1], 3, 3)).astype(np.float32)
    layer = ConvolutionLayer(manager)
    tensor = layer.configure(tensor, weights, info=info)
    network.append(layer)

image.write(random.integers(0, 4, image.info.shape))
for layer in network:
    layer.run()

apart = sum(
    e.size for layer in network for e in layer.workspace() if e.lifetime is acl_ops.Lifetime.TEMPORARY
)
print(f"output {tensor.info.shape}, sum {tensor.read().sum(dtype=np.float64):.0f}")
print(f"temporary memory: {manager.total_bytes} bytes shared, {apart} apart")
