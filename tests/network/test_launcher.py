"""Agents on two hosts, which share nothing but a token."""

import select
import socket

import pytest

from tests.launch.agents import Agents, write_script
from tests.network.hosts import HEAD_HOST, Host

pytestmark = pytest.mark.network

DDP = """
    import os, socket
    import torch

    torch.distributed.init_process_group("gloo")
    torch.manual_seed(rank := torch.distributed.get_rank())
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.25)
    for inputs in torch.utils.data.DataLoader([torch.ones(1)] * 20, num_workers=1):
        optimizer.zero_grad()
        (model(inputs) - 2 - 2 * rank).square().sum().backward()
        optimizer.step()
    print(f"{socket.gethostname()} met at {os.environ['MASTER_ADDR']}: {model.module.weight.item():.3f}")
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
"""


@pytest.fixture
def pair(bridge, project, tmp_path):
    made = [Host(number, project.parent, tmp_path / f"home{number}") for number in (2, 3)]
    yield made
    for host in made:
        host.close()


def start(agents, host, *words):
    return agents.start(*words, env=host.env, prefix=[*host.prefix, f"--wd={agents.folder}"])


@pytest.mark.parametrize("endpoint", ["10.77.0.2", "host2"])
def test_ddp_crosses_hosts_though_each_knows_its_own_name_as_loopback(pair, tmp_path, endpoint):
    for host, other in (pair, pair[::-1]):
        table = tmp_path / f"names-{host.name}"
        table.write_text(f"127.0.0.1 localhost\n127.0.1.1 {host.name}\n{other.ip} {other.name}\n")
        host.run("mount", "--bind", table, "/etc/hosts")
    script = write_script(tmp_path, DDP)
    with Agents(tmp_path, "--nnodes", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", endpoint) as agents:
        started = [start(agents, host, script) for host in pair]
        assert [agent.wait(90) for agent in started] == [0, 0]
        for host, agent in zip(pair, started, strict=True):
            assert f"{host.name} met at 10.77.0.2: 3.000\n" in agent.output()


def test_a_log_reaches_the_run_from_a_host_that_does_not_share_its_folder(pair, project, tmp_path):
    source = """
        import ctypes, os, sys, time
        print("attempt", attempt := os.environ["TORCHELASTIC_RESTART_COUNT"])
        if os.environ["RANK"] == "0":
            time.sleep(600)
        sys.exit("why") if attempt == "0" else ctypes.string_at(0)
    """
    script, runs = write_script(tmp_path, source), project.parent / "runs"
    flags = "--nnodes=2", "--master-addr", pair[0].ip, "--max-restarts=1", "--run-name=r", "--storage", runs
    with Agents(tmp_path, *flags) as agents:
        started = [start(agents, host, "--node-rank", rank, script) for rank, host in enumerate(pair)]
        assert [agent.wait(60) for agent in started] == [1, 1]
    log = pair[0].cli("logs", runs / "r", "--rank", 1).stdout
    assert log.startswith("attempt 0\nwhy\nattempt 1\nFatal Python error: Segmentation fault")


def test_a_host_name_that_does_not_resolve_is_never_looked_up(pair, tmp_path):
    host, script = pair[0], write_script(tmp_path, DDP)
    (tmp_path / "resolv.conf").write_text(f"nameserver {HEAD_HOST}\noptions timeout:1 attempts:1\n")
    (tmp_path / "hosts").write_text("127.0.0.1 localhost\n")
    for name in ("resolv.conf", "hosts"):
        host.run("mount", "--bind", tmp_path / name, f"/etc/{name}")
    with (
        socket.socket(type=socket.SOCK_DGRAM) as name_server,
        Agents(tmp_path, "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1") as agents,
    ):
        name_server.bind((HEAD_HOST, 53))
        agent = start(agents, host, script)
        assert agent.wait(60) == 0 and agent.output().endswith("host2 met at 127.0.0.1: 2.000\n")
        questions = []
        while select.select([name_server], [], [], 0)[0]:
            questions.append(name_server.recv(512))
    # torch's store asks for the name of 127.0.0.1, under any launcher.
    assert [question for question in questions if b"in-addr" not in question] == []
