import asyncio
import contextlib
import os
import signal

import numpy as np
import psutil
import pytest

import actorrt
from actorrt import tune
from actorrt.testing import Cluster
from tests.support import descendants, is_gone, overview, run_script, until
from tests.workers import Mixed, Plain


def on(node, **options):
    return actorrt.options(label_selector={"actorrt.io/node-id": node.id}, **options)


@pytest.fixture
async def pair():
    async with Cluster(node_timeout=2) as cluster:
        nodes = [await cluster.add_node(num_cpus=2, labels={"name": name}) for name in "ab"]
        async with actorrt.init():
            yield cluster, *nodes


async def live_ids():
    return [node.id for node in await actorrt.nodes() if node.alive]


async def test_a_cluster_sets_its_variables_and_leaves_nothing():
    before = dict(os.environ)
    async with Cluster() as cluster:
        home = os.environ["ACTORRT_HOME"]
        assert home != before["ACTORRT_HOME"]
        assert os.environ["ACTORRT_ADDRESS"] == cluster.address
        await actorrt.init()
        assert await actorrt.nodes() == []
        with pytest.raises(actorrt.Unschedulable, match="no node"):
            await actorrt.spawn(Plain)
        node = await cluster.add_node(num_cpus=1, num_gpus=1, resources={"a": 2, "memory": 9})
        await cluster.wait_for_nodes()
        [info] = await actorrt.nodes()
        assert (info.id, info.resources) == (node.id, {"CPU": 1, "GPU": 1, "a": 2, "memory": 9})
        assert psutil.Process(node.pid).name() == "actorrt-node"
        assert await (await actorrt.spawn(Plain)).run(
            lambda: actorrt.block(actorrt.get(actorrt.block(actorrt.put(1))))
        )
        assert await actorrt.get(await actorrt.put(2)) == 2
    assert descendants() == []
    assert dict(os.environ) == before
    assert not os.path.exists(home)


async def test_the_session_fixture_is_ready_to_use(actorrt_session):
    assert await (await actorrt.options(num_cpus=4).spawn(Plain)).add() == 1


async def test_calls_between_nodes_go_over_tcp_and_carry_anything(pair):
    _, _, far = pair
    actor = await on(far).spawn(Plain)
    array = np.arange(5_000_000)
    calls = [actor.echo(array), *[actor.add() for _ in range(1000)]]
    array[:] = 0
    echoed, *counts = await asyncio.gather(*calls)
    assert counts == list(range(1, 1001))
    np.testing.assert_array_equal(echoed, np.arange(5_000_000))
    assert echoed.flags.writeable
    connections = psutil.Process(await actor.pid()).net_connections("tcp")
    assert sorted(entry.status for entry in connections) == ["ESTABLISHED", "LISTEN"]


def read(self, ref):
    self.value = actorrt.block(actorrt.get(ref))
    with open("/proc/self/maps") as maps:
        return int(self.value.sum()), *{line.split()[4] for line in maps if "memfd:actorrt" in line}


def held_by(node):
    count = 0
    for fd in os.scandir(f"/proc/{node.pid}/fd"):
        with contextlib.suppress(FileNotFoundError):
            count += "memfd:actorrt" in os.readlink(fd)
    return count


async def test_a_value_is_copied_once_to_each_node_that_reads_it(pair):
    _, near, far = pair
    ref, small = await actorrt.put(np.arange(3_000_001)), await actorrt.put("small")
    readers = [await on(node).spawn(Plain) for node in (far, far, far, near)]
    assert held_by(far) == 0
    seen = await asyncio.gather(*[reader.apply(read, ref) for reader in readers])
    assert seen[0] == seen[1] == seen[2] != seen[3]
    assert seen[0][0] == seen[3][0] == 3_000_001 * 1_500_000
    assert held_by(far) == 1
    assert await readers[0].run(lambda: actorrt.block(actorrt.get(small))) == "small"
    await actorrt.free(ref)
    assert held_by(far) == held_by(near) == 0
    with pytest.raises(actorrt.ObjectLost):
        await readers[0].apply(read, ref)


