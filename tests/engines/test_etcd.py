"""Agents that find each other through a real etcd."""

import contextlib
import http.server
import json
import os
import shutil
import signal
import subprocess
import textwrap
import threading
import urllib.request

import pytest

from actorrt.gang.rank.ports import claim_port
from tests.launch.agents import OBEDIENT, Agents, launch, names, write_script
from tests.support import descendants, wait_until

pytestmark = pytest.mark.engines


class Etcd:
    def __init__(self, folder):
        assert shutil.which("etcd"), "These tests need etcd: install Debian's etcd-server."
        self.endpoint, self._folder = f"127.0.0.1:{claim_port()}", folder
        self._peer = f"http://127.0.0.1:{claim_port()}"

    def start(self):
        url = f"http://{self.endpoint}"
        flags = f"--listen-client-urls {url} --advertise-client-urls {url} --listen-peer-urls {self._peer}"
        quick = "--heartbeat-interval 20 --election-timeout 200"
        with (self._folder / "etcd.log").open("a") as log:
            self._process = subprocess.Popen(
                ["etcd", *f"{flags} {quick}".split()], cwd=self._folder, stderr=log
            )
        wait_until(lambda: '"true"' in self._get("health"))

    def kill(self):
        self._process.kill()
        self._process.wait()

    def flags(self, nnodes, backend="etcd"):
        words = f"--nnodes {nnodes} --rdzv-backend {backend} --rdzv-endpoint {self.endpoint} --rdzv-id job"
        return [*words.split(), "--rdzv-conf", "last_call_timeout=0"]

    def count(self, method):
        """Of the calls that it has answered since it started."""
        start = f'grpc_server_handled_total{{grpc_code="OK",grpc_method="{method}"'
        return sum(int(it.split()[-1]) for it in self._get("metrics").splitlines() if it.startswith(start))

    def _get(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://{self.endpoint}/{path}", timeout=5) as response:
                return response.read().decode()
        except OSError:
            return ""


@pytest.fixture
def etcd(tmp_path):
    server = Etcd(tmp_path)
    server.start()
    yield server
    server.kill()


def test_agents_elect_one_head_by_either_name_and_the_id_is_free_afterwards(etcd, tmp_path):
    script = write_script(tmp_path, "import os; print('rank', os.environ['RANK'])")
    for _ in range(2):
        with Agents(tmp_path) as agents:
            started = [agents.start(*etcd.flags(3, name), script) for name in ("etcd", "etcd-v2", "etcd")]
            assert [agent.wait(60) for agent in started] == [0, 0, 0]
            assert sorted(agent.output().splitlines()[-1] for agent in started) == [
                "rank 0",
                "rank 1",
                "rank 2",
            ]


def test_another_agent_takes_over_with_the_restart_count_and_the_order(etcd, tmp_path):
    script = write_script(tmp_path, OBEDIENT)
    with Agents(tmp_path, *etcd.flags("1:3"), "--max-restarts", 1) as agents:
        started = []
        for generation, name in enumerate("abc"):
            started.append(agents.start(script, name))
            agents.world(generation)
        (tmp_path / "fail-2-1").touch()
        assert names(agents.world(3)) == ["a", "b", "c"]
        wait_until(lambda: all("1 of 1 restarts used" in agent.output() for agent in started))
        started.pop(0).kill()
        # The heir does not wait for the other, and may or may not get as far as to start alone.
        generation = wait_until(
            lambda: next((n for n in (4, 5) if (tmp_path / f"seen-{n}-1").exists()), 0), 60
        )
        world = agents.world(generation)
        assert names(world) == ["b", "c"]
        assert {seen["TORCHELASTIC_RESTART_COUNT"] for seen in world} == {"1"}
        (tmp_path / f"fail-{generation}-0").touch()
        assert [agent.wait(30) for agent in started] == [1, 1]
        assert all("That was failure 2, with --max-restarts 1." in agent.output() for agent in started)


def test_the_job_goes_on_while_etcd_is_down_and_a_newcomer_waits_for_it(etcd, tmp_path):
    script = write_script(tmp_path, OBEDIENT)
    with Agents(tmp_path, *etcd.flags("2:3"), "--max-restarts", 1) as agents:
        started = [agents.start(script), agents.start(script)]
        agents.world(0)
        etcd.kill()
        (tmp_path / "fail-0-0").touch()
        agents.world(1)
        started.append(agents.start(script))
        wait_until(lambda: "Waiting up to 600 s for the rendezvous" in started[2].output())
        etcd.start()
        assert len(agents.world(2)) == 3
        wait_until(lambda: etcd.count("Range") >= 6)
        etcd.kill()
        agents.finish(*started)
        assert not any("anew" in agent.output() for agent in started)


def test_a_worker_keeps_its_grace_when_the_serving_host_dies_meanwhile(etcd, tmp_path):
    def workers():
        return {json.loads(path.read_text())["pid"] for path in tmp_path.glob("seen-*")}

    with Agents(tmp_path, *etcd.flags("1:2"), "--shutdown-timeout", 60) as agents:
        server = agents.start(write_script(tmp_path, OBEDIENT))
        agents.world(0)
        deaf = "import signal; signal.signal(signal.SIGTERM, lambda *_: open('warned', 'w').close())\n"
        source = deaf + textwrap.dedent(OBEDIENT) + "open('saved', 'w').close()"
        leaver = agents.start(write_script(tmp_path, source, "slow.py"))
        agents.world(1)
        leaver.terminate()
        wait_until((tmp_path / "warned").exists)
        whole_host = [server.pid, *descendants(server.pid)]
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in whole_host:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)
        heir = agents.start("train.py")
        wait_until(lambda: workers().intersection(descendants(heir.pid)))
        agents.finish(heir)
        assert leaver.wait(30) == 1 and (tmp_path / "saved").exists()


