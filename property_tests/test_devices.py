"""`pytest property_tests`: the farm's properties in this process, on this machine's devices."""

import json
import os
from functools import cache

import hypothesis
import pytest

from farm.config import Config
from farm.discovery import local_devices
from farm.workers.device import LIBRARY_BACKENDS
from farm.workers.session import create_target
from property_tests.operators import FAMILIES
from property_tests.properties import check
from property_tests.strategies import QUIET, cases
from property_tests.trial import Trial

MISSING = []
DEVICES = {device.id: device for device in local_devices(Config(), (), MISSING.append)}


@cache
def target(device_id):
    return create_target(DEVICES[device_id])


@pytest.mark.parametrize("backend", LIBRARY_BACKENDS)
def test_back_end_is_present(backend):
    present = any(device.backend == backend for device in DEVICES.values())
    if not present and not os.environ.get("CI"):
        pytest.skip("; ".join(MISSING))
    assert present, MISSING


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("device_id", DEVICES)
def test_properties_hold(device_id, family):
    ops = FAMILIES[family].ops

    @hypothesis.settings(QUIET, max_examples=round(15 * sum(ops.values())))
    @hypothesis.given(cases(list(ops)))
    def holds(case):
        fault = check(target(device_id), Trial.of(case)).fault
        assert fault is None, f"{fault.message}\nFor farm repro: {json.dumps(case.to_dict())}"

    holds()
