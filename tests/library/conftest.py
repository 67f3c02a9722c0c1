import os
from dataclasses import replace

import pytest

import acl_ops

DEVICES = ["cpu", "cl/pocl", "cl/rusticl-llvmpipe", "gles"]


def open_or_skip(path):
    try:
        return acl_ops.open_device(*path.split("/"))
    except acl_ops.DeviceNotFoundError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(params=DEVICES)
def device(request):
    return open_or_skip(request.param)


@pytest.fixture(params=DEVICES[1:])
def gpu(request):
    return open_or_skip(request.param)


@pytest.fixture
def cpu():
    return acl_ops.open_device("cpu")


@pytest.fixture
def force_limits(monkeypatch):
    return lambda device, **limits: monkeypatch.setattr(device, "limits", replace(device.limits, **limits))
