"""The operators on OpenGL ES 3.1 compute shaders: `GCConvolutionLayer` and the rest."""

from acl_ops.naming import exports

__getattr__, __dir__ = exports("gles")
