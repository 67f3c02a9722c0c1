"""The operators on OpenCL: `CLRNNLayer` and the rest."""

from acl_ops.naming import classes

globals().update(classes("cl"))
