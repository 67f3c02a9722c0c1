"""The transport's contract, on a private Ray."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from farm import cluster
from farm.errors import ConnectionLost, DeviceError, UsageError
from farm.feed import draw_batch, pack_trials
from farm.workers.device import Device, Launch
from farm.workers.sandbox import SandboxError
from farm.workers.sources import code_hash
from property_tests.outcome import Kind, Verdict
from tests.fleet.rack import ROOT, wait_for


def board(name, factory="Board", **options):
    launch = Launch(env={"PYTHONPATH": str(ROOT)})
    return Device("here", "target", name, f"tests.fleet.boards:{factory}", options, launch)


QUICK, HANGING = board("quick"), board("hanging", seconds=600)
CRASHING, MISSING = board("crashing", "Crashing"), board("missing", "Missing")
DEVICES = [QUICK, HANGING, CRASHING, MISSING]


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="module")
def transport():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    before = set(psutil.Process().children(recursive=True))
    with tempfile.TemporaryDirectory() as temp:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("RAY_ADDRESS", "127.0.0.1:1")
            patch.setattr(tempfile, "tempdir", temp)
            transport = cluster.embedded(DEVICES)
            transport.environment = dict(os.environ)
        yield transport
        started = set(psutil.Process().children(recursive=True)) - before
        transport.close()
        wait_for(lambda: all(map(gone, started)), 5)
        assert started and not any(Path(temp).iterdir())
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]


@pytest.fixture(scope="module")
def cases(transport):
    return transport.compute(draw_batch, ["WeightsReshape"], 1, 0).packed


def test_a_shared_batch_gives_the_results_of_a_list(transport, cases):
    assert transport.devices() == DEVICES
    bench = transport.bench(QUICK)
    shared, listed = transport.share(pack_trials, cases, 12), pack_trials(cases, 12)
    outcomes = [
        [bench.run(trials, 30, start)[0].outcome for start in range(12)] for trials in (shared, listed)
    ]
    assert outcomes[0] == outcomes[1]
    assert {outcome.verdict for outcome in outcomes[0]} == {Verdict.PASS, Verdict.REJECTED}


def test_a_sandbox_has_the_users_surroundings(transport):
    identity = transport.bench(QUICK).open()
    theirs, ours = json.loads(identity["environment"]), transport.environment
    assert {name for name in theirs | ours if theirs.get(name) != ours.get(name)} <= {
        "PYTHONPATH",
        "LC_CTYPE",
    }
    assert (Path(identity["cwd"]), identity["code"]) == (Path.cwd(), code_hash())


def test_faults_keep_their_kinds(transport, cases):
    (result,) = transport.bench(CRASHING).run(pack_trials(cases, 1), 30)
    assert result.outcome.fault.kind is Kind.CRASH
    with pytest.raises(DeviceError, match="Missing"):
        transport.bench(MISSING).open()
    with pytest.raises(SandboxError, match="ValueError"):
        transport.share(int, "one")
    with pytest.raises(ConnectionLost, match="WorkerCrashed"):
        transport.compute(os._exit, 1)


def test_a_device_is_held_until_closed_even_in_mid_case(transport, cases):
    bench = transport.bench(HANGING)
    sandbox = psutil.Process(int(bench.open()["pid"]))
    with ThreadPoolExecutor() as pool:
        call = pool.submit(bench.run, pack_trials(cases, 1), 600)
        with pytest.raises(ConnectionLost, match="busy with another run"):
            transport.bench(HANGING).open()
        bench.close()
        assert isinstance(call.exception(10), ConnectionLost)
    wait_for(lambda: gone(sandbox), 10)


def test_a_killed_actor_is_a_loss_and_is_not_restarted(transport):
    bench = transport.bench(QUICK)
    sandbox = psutil.Process(int(bench.open()["pid"]))
    sandbox.parent().kill()
    with pytest.raises(ConnectionLost, match="died"):
        bench.open()
    wait_for(lambda: gone(sandbox), 10)
    bench.close()
    assert transport.bench(QUICK).open()["pid"] != str(sandbox.pid)


@pytest.mark.parametrize("address", ["head", "head:", ":6379", "head:port", "head:70000", "ray://head:10001"])
def test_a_malformed_address_is_explained(address):
    with pytest.raises(UsageError, match="expected HOST:PORT"):
        cluster.connect(address, [])


def test_a_missing_token_is_explained(monkeypatch, tmp_path):
    monkeypatch.delenv("RAY_AUTH_TOKEN", raising=False)
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(tmp_path / "token"))
    with pytest.raises(UsageError, match="copy the token file"):
        cluster.connect("127.0.0.1:1", [])


def test_the_commands_and_the_transport_import_no_ray():
    script = (
        "import sys, farm.cluster.commands as c; print('numpy' in sys.modules); import farm.cluster.client;"
    )
    script += "print('ray' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "False"]
