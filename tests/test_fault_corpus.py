"""The planted faults of docs/detection.md keep up with the library's source."""

import subprocess
import sys

import pytest

from benchmarks.faults.planting import AS_DESKTOP, check_applies, load_corpus
from farm.workers.sources import package_folder
from property_tests.operators import SUITES


@pytest.mark.parametrize("fault", [AS_DESKTOP, *load_corpus().values()], ids=lambda fault: fault.name)
def test_a_fault_applies_to_the_source_and_meets_its_suite(fault):
    check_applies(fault)
    assert fault.new != fault.old
    assert any(map(fault.is_tried_on, SUITES[fault.suite]))


def test_no_fault_uses_a_name_that_its_file_lacks(tmp_path):
    """The farm would find the NameError, and not the fault."""
    for fault in load_corpus().values():
        if fault.file.endswith(".py"):
            source = (package_folder("acl_ops") / fault.file).read_text()
            (tmp_path / f"{fault.name}.py").write_text(fault.applied_to(source))
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--select", "F821", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
