import asyncio
import os
import socket
import subprocess
import sys

import numpy as np
import pytest

import actorrt
from tests.support import cli, is_gone, run_script, until
from tests.workers import Mixed, Plain

pytestmark = pytest.mark.network


def on(host, **options):
    return actorrt.options(label_selector={"host": host}, **options)


async def test_calls_values_and_output_cross_hosts(hosts, capsys):
    await actorrt.init()
    assert [node.address.split(":")[0] for node in await actorrt.nodes()] == [
        f"10.77.0.{n}" for n in (1, 2, 3)
    ]
    second, third = [await on(host.name).spawn(Mixed) for host in hosts]
    assert await second.run(lambda: actorrt.block(third.run(socket.gethostname))) == "host3"
    ref = await second.run_async(actorrt.put, np.ones(5_000_000))
    assert (
        await third.run(lambda: actorrt.block(actorrt.get(ref)).sum())
        == (await actorrt.get(ref)).sum()
        == 5e6
    )
    await third.run(print, "from afar")
    await actorrt.kill(third)
    assert "from afar" in capsys.readouterr().out


def test_the_working_directory_is_shipped_to_the_hosts_that_lack_it(hosts, project):
    (project / "model").mkdir()
    (project / ".gitignore").write_text("secret.txt\n")
    for name in ("data.csv", "secret.txt"):
        (project / name).write_text(name)
    source = """
        import os, sys, actorrt
        from actorrt import block, tune
        from model.reader import Reader

        block(actorrt.init(working_dir="."))
        hosts = [{"host": name} for name in ("here", "host2", "host3", "host4")]
        here, there = [block(actorrt.options(label_selector=host).spawn(Reader)) for host in hosts[:2]]
        assert block(here.look()) == (sys.argv[1], "data.csv", True, os.getcwd())
        *seen, folder = block(there.look())
        assert seen == [sys.argv[1], "data.csv", False], seen
        assert block(there.ask_another("host3"))[:3] == (sys.argv[1], "data.csv", False)
        assert block(there.ask_another("here"))[3] == os.getcwd()
        results = block(tune.run(lambda config: {"v": Reader().look()[0]}, {}, label_selector=hosts[2]))
        assert results[0].last_result["v"] == sys.argv[1]
        kept = actorrt.options(name=sys.argv[2], detached=True, max_restarts=1, label_selector=hosts[1::2])
        block(kept.spawn(Reader))
        print(folder)
    """
    module = """
import os, actorrt

class Reader:
    def look(self):
        return {version!r}, open("data.csv").read(), os.path.exists("secret.txt"), os.getcwd()

    def ask_another(self, host):
        os.environ["CHANGED"] = "yes"
        other = actorrt.block(actorrt.options(label_selector={{"host": host}}).spawn(Reader))
        return actorrt.block(other.look())
"""
    folders = []
    for run, version in enumerate(["one", "one", "edited"]):
        (project / "model/reader.py").write_text(module.format(version=version))
        folders.append(run_script(project, source, version, f"run{run}").stdout.strip())
    assert folders[0] == folders[1] != folders[2]
    assert all(folder.startswith(hosts[0].env["ACTORRT_HOME"]) for folder in folders)

    # Its caller is gone, and its new node has never seen its code.
    hosts[1].env["ACTORRT_HOME"], first_home = str(project.parent / "new-home"), hosts[1].env["ACTORRT_HOME"]
    hosts[1].cli("start", "--address", "auto", "--labels", "host=host4")
    hosts[0].cli("stop")
    actorrt.block(actorrt.init())
    assert actorrt.block(actorrt.block(actorrt.get_actor("run0")).look())[0] == "one"
    hosts[1].cli("stop")
    hosts[1].env["ACTORRT_HOME"] = first_home


def test_without_working_dir_a_missing_module_says_how_to_ship_it(hosts, project):
    (project / "mine.py").write_text("class Mine: pass")
    source = """
        import actorrt, mine
        actorrt.block(actorrt.init())
        actorrt.block(actorrt.options(label_selector={"host": "host2"}).spawn(mine.Mine))
    """
    stderr = run_script(project, source, check=False).stderr
    assert f"has no folder {project}" in stderr
    assert "No module named 'mine'" in stderr
    assert "ship it with init(working_dir=...)" in stderr


def test_a_caller_needs_no_node_on_its_host(hosts, tmp_path):
    hosts[0].cli("stop")
    source = (
        "import numpy, actorrt; from actorrt import block; from tests.workers import Plain;"
        "block(actorrt.init());"
        "ref = block(actorrt.put(numpy.ones(1_000_000))); assert block(actorrt.get(ref)).sum() == 1e6;"
        "assert block(block(actorrt.spawn(Plain)).run(lambda: block(actorrt.get(ref)).sum())) == 1e6"
    )
    subprocess.run(
        [*hosts[0].prefix, sys.executable, "-c", source], env={**os.environ, **hosts[0].env}, check=True
    )


async def test_a_partitioned_node_is_given_up_and_returns_as_a_new_one(hosts):
    await actorrt.init()
    fallback = actorrt.options(
        label_selector=[{"host": "host2"}, {"host": "host3"}], max_restarts=1, max_retries=1
    )
    moving, stranded = await fallback.spawn(Plain), await on("host2").spawn(Mixed)
    old_id, old_pid = (await moving.run(actorrt.context)).node_id, await moving.pid()
    ref = await stranded.run_async(actorrt.put, np.ones(1_000_000))

    hosts[0].cut_off()
    pending, fetching = stranded.add(), asyncio.create_task(actorrt.get(ref))
    assert await moving.run(socket.gethostname) == "host3"
    with pytest.raises(actorrt.ActorDied, match="went silent"):
        await pending
    with pytest.raises(actorrt.ObjectLost):
        await fetching
    assert not is_gone(old_pid)

    hosts[0].reconnect()

    async def reborn():
        return [node.id for node in await actorrt.nodes() if node.alive and node.labels["host"] == "host2"]

    assert await until(reborn, timeout=60) != [old_id]
    assert is_gone(old_pid)
    assert await (await on("host2").spawn(Plain)).add() == 1


async def test_a_short_partition_loses_nothing(hosts):
    await actorrt.init()
    actor = await on("host2").spawn(Plain)
    assert await actor.add() == 1
    hosts[0].cut_off()
    calls = [actor.add() for _ in range(100)]
    assert not (await asyncio.wait(calls, timeout=0.3))[0]
    hosts[0].reconnect()
    assert await asyncio.gather(*calls) == list(range(2, 102))


async def test_two_nodes_that_lose_only_each_other_fail_their_calls_and_say_so(hosts):
    await actorrt.init()
    second, third = [await on(host.name).spawn(Plain) for host in hosts]
    assert await second.run(lambda: actorrt.block(third.add())) == 1
    hosts[0].cut_off(hosts[1].ip)
    with pytest.raises(actorrt.ActorDied, match="could not be reached"):
        await second.run(lambda: actorrt.block(third.add()))
    hosts[0].reconnect()
    assert await second.run(lambda: actorrt.block(third.add(0))) in (1, 2)


def test_a_head_on_loopback_is_out_of_reach(hosts):
    cli("start", "--head", "--port", 7500)
    try:
        refused = hosts[0].cli("start", "--address", "10.77.0.1:7500", check=False)
        assert refused.returncode
        assert "--host" in refused.stderr
    finally:
        cli("stop", "--address", "127.0.0.1:7500")