async def test_daemons_hang_up_on_each_other_after_a_copy(pair):
    _, _, far = pair
    reader = await on(far).spawn(Plain)
    for number in range(2):
        ref = await actorrt.put(number)
        assert await reader.run(lambda ref=ref: actorrt.block(actorrt.get(ref))) == number
        await until(lambda: sum(bool(it.raddr) for it in psutil.Process(far.pid).net_connections("tcp")) == 1)


async def test_a_killed_daemon_takes_its_actors_and_values_and_the_rest_goes_on(pair):
    cluster, near, far = pair
    doomed = await on(far).spawn(Mixed)
    fallback = [{"name": "b"}, {"name": "a"}]
    moving = await actorrt.options(label_selector=fallback, max_restarts=1, max_retries=1).spawn(Plain, 5)
    pinned = await on(far, max_restarts=1, max_retries=1).spawn(Plain)
    ref, pids, pending = await doomed.run_async(actorrt.put, 1), descendants(far.pid), doomed.forever()
    await cluster.remove_node(far)
    assert all(map(is_gone, pids))
    with pytest.raises(actorrt.ActorDied, match=f"node {far.id}.*lost its daemon"):
        await pending
    assert await moving.add() == 6
    assert (await moving.run(actorrt.context)).node_id == near.id
    with pytest.raises(actorrt.ActorrtError, match="cannot restart"):
        await pinned.add()
    with pytest.raises(actorrt.ObjectLost, match="is gone"):  # Not after trying to reach it.
        await actorrt.get(ref)
    assert [(node.id, node.alive) for node in await actorrt.nodes()] == [(near.id, True), (far.id, False)]


async def test_the_caller_outlives_the_head_node(pair):
    cluster, near, far = pair
    await actorrt.put(1)
    await cluster.remove_node(near)
    assert await actorrt.get(await actorrt.put(2)) == 2
    assert actorrt.context().node_id == far.id
    assert await (await actorrt.spawn(Plain)).add() == 1


async def test_a_silent_node_is_given_up_and_comes_back_as_another(pair, tmp_path):
    _, near, far = pair
    target, zombie = await on(near).spawn(Plain), await on(far).spawn(Mixed)
    pid = await zombie.pid()

    async def call_when_told():
        await target.add()
        while not (tmp_path / "go").exists():
            await asyncio.sleep(0.005)
        for _ in range(2):
            await asyncio.gather(target.add(100), return_exceptions=True)
        (tmp_path / "tried").touch()

    pending = zombie.run_async(call_when_told)
    await until(lambda: target.add(0))
    os.kill(far.pid, signal.SIGSTOP)
    with pytest.raises(actorrt.ActorDied, match="went silent"):
        await pending
    await actorrt.free(await actorrt.put(0))  # Through the head and the daemon, so the news has passed.
    assert await target.add(0) == 1
    (tmp_path / "go").touch()
    await until((tmp_path / "tried").exists)
    assert await target.add(0) == 1

    os.kill(far.pid, signal.SIGCONT)

    async def newcomers():
        return [node for node in await actorrt.nodes() if node.id not in (near.id, far.id)]

    [reborn] = await until(newcomers)
    assert reborn.labels["name"] == "b"
    assert is_gone(pid)
    assert await (await on(reborn).spawn(Plain)).add() == 1


async def test_neither_a_blocked_worker_nor_a_paused_head_is_a_death(pair, tmp_path):
    _, near, far = pair
    actor = await on(far).spawn(Mixed)
    blocked = actor.hold(tmp_path / "gate")
    [head] = descendants(name="actorrt-head")
    for pid, pause_s in ((head, 3), (None, 2.5)):  # Each is longer than the node timeout.
        if pid:
            os.kill(pid, signal.SIGSTOP)
        await asyncio.sleep(pause_s)
        if pid:
            os.kill(pid, signal.SIGCONT)
    (tmp_path / "gate").touch()
    assert await blocked == await actor.pid()
    assert await live_ids() == [near.id, far.id]


async def journaled():
    """The overview without what is measured, which differs from one moment to the next."""
    seen = await overview()
    return {**seen, "nodes": [{**node, "usage": None, "store": None} for node in seen["nodes"]]}


