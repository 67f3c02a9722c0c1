"""The operators on OpenCL: `CLRNNLayer` and the rest."""

from acl_ops.naming import exports

__getattr__, __dir__ = exports("cl")
