"""The operators on OpenCL: `CLRNNLayer` and the rest. The first use loads the back end."""

from acl_ops.naming import classes

globals().update(classes("cl"))
