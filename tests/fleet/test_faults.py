"""After each fault of the infrastructure, a run ends with the results of an undisturbed one."""

import contextlib
import subprocess

import psutil
import pytest

from tests.fleet.rack import FARM, PLAN, ROOT, SLOWLY, Fleet, counts, done, summary, verdicts, wait_for

pytestmark = pytest.mark.fleet
CASES = 200
A, B, LOCAL = "a/target/board", "b/target/board", "desk/target/board"


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    target = ("--target", "board=tests.fleet.boards:Board", "--device", "target")
    command = [*FARM, "run", *PLAN, "--cases", CASES, "--no-ray", *target, "--out", out]
    subprocess.run(list(map(str, command)), cwd=ROOT, check=True)
    ((device, its_counts),) = counts(out).items()
    assert its_counts["pass"] and its_counts["pass"] + its_counts["rejected"] == CASES
    return its_counts, verdicts(out, device)


def assert_undisturbed(folder, devices, undisturbed):
    assert summary(folder)["complete"] and summary(folder)["findings"] == []
    assert {d: (found, verdicts(folder, d)) for d, found in counts(folder).items()} == dict.fromkeys(
        devices, undisturbed
    )


def assert_partial(folder, device, at_least):
    assert not summary(folder)["complete"] and summary(folder)["findings"] == []
    found = counts(folder)[device]
    assert 0 < found["not_run"] == CASES - done(folder, device) <= CASES - at_least
    assert found["fail"] == 0 and (folder / "report.html").exists()


class TestOnAFleet:
    @pytest.fixture(scope="class")
    @staticmethod
    def fleet():
        with contextlib.closing(Fleet()) as fleet:
            fleet.leader = fleet.start_head()
            fleet.workers = {
                host: fleet.worker(host, host.config(board=SLOWLY)) for host in (fleet.a, fleet.b)
            }
            for worker in fleet.workers.values():
                worker.says("Joined")
            yield fleet

    @pytest.fixture
    def under_way(self, fleet, tmp_path, undisturbed):
        """Holds a run in its middle. When the test is over, it must have come out as an undisturbed one."""

        @contextlib.contextmanager
        def start(*options):
            with fleet.slowed():
                run = fleet.run(tmp_path, "--cases", CASES, *options)
                wait_for(lambda: done(tmp_path, A) and done(tmp_path, B))
                yield run

        yield start
        assert_undisturbed(tmp_path, [A, B], undisturbed)
        fleet.desk.assert_clean()

    def test_a_killed_worker(self, fleet, tmp_path, under_way):
        with under_way("--patience", 1) as run:
            before = done(tmp_path, B)
            fleet.workers[fleet.b].kill()
            fleet.b.assert_clean()
        assert "lost" in run.exits(3)
        assert_partial(tmp_path, B, before)
        fleet.workers[fleet.b] = fleet.worker(fleet.b, fleet.b.config(board=SLOWLY)).says("Joined")
        fleet.desk.farm("run", "--resume", tmp_path).exits(0)

    def test_a_board_that_loses_power_and_reboots(self, fleet, under_way):
        with under_way() as run:
            fleet.b.cut_off()
            fleet.b.power_off()
        fleet.b.plug_in()
        fleet.workers[fleet.b] = fleet.worker(fleet.b, fleet.b.config(board=SLOWLY))
        run.exits(0)

    def test_a_short_partition(self, fleet, tmp_path, under_way):
        with under_way() as run:
            fleet.b.cut_off()
        wait_for(lambda: done(tmp_path, A) == CASES)
        assert done(tmp_path, B) < CASES
        fleet.b.plug_in()
        run.exits(0)

    def test_a_partition_that_outlasts_the_runs_patience(self, fleet, tmp_path, under_way):
        worker = fleet.workers[fleet.b]
        with under_way("--patience", 1) as run:
            before, joined = done(tmp_path, B), worker.output.count("Joined")
            fleet.b.cut_off()
        assert "lost" in run.exits(3)
        assert_partial(tmp_path, B, before)
        fleet.b.plug_in()
        worker.says("Joined", joined + 1)
        fleet.desk.farm("run", "--resume", tmp_path).exits(0)

    def test_a_head_that_is_killed_and_started_again(self, fleet, under_way):
        with under_way() as run:
            fleet.leader.kill()
            fleet.head.assert_clean()
        fleet.leader = fleet.start_head()
        run.exits(0)

    def test_sigkill_of_the_run(self, fleet, tmp_path, under_way):
        with under_way() as run:
            run.kill()
        wait_for(lambda: not any(map(is_sandbox, fleet.a.processes() + fleet.b.processes())), 15)
        fleet.desk.farm("run", "--resume", tmp_path).exits(0)


def is_sandbox(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return "farm.workers.child" in psutil.Process(pid).cmdline()


class TestOnEmbeddedRay:
    @pytest.fixture
    def desk(self, rack):
        return rack.host("desk")

    @pytest.fixture
    def under_way(self, rack, desk):
        @contextlib.contextmanager
        def start(out, **environment):
            options = ("--cases", CASES, "--config", desk.config(board=SLOWLY), "--out", out)
            with rack.slowed():
                yield desk.farm("run", *PLAN, *options, **environment), wait_for(lambda: done(out, LOCAL))

        return start

    @pytest.fixture
    def resume(self, desk, undisturbed):
        def resume(out):
            desk.assert_clean()
            desk.farm("run", "--resume", out).exits(0)
            assert_undisturbed(out, [LOCAL], undisturbed)
            desk.assert_clean()

        return resume

    @pytest.mark.parametrize("stop", ["interrupt", "terminate"])
    def test_ctrl_c_and_sigterm(self, tmp_path, under_way, resume, stop):
        with under_way(tmp_path) as (run, before):
            getattr(run, stop)()
            assert "--resume" in run.exits(3)
        assert_partial(tmp_path, LOCAL, before)
        resume(tmp_path)

    def test_sigkill(self, tmp_path, under_way, resume):
        with under_way(tmp_path) as (run, before):
            run.kill()
            run.wait()
        assert before <= done(tmp_path, LOCAL) < CASES
        resume(tmp_path)

    @pytest.mark.parametrize("victim", ["raylet", "gcs_server"])
    def test_the_death_of_ray_itself(self, desk, tmp_path, under_way, undisturbed, victim):
        with under_way(tmp_path) as (run, _):
            next(p for p in map(psutil.Process, desk.processes()) if p.name() == victim).kill()
        run.exits(0)
        assert_undisturbed(tmp_path, [LOCAL], undisturbed)
        desk.assert_clean()

    def test_a_full_disk(self, tmp_path, under_way, resume):
        """It holds Ray's files too."""
        out, filler = tmp_path / "out", tmp_path / "filler"
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "small", tmp_path], check=True)
        try:
            with under_way(out, TMPDIR=tmp_path) as (run, before):
                with pytest.raises(OSError, match="No space"):
                    filler.write_bytes(bytes(2**22))
                assert "--resume" in run.exits(3)
            filler.unlink()
            assert before <= done(out, LOCAL) < CASES and list(tmp_path.iterdir()) == [out]
            resume(out)
        finally:
            subprocess.run(["umount", "--lazy", tmp_path], check=True)
