"""One module for each family of operators. Each defines a `Spec`, and is found by being here."""

import importlib
import pkgutil

from property_tests.case import Case
from property_tests.knobs import Settings
from property_tests.spec import Spec

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

FAMILIES = dict(sorted(Spec.families.items()))
SPECS = {op: spec for spec in FAMILIES.values() for op in spec.ops}
SUITES = {
    suite: tuple(op for op, spec in SPECS.items() if suite in (spec.suite, "all"))
    for suite in sorted({"all"} | {spec.suite for spec in SPECS.values()})
}


def features_of(case: Case, method: str | None = None) -> Settings:
    """What regions speak of. The method is known only once a device has seen the case."""
    return SPECS[case.op].features(case) | ({} if method is None else {"method": method or "unknown"})
