"""The operators on OpenGL ES 3.1 compute shaders: `GCConvolutionLayer` and the rest."""

from acl_ops.naming import classes

globals().update(classes("gles"))
