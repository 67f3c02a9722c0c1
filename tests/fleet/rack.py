"""Hosts in network namespaces, on a switch of their own that leads nowhere else."""

import contextlib
import json
import os
import secrets
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from reports.store import Store, StoreError

ROOT = Path(__file__).parents[2]
FARM = (sys.executable, "-P", "-m", "farm")
SLOWLY = 0.5  # seconds a case
PLAN = ("--op", "WeightsReshape", "--seed", 1)


def ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not within {seconds} s"
        time.sleep(0.1)
    return value


def done(folder, device):
    """How many results a run, which may be under way, has stored for the device."""
    with contextlib.suppress(StoreError, sqlite3.OperationalError), Store(folder) as store:
        return store.done(device)
    return 0


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def counts(folder):
    return {device["id"]: device["counts"] for device in summary(folder)["devices"]}


def verdicts(folder, device):
    with Store(folder) as store:
        return store.results(device)["verdict"].tolist()


class Command(subprocess.Popen):
    def __init__(self, arguments, log, **options):
        self._log = log
        with log.open("wb") as stream:
            super().__init__(
                list(map(str, arguments)), stdout=stream, stderr=stream, start_new_session=True, **options
            )

    @property
    def output(self):
        return self._log.read_text()

    def says(self, text, times=1):
        wait_for(lambda: self.output.count(text) >= times or self.poll() is not None)
        assert self.output.count(text) >= times, self.output
        return self

    def exits(self, status):
        assert self.wait(150) == status, self.output
        assert "Traceback" not in self.output, self.output
        return self.output

    def interrupt(self):
        """As Ctrl-C does."""
        os.killpg(self.pid, signal.SIGINT)


class Host:
    def __init__(self, rack, name, number):
        self.name, self.ip, self._rack = name, f"10.77.0.{number}", rack
        self.namespace, self._port = f"{rack.switch}-{number}", f"port{number}"
        self.home, self.temp = rack.folder / name, rack.folder / name / "tmp"
        self.temp.mkdir(parents=True)
        self._commands = []
        ip("netns", "add", self.namespace)
        ip(
            "-n",
            rack.switch,
            "link",
            "add",
            self._port,
            "up",
            "type",
            "veth",
            "peer",
            "eth0",
            "netns",
            self.namespace,
        )
        ip("-n", self.namespace, "address", "add", f"{self.ip}/24", "dev", "eth0")
        for interface in ("lo", "eth0"):
            ip("-n", self.namespace, "link", "set", interface, "up")
        self.plug_in()

    def plug_in(self):
        ip("-n", self._rack.switch, "link", "set", self._port, "master", "switch")

    def cut_off(self):
        """Silently: the link stays up, and packets vanish."""
        ip("-n", self._rack.switch, "link", "set", self._port, "nomaster")

    def start(self, *arguments, **environment):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "XDG_"))}
        own = {"HOME": self.home, "TMPDIR": self.temp, "PYTHONPATH": ROOT, "COLUMNS": "200", **environment}
        log = self.home / f"{len(self._commands)}.log"
        command = ["ip", "netns", "exec", self.namespace, *arguments]
        self._commands.append(Command(command, log, env=inherited | own, cwd=self.home))
        return self._commands[-1]

    def farm(self, *arguments, **environment):
        return self.start(*FARM, *arguments, **environment)

    def config(self, *, expect=(), host=None, **boards):
        """A farm.toml with simulated boards, each given as NAME=SECONDS_PER_CASE."""
        text = f'host = "{host or self.name}"\ndiscover = false\nexpect = {list(expect)}\n'
        for name, seconds in boards.items():
            text += f'[[device]]\nname = "{name}"\ntarget = "tests.fleet.boards:Board"\n'
            text += f'options = {{seconds = {seconds}, brake = "{self._rack.brake}"}}\n'
        path = self.home / f"farm-{len(self._commands)}.toml"
        path.write_text(text)
        return path

    def processes(self):
        return [int(pid) for pid in ip("netns", "pids", self.namespace).split()]

    def assert_clean(self):
        with contextlib.suppress(AssertionError):
            wait_for(lambda: not self.processes() and not any(self.temp.iterdir()), 15)
        assert [psutil.Process(pid).cmdline() for pid in self.processes()] == []
        assert list(self.temp.iterdir()) == []

    def power_off(self):
        while pids := self.processes():
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        for command in self._commands:
            command.wait()


class Rack:
    def __init__(self):
        if os.geteuid() or not shutil.which("ip"):
            (pytest.fail if os.environ.get("CI") else pytest.skip)("network namespaces need root and `ip`")
        self.switch, self._hosts = f"farm-{secrets.token_hex(4)}", []
        ip("netns", "add", self.switch)
        ip("-n", self.switch, "link", "add", "switch", "up", "type", "bridge")
        self.folder = Path(tempfile.mkdtemp(prefix="rack-"))  # short, as it is to hold sockets
        self.brake = self.folder / "brake"

    @contextlib.contextmanager
    def slowed(self):
        """Boards are slow only in here: a test can act in mid-run, and need not wait long for the end."""
        self.brake.touch()
        try:
            yield
        finally:
            self.brake.unlink()

    def host(self, name):
        self._hosts.append(Host(self, name, len(self._hosts) + 1))
        return self._hosts[-1]

    def close(self):
        for host in self._hosts:
            host.power_off()
            ip("netns", "delete", host.namespace)
        ip("netns", "delete", self.switch)
        shutil.rmtree(self.folder)


class Fleet(Rack):
    """A head, two boards whose workers tests start, and a desk that is no node."""

    def __init__(self):
        super().__init__()
        self.head, self.a, self.b, self.desk = map(self.host, ("head", "a", "b", "desk"))
        self.address = f"{self.head.ip}:6379"

    def start_head(self):
        command = self.head.farm("head").says(f"farm worker --address {self.address}")
        for host in (self.a, self.b, self.desk):
            shutil.copytree(self.head.home / ".ray", host.home / ".ray", dirs_exist_ok=True)
        return command

    def worker(self, host, config):
        return host.farm("worker", "--address", self.address, "--config", config)

    def run(self, out, *options, on=None, config=None, **environment):
        host = on or self.desk
        place = ("--address", self.address, "--config", config or host.config(), "--out", out)
        return host.farm("run", *PLAN, *place, *options, **environment)
