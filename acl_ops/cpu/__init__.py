"""The operators on the host's CPU, through numba: `NEGEMMConv2d` and the rest."""

from acl_ops.naming import classes

globals().update(classes("cpu"))
