import contextlib

import pytest

from tests.fleet.rack import Rack


@pytest.fixture
def rack():
    with contextlib.closing(Rack()) as rack:
        yield rack
