"""The NEON code, on the emulated cores that `make arm` builds."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CHECKS = """
import json, os
import acl_ops
from support import check_bytes, check_half_rounding, check_half_sums, check_tile_tails

device = acl_ops.open_device("cpu")
check_tile_tails(device)
check_half_rounding(device)
check_half_sums(device)
check_bytes(device)
print(json.dumps(device.identity | {"openblas": [name for name in os.environ if "OPENBLAS" in name]}))
"""

pytestmark = pytest.mark.arm


@pytest.mark.parametrize(
    ("core", "vectors"), [("cortex-a53", "128 bits"), ("cortex-a76", "128 bits, dot products, fp16")]
)
def test_the_neon_tiles_are_right(core, vectors):
    environment = os.environ | {
        "PYTHONPATH": f"{ROOT}:{Path(__file__).parent}",
        "OPENBLAS_CORETYPE": "Haswell",
    }
    facts = json.loads(subprocess.check_output([ROOT / "build/arm" / core, "-c", CHECKS], env=environment))
    assert [facts[key] for key in ("name", "family", "vectors", "openblas")] == [
        core,
        "Cortex-A",
        vectors,
        [],
    ]
