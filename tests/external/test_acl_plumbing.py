"""The parts of the ACL targets that need no ACL."""

import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from acl_ops import ConfigurationError
from farm.workers.external.acl import NeonTarget
from farm.workers.external.acl.arguments import parameters
from farm.workers.external.acl.mirror import Mirror, elements
from property_tests import StrayWriteError, TensorSpec
from property_tests.guards import Guarded

from .support import CONVOLUTION

SPEC = TensorSpec((2, 3, 4), padding=(1, 2, 0, 1))


def mirrored(array, spec=SPEC, padded_by_acl=()):
    """The mirror, and what ACL would see from the tensor's start on."""
    memory = np.empty(2**16, np.uint8)
    mirror = Mirror({"dst": array}, {"dst": spec}, padded_by_acl, lambda size: memory[:size])
    mirror.push()
    return mirror, memory[mirror.offsets["dst"] :]


def test_a_write_to_padding_reaches_the_farms_guards():
    guarded = Guarded(SPEC)
    guarded.remember()
    mirror, memory = mirrored(guarded.view)
    elements(memory, SPEC, guarded.view.dtype)[...] = 7
    memory[:4] = 0
    mirror.pull()
    assert (guarded.view == 7).all()
    assert guarded.damage(writable=True) == ("in the memory padding of", 1)


def test_padding_that_acl_asked_for_is_its_own_but_what_follows_is_not():
    guarded, grown = Guarded(SPEC), replace(SPEC, padding=(2, 2, 2, 2))
    guarded.remember()
    mirror, memory = mirrored(guarded.view, grown, ["dst"])
    end = 4 * np.prod(grown.padded_shape)
    memory[:end] = 0
    mirror.pull()
    assert (guarded.view == 0).all()
    assert guarded.damage(writable=True) is None
    memory[end] = 0
    with pytest.raises(StrayWriteError, match="after dst"):
        mirror.pull()


def test_an_array_in_another_order_is_copied_by_element():
    array = np.arange(24, dtype=np.float32).reshape(4, 3, 2).T
    dense = TensorSpec(array.shape)
    _, memory = mirrored(array, dense)
    assert (elements(memory, dense, array.dtype) == array).all()


def test_pairs_and_pads_come_in_acls_order():
    words = parameters(CONVOLUTION, "NE")
    assert (words["stride"], words["dilation"], words["pad"]) == ([1, 2], [2, 1], [3, 2, 1, 0])


@pytest.mark.parametrize(
    ("inexpressible", "why"),
    [
        (replace(CONVOLUTION, op="IndirectConvolutionLayer"), "takes no dilation"),
        (replace(CONVOLUTION, op="GEMMConv2d"), "no CLGEMMConv2d"),
        (CONVOLUTION.with_params(pad=[-1, 0, 0, 0]), "unsigned"),
        (CONVOLUTION.with_tensor("src", shape=(2,) * 7), "1 to 6 dimensions"),
    ],
)
def test_what_a_signature_cannot_express_is_unsupported(inexpressible, why):
    with pytest.raises(ConfigurationError, match=f"unsupported: .*{why}"):
        parameters(inexpressible, "CL")


def test_a_missing_acl_says_what_to_do(tmp_path):
    with pytest.raises(RuntimeError, match="run `make acl`"):
        NeonTarget(root=str(tmp_path))
    with pytest.raises(RuntimeError, match="not an ACL source tree"):
        NeonTarget(path=str(tmp_path))


def test_a_crash_of_the_adapter_kills_its_owner_with_the_same_signal():
    program = (
        "from farm.workers.external.acl.adapter import Adapter;"
        "Adapter(['sh', '-c', 'read request; kill -FPE $$'], {}).ask('run')"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGFPE
