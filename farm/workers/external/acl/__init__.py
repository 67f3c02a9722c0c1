"""The Arm Compute Library itself as a target."""

from farm.workers.external.acl.target import ClTarget, NeonTarget

__all__ = ["ClTarget", "NeonTarget"]
