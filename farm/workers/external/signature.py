"""What a library's function can be told. A case that says more is unsupported, so nothing is ever ignored."""

from dataclasses import dataclass, fields

from acl_ops.rules import unsupported
from property_tests.case import Case
from property_tests.operators import SPECS
from property_tests.spec import rank_of

FLOATS = ("F32", "F16")
EIGHT_BITS = ("QASYMM8", "QASYMM8_SIGNED")
ACTIVATIONS = """identity relu bounded_relu lu_bounded_relu leaky_relu abs linear square sqrt hard_swish tanh
logistic elu swish soft_relu gelu"""
LAYER = "src weights biases dst"
RECURRENT_LAYER = "src weights recurrent_weights biases hidden_state dst"


@dataclass(frozen=True)
class Signature:
    tensors: str  # names, in the order of the arguments
    params: str = ""  # any other must have its default
    dtypes: tuple[str, ...] = FLOATS  # of the first input
    rank: int = 6  # the highest; more axes mean batches or flattening, which each library reads its own way

    def require(self, case: Case, function: str) -> None:
        """Raises `ConfigurationError`. A broken rule passes, since to refuse it is the library's job."""
        spec = SPECS[case.op]
        for name in sorted(case.tensors.keys() - self.tensors.split()):
            unsupported(f"{function} takes no {name}")
        defaults = {field.name: field.default for field in fields(spec.params)}
        for name, value in case.params.items():
            given = tuple(value) if isinstance(value, list) else value
            if name not in self.params.split() and given != defaults.get(name):
                unsupported(f"{function} takes no {name}")
        if (activation := case.params.get("activation")) and activation[
            "function"
        ] not in ACTIVATIONS.split():
            unsupported(f"{function} has no {activation['function']}")
        if (dtype := spec.lead(case).dtype) not in self.dtypes:
            unsupported(f"this target does not give {dtype} to {function}")
        if max(map(rank_of, case.tensors.values())) > self.rank and spec.flaw(case) != "rank":
            unsupported(f"this target gives at most {self.rank} dimensions to {function}")
