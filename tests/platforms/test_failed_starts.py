"""When one of our own processes cannot start, the caller's error says why."""

import pytest

import actorrt
from actorrt.testing import Cluster
from tests.support import run_script
from tests.workers import Plain

SABOTAGE = """
import pathlib, sys

def is_named(name):
    return pathlib.Path("/proc/self/comm").read_text().strip() == name

def sabotage(event, arguments):
    if {condition}:
        raise OSError("this build lacks something")

sys.addaudithook(sabotage)
"""
CONDITIONS = {
    "keeper": "event == 'import' and arguments[0] == 'actorrt.head.server'",
    "head": "event == 'open' and 'journal' in str(arguments[0]) and is_named('actorrt-head')",
    "daemon": "event == 'socket.bind' and is_named('actorrt-node')",
    "worker": "event == 'import' and arguments[0] == 'actorrt.actors.worker.call_executor'",
}


@pytest.fixture
def break_in(tmp_path, monkeypatch):
    def install(place):
        (tmp_path / "sitecustomize.py").write_text(SABOTAGE.format(condition=CONDITIONS[place]))
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")

    return install


TRACEBACK = r"(?s)Traceback.*in sabotage.*OSError: this build lacks something"


@pytest.mark.parametrize("place", CONDITIONS)
async def test_the_error_of_a_private_cluster_has_the_traceback(break_in, place):
    break_in(place)
    with pytest.raises(actorrt.ActorrtError, match=TRACEBACK) as caught:
        async with actorrt.init():
            await actorrt.spawn(Plain)
    assert str(caught.value).count("Traceback") == 1


@pytest.mark.parametrize("place", ["head", "daemon"])
async def test_the_error_of_a_node_that_joins_has_the_traceback(break_in, place):
    break_in(place)
    with pytest.raises(actorrt.ActorrtError, match=TRACEBACK):
        async with Cluster() as cluster:
            await cluster.add_node()


@pytest.mark.parametrize("system", ["darwin", "win32"])
def test_other_systems_are_told_at_once_that_linux_is_needed(tmp_path, system):
    ran = run_script(tmp_path, f"import sys; sys.platform = {system!r}; import actorrt", check=False)
    assert f"ImportError: actorrt needs Linux, and this system is {system}." in ran.stderr
