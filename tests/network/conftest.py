"""A cluster whose hosts are network namespaces. The test's own namespace is the first host."""

import re

import pytest

import actorrt
from tests.network.hosts import HEAD_HOST, Host, bridged
from tests.support import cli


@pytest.fixture(scope="module")
def bridge():
    with bridged():
        yield


@pytest.fixture
def project(tmp_path):
    """A folder that only the caller's host has."""
    (folder := tmp_path / "only-here" / "project").mkdir(parents=True)
    return folder


@pytest.fixture
def hosts(bridge, project, tmp_path, monkeypatch, isolated):
    """Two hosts that have joined a head on this one, whose node timeout is two seconds."""
    started = cli("start", "--head", "--host", HEAD_HOST, "--node-timeout", 2, "--labels", "host=here").stdout
    address = re.search(r"--address (\S+)", started)[1]
    monkeypatch.setenv("ACTORRT_ADDRESS", address)
    made = [Host(number, project.parent, tmp_path / f"home{number}") for number in (2, 3)]
    for host in made:
        host.cli("start", "--address", address, "--labels", f"host={host.name}")
    yield made
    actorrt.block(actorrt.shutdown())
    monkeypatch.delenv("ACTORRT_ADDRESS")
    for host in made:
        host.close()
    cli("stop")
