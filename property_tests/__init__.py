"""What is right: cases, references, error bounds and the properties that every target must have."""

from acl_ops.status import Status
from property_tests.case import Case, CaseError, TensorSpec
from property_tests.precision import Accuracy, Builtins, Precision
from property_tests.target import StrayWriteError, Target

__all__ = [
    "Accuracy",
    "Builtins",
    "Case",
    "CaseError",
    "Precision",
    "Status",
    "StrayWriteError",
    "Target",
    "TensorSpec",
]