def test_etcd_over_tls_with_client_certificates(tmp_path):
    import trustme

    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "own.pem")
    endpoint, script = f"127.0.0.1:{claim_port()}", write_script(tmp_path, "print('ran')")
    serving = f"etcd --listen-client-urls https://{endpoint} --advertise-client-urls https://{endpoint}"
    serving += f" --listen-peer-urls http://127.0.0.1:{claim_port()} --cert-file own.pem --key-file own.pem"
    serving += " --client-cert-auth --trusted-ca-file ca.pem"
    flags = ["--rdzv-backend=etcd", "--rdzv-endpoint", endpoint, "--rdzv-conf"]
    with subprocess.Popen(serving.split(), cwd=tmp_path, stderr=subprocess.DEVNULL) as server:
        try:
            ran = launch(tmp_path, *flags, "protocol=https,ca_cert=ca.pem,ssl_cert=own.pem", script)
            assert (ran.returncode, ran.stdout) == (0, "ran\n")
            for conf in ("protocol=https", "protocol=https,ca_cert=ca.pem", "protocol=http"):
                ran = launch(tmp_path, *flags, f"{conf},join_timeout=0", script)
                assert ran.returncode == 1 and "protocol" in ran.stderr, ran.stderr
        finally:
            server.kill()


@pytest.mark.parametrize(("status", "body"), [(404, b"no"), (200, b"<html>"), (200, b"{}"), (200, b"[1]")])
def test_an_endpoint_that_is_not_etcd_is_named(tmp_path, status, body):
    class Stranger(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Stranger) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        endpoint = f"127.0.0.1:{server.server_port}"
        ran = launch(tmp_path, "--rdzv-backend=etcd", "--rdzv-endpoint", endpoint, write_script(tmp_path, ""))
        server.shutdown()
    assert ran.returncode == 1 and f"{endpoint} does not answer as etcd" in ran.stderr
