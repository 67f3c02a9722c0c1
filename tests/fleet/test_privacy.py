"""Ray's defaults reach outside the machine. Here it has no route out, and a proxy that tells on it."""

import sys
from pathlib import Path

import psutil
import pytest

from tests.fleet.rack import PLAN, SLOWLY, counts, done, ip, wait_for

PROXY = """
import socket
server = socket.create_server(("127.0.0.1", 3128))
print("ready", flush=True)
while True:
    print("heard", server.accept()[0].recv(200), flush=True)
"""
VIA_PROXY = dict.fromkeys(("http_proxy", "https_proxy"), "http://127.0.0.1:3128") | {"no_proxy": ""}


def unroutable_attempts(command):
    """The kernel counts them for each namespace, even those that would have sent nothing."""
    names, values = Path(f"/proc/{command.pid}/net/snmp").read_text().splitlines()[:2]
    return int(values.split()[names.split().index("OutNoRoutes")])


def listening_addresses(host):
    lines = ip("netns", "exec", host.namespace, "ss", "-Hlntu").splitlines()
    return {line.split()[4].rpartition(":")[0] for line in lines}


def test_two_embedded_runs_stay_on_loopback_and_leave_nothing(rack, tmp_path):
    host, neighbour = rack.host("desk"), rack.host("neighbour")
    ip("-n", host.namespace, "link", "set", "eth0", "down")
    proxy = host.start(sys.executable, "-c", PROXY).says("ready")
    options, folders = (
        ("--cases", 200, "--config", host.config(board=SLOWLY)),
        [tmp_path / "1", tmp_path / "2"],
    )
    with rack.slowed():
        runs = [host.farm("run", *PLAN, *options, "--out", folder, **VIA_PROXY) for folder in folders]
        wait_for(lambda: all(done(folder, "desk/target/board") for folder in folders))
        assert listening_addresses(host) == {"127.0.0.1", "[::ffff:127.0.0.1]"}
        assert [psutil.Process(pid).name() for pid in host.processes()].count("raylet") == 2
    for run in runs:
        assert "ray" not in run.exits(0).lower().split()
    assert counts(folders[0]) == counts(folders[1])
    assert (unroutable_attempts(proxy), proxy.output) == (0, "ready\n")
    assert not (host.home / ".ray").exists()

    # Both detectors do notice.
    host.start(
        sys.executable, "-c", f"import socket; socket.socket().connect_ex(('{neighbour.ip}', 1))"
    ).wait()
    assert unroutable_attempts(proxy) > 0
    host.start(
        sys.executable, "-c", f"import requests; requests.get('http://{neighbour.ip}')", **VIA_PROXY
    ).wait()
    proxy.says("heard").kill()
    host.assert_clean()


@pytest.mark.fleet
def test_a_fleet_contacts_nothing_outside_and_leaves_nothing(rack, tmp_path):
    hosts = head, board, desk = [rack.host(name) for name in ("head", "board", "desk")]
    proxies = [host.start(sys.executable, "-c", PROXY).says("ready") for host in hosts]
    environment, address = VIA_PROXY | {"RAY_AUTH_TOKEN": "a token"}, ("--address", f"{head.ip}:7000")
    leader = head.farm("head", *address, **environment).says("The head is at")
    worker = board.farm("worker", *address, "--config", board.config(one=0), **environment).says("Joined")
    options = ("--cases", 60, "--config", desk.config(), "--out", tmp_path / "run")
    desk.farm("run", *PLAN, *address, *options, **environment).exits(0)
    worker.terminate()
    worker.exits(0)
    leader.interrupt()
    leader.exits(0)
    for host, proxy in zip(hosts, proxies, strict=True):
        assert (unroutable_attempts(proxy), proxy.output) == (0, "ready\n")
        proxy.kill()
        host.assert_clean()


@pytest.mark.fleet
def test_a_fleet_with_tls_runs_and_turns_away_a_worker_without(rack, tmp_path):
    head, board = rack.host("head"), rack.host("board")
    certificate, key = tmp_path / "fleet.crt", tmp_path / "fleet.key"
    names = f"subjectAltName=IP:127.0.0.1,IP:{head.ip},IP:{board.ip}"
    request = ("req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=farm", "-addext", names)
    head.start("openssl", *request, "-out", certificate, "-keyout", key).exits(0)
    token, address = {"RAY_AUTH_TOKEN": "a token"}, ("--address", f"{head.ip}:7000")
    files = {"RAY_TLS_SERVER_CERT": certificate, "RAY_TLS_SERVER_KEY": key, "RAY_TLS_CA_CERT": certificate}
    tls = token | files | {"RAY_USE_TLS": "1"}
    head.farm("head", *address, **tls).says("The head is at")
    worker = ("worker", *address, "--config", board.config(one=0))
    plain, half = board.farm(*worker, **token), board.farm(*worker, **token, RAY_USE_TLS="1")
    board.farm(*worker, **tls).says("Joined")
    options = ("--cases", 10, "--config", head.config(), "--out", tmp_path / "run")
    head.farm("run", *PLAN, *address, *options, **tls).exits(0)
    assert "TLS is set up on both sides or on neither" in plain.exits(2)
    assert "RAY_TLS_SERVER_CERT must name a file" in half.exits(2)
