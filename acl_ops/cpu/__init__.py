"""The operators on the host's CPU, through numba: `NEGEMMConv2d` and the rest."""

from acl_ops.naming import exports

__getattr__, __dir__ = exports("cpu")