async def test_calls_go_on_without_the_head_and_the_next_head_knows_everything(pair):
    cluster, near, far = pair
    named = await on(far, name="kept", num_cpus=0.5).spawn(Plain)
    crashing, relay = await on(far, max_restarts=1, max_retries=1).spawn(Plain), await on(near).spawn(Plain)
    async with actorrt.placement_group([{"CPU": 1}] * 2, "STRICT_SPREAD") as group:
        await actorrt.options(placement_group=group, num_cpus=1).spawn(Plain)
        ref, before, pid = await actorrt.put("value"), await journaled(), await crashing.pid()

        await cluster.kill_head()
        assert await relay.run(lambda: actorrt.block(named.add())) == 1
        assert await named.run(lambda: actorrt.block(actorrt.get(ref))) == "value"
        os.kill(pid, signal.SIGKILL)
        retried, looked_up = crashing.pid(), asyncio.create_task(actorrt.get_actor("kept"))

        await cluster.restart_head()
        assert await looked_up == named
        assert await retried != pid
        after = await journaled()
        for part in ("nodes", "placement_groups", "available"):
            assert after[part] == before[part]
        assert [actor["id"] for actor in after["actors"]] == [actor["id"] for actor in before["actors"]]
        await cluster.restart_head()
        assert await journaled() == after


async def test_a_new_head_still_has_copies_dropped_when_their_owner_ends(pair):
    cluster, near, far = pair
    owner, reader = await on(near).spawn(Mixed), await on(far).spawn(Plain)

    async def share():
        ref = await owner.run_async(actorrt.put, np.arange(1_000_000))
        await reader.run(lambda: len(actorrt.block(actorrt.get(ref))))
        return ref

    await actorrt.free(await share())  # So the reader's node knows this owner, and holds nothing of it.
    await until(lambda: held_by(far) == 0)
    await cluster.restart_head()
    await share()
    assert held_by(far) == 1
    await actorrt.kill(owner)
    await until(lambda: held_by(far) == 0)


async def test_a_node_that_died_while_the_head_was_down_is_given_up(pair):
    cluster, near, far = pair
    pending = (await on(far).spawn(Mixed)).forever()
    await cluster.kill_head()
    await cluster.remove_node(far)
    await cluster.restart_head()
    assert await live_ids() == [near.id]
    with pytest.raises(actorrt.ActorDied, match="did not come back"):
        await pending


async def test_a_sweep_uses_every_node(pair):
    _, near, far = pair

    def fit(config, offset):
        actorrt.report({"node": actorrt.context().node_id, "x": config["x"] + offset})

    results = await tune.run(
        fit, {"x": tune.grid_search(range(8))}, data={"offset": 1}, num_cpus=2, progress=False
    )
    assert [trial.last_result["x"] for trial in results] == list(range(1, 9))
    assert {trial.last_result["node"] for trial in results} == {near.id, far.id}


async def test_a_caller_stops_using_an_actor_of_its_own_node_once_that_is_declared_dead(pair):
    _, near, far = pair
    maker = await on(far).spawn(Mixed)
    actor = await maker.create(label_selector=[{"name": "a"}, {}], max_restarts=1, max_retries=1)
    assert (await actor.run(actorrt.context)).node_id == near.id
    os.kill(near.pid, signal.SIGSTOP)

    async def has_moved():
        return (await actor.run(actorrt.context)).node_id == far.id

    try:
        await until(has_moved)
    finally:
        os.kill(near.pid, signal.SIGCONT)


async def test_calls_that_a_script_leaves_behind_reach_another_node(pair, tmp_path):
    actor = await on(pair[2], name="sink").spawn(Plain)
    source = """
        import time, actorrt
        actorrt.block(actorrt.init())
        sink = actorrt.block(actorrt.get_actor("sink"))
        for _ in range(20):
            sink.run(time.sleep, 0.02), sink.run(len, bytes(200_000)), sink.add()
    """
    run_script(tmp_path, source)

    async def all_arrived():
        return await actor.add(0) == 20

    await until(all_arrived)
