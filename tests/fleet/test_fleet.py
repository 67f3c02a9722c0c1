"""A head and two workers, each on a host of its own, shared by these tests."""

import contextlib
import shutil
import subprocess
import sys

import pytest

from farm.feed import KEPT_BATCHES
from farm.workers.sources import PACKAGES, code_hash
from reports.store import BATCH, Store
from tests.fleet.rack import ROOT, SLOWLY, Fleet, counts, done, summary, verdicts, wait_for

pytestmark = pytest.mark.fleet
FAST, SLOW = "a/target/fast", "b/target/slow"


@pytest.fixture(scope="module")
def fleet():
    with contextlib.closing(Fleet()) as fleet:
        fleet.start_head()
        config = fleet.a.config(fast=0)
        config.write_text(config.read_text() + '[[device]]\nname = "real"\nbackend = "cpu"\n')
        for worker in (fleet.worker(fleet.a, config), fleet.worker(fleet.b, fleet.b.config(slow=SLOWLY))):
            worker.says("Joined")
        yield fleet
        fleet.desk.assert_clean()


def code_tested(folder):
    with Store(folder) as store:
        return {facts["identity"]["code"] for facts in store.devices().values()}


@pytest.mark.parametrize("caller", ["desk", "head"])
def test_a_run_uses_the_workers_and_the_callers_own_devices(fleet, tmp_path, caller):
    host, address = getattr(fleet, caller), "localhost:6379" if caller == "head" else fleet.address
    options = ("--cases", 30, "--device", "target", "--address", address)
    fleet.run(tmp_path, *options, on=host, config=host.config(own=0)).exits(0)
    found = counts(tmp_path)
    assert set(found) == {FAST, SLOW, f"{caller}/target/own"}
    assert all(each == found[FAST] for each in found.values())
    assert found[FAST]["pass"] + found[FAST]["rejected"] == 30
    assert code_tested(tmp_path) == {code_hash()}


def test_boards_test_the_callers_code_and_keep_compiled_kernels(fleet, tmp_path):
    def run_edited(name, file, edit=lambda text: text + "# edited\n"):
        checkout = tmp_path / name
        for package in PACKAGES:
            shutil.copytree(ROOT / package, checkout / package, ignore=shutil.ignore_patterns("__pycache__"))
        (checkout / file).write_text(edit((checkout / file).read_text()))
        fleet.run(checkout / "out", "--cases", 4, "--device", "real", PYTHONPATH=checkout).exits(0)
        script = "from farm.workers.sources import code_hash; print(code_hash())"
        expected = subprocess.check_output([sys.executable, "-c", script], cwd=checkout, text=True).strip()
        assert code_tested(checkout / "out") == {expected} != {code_hash()}
        return {path: path.stat().st_mtime_ns for path in fleet.a.home.glob(".cache/acl_ops/cpu/*")}

    compiled = run_edited("first", "property_tests/fills.py")
    assert compiled and run_edited("second", "acl_ops/rules.py") == compiled
    third = run_edited("third", "acl_ops/cpu/formulas.py", lambda text: text.replace("= 4096", "= 2048"))
    assert third.keys() > compiled.keys()


def test_a_slow_board_holds_up_no_other(fleet, tmp_path):
    cases = (KEPT_BATCHES + 8) * BATCH
    with fleet.slowed():
        run = fleet.run(tmp_path, "--cases", cases, "--device", "target")
        wait_for(lambda: done(tmp_path, FAST) == cases)
        assert done(tmp_path, SLOW) < 4 * BATCH  # further behind than batches are kept for
    run.exits(0)
    assert verdicts(tmp_path, SLOW) == verdicts(tmp_path, FAST)


def test_a_board_that_joins_in_mid_run_is_put_to_work(fleet, tmp_path):
    with fleet.slowed():
        run = fleet.run(tmp_path, "--cases", 200, "--device", "target")
        wait_for(lambda: done(tmp_path, SLOW))
        late = fleet.worker(fleet.b, fleet.b.config(late=0))
        wait_for(lambda: done(tmp_path, "b/target/late"))
    run.exits(0)
    late.terminate()
    late.exits(0)
    assert counts(tmp_path)["b/target/late"] == counts(tmp_path)[FAST]


def test_an_absent_device_makes_the_run_incomplete(fleet, tmp_path):
    config = fleet.desk.config(expect=[FAST, "c/target/fast"])
    output = fleet.run(tmp_path, "--cases", 10, "--device", "fast", "--patience", 1, config=config).exits(3)
    assert "c/target/fast" in output and not summary(tmp_path)["complete"]


def test_a_device_serves_one_run_at_a_time(fleet, tmp_path):
    first, second, third = (tmp_path / name for name in ("first", "second", "third"))
    with fleet.slowed():
        holder = fleet.run(first, "--cases", 1000, "--device", "slow")
        wait_for(lambda: done(first, SLOW))
        impatient = fleet.run(second, "--cases", 10, "--device", "slow", "--patience", 1)
        waiting = fleet.run(third, "--cases", 10, "--device", "slow")
        assert "busy with another run" in impatient.exits(3)
        assert done(second, SLOW) == done(third, SLOW) == 0
        holder.kill()
    waiting.exits(0)


def test_two_boards_cannot_share_a_name(fleet):
    output = fleet.worker(fleet.desk, fleet.desk.config(host="a", fast=0)).exits(2)
    assert f"{fleet.a.ip} already offers {FAST}" in output


def test_a_wrong_token_is_refused(fleet, tmp_path):
    assert "refuses this machine's token" in fleet.run(tmp_path, RAY_AUTH_TOKEN="wrong").exits(2)
    options = ("--address", fleet.address, "--config", fleet.desk.config(one=0))
    assert "copy the token file" in fleet.desk.farm("worker", *options, RAY_AUTH_TOKEN="wrong").exits(2)
    assert (fleet.head.home / ".ray/auth_token").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("pretence", "remedy"),
    [
        ("import ray; ray.__version__ = '2.0.0'", "pip install ray=="),
        (
            "import platform; platform.python_version = lambda: '3.99.0'",
            "install the farm here under Python 3.",
        ),
    ],
)
def test_mismatched_versions_get_a_remedy(fleet, tmp_path, pretence, remedy):
    (tmp_path / "sitecustomize.py").write_text(pretence)
    assert remedy in fleet.run(tmp_path / "out", PYTHONPATH=f"{tmp_path}:{ROOT}").exits(2)


def test_a_wrong_address_gets_a_remedy(fleet):
    def complaint(port):
        options = ("--address", f"{fleet.head.ip}:{port}", "--config", fleet.desk.config(one=0))
        return fleet.desk.farm("worker", *options).exits(2)

    assert "start `farm head` there" in complaint(8000)
    mute = "import socket as s, signal; held = s.create_server(('', 8000)); print('ready'); signal.pause()"
    server = fleet.head.start(sys.executable, "-uc", mute).says("ready")
    assert "does not answer as `farm head` does" in complaint(8000)
    server.kill()
    assert "choose another --address" in fleet.head.farm("head").exits(2)
