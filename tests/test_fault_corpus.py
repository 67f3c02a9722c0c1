"""The planted faults of docs/detection.md keep up with the library's source."""

import pytest

from benchmarks.faults.planting import AS_DESKTOP, check_applies, load_corpus
from property_tests.operators import SUITES


@pytest.mark.parametrize("fault", [AS_DESKTOP, *load_corpus().values()], ids=lambda fault: fault.name)
def test_a_fault_applies_to_the_source_and_meets_its_suite(fault):
    check_applies(fault)
    assert fault.new != fault.old
    assert any(map(fault.is_tried_on, SUITES[fault.suite]))
