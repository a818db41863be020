import asyncio
import os
import sys

import psutil
import pytest

import actorrt
from actorrt.actors.client.one_shot import start_one_shot
from tests.support import descendants, is_gone, overview, until
from tests.workers import Mixed, Plain, wait_for_file

pytestmark = pytest.mark.usefixtures("shared_cluster")


async def waiting():
    return (await overview())["waiting"]


async def available():
    [node] = await actorrt.nodes()
    return node.available["CPU"], node.available["a"]


async def test_a_name_has_one_holder_and_is_free_after_its_death():
    first = await actorrt.options(name="counter").spawn(Plain, 5)
    assert await (await actorrt.get_actor("counter")).add() == 6
    with pytest.raises(ValueError, match="get_if_exists"):
        await actorrt.options(name="counter").spawn(Plain)
    with pytest.raises(ValueError, match=r"No live actor is named 'count'\. Names in use: 'counter'"):
        await actorrt.get_actor("count")
    await actorrt.kill(first)
    assert await actorrt.options(name="counter").spawn(Plain) != first


async def test_get_if_exists_makes_one_actor_however_many_race():
    rivals = [await actorrt.spawn(Mixed) for _ in range(3)]
    shared = {"name": "one", "get_if_exists": True}
    local = [actorrt.options(**shared).spawn(Mixed) for _ in range(3)]
    handles = await asyncio.gather(*local, *[rival.create(**shared) for rival in rivals])
    assert len(set(handles)) == 1
    assert sorted([await handle.add() for handle in handles]) == [1, 2, 3, 4, 5, 6]


async def test_a_busy_cluster_queues_and_says_why():
    holder = await actorrt.options(num_cpus=1, resources={"a": 1.5}).spawn(Plain)
    assert await available() == (3, 0.5)
    queued = asyncio.create_task(actorrt.options(resources={"a": 1}).spawn(Plain))
    [entry] = await until(waiting)
    assert "needs {a: 1}" in entry["reason"]
    assert "{a: 0.5}" in entry["reason"]
    await actorrt.kill(holder)
    await actorrt.kill(await queued)
    assert await available() == (4, 2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"num_gpus": 999}, r"needs \{GPU: 999\}, but the most that any node has is \{GPU: 0\}"),
        ({"num_cpus": 5, "resources": {"a": 1}}, r"\{a: 2, CPU: 4\}"),
        ({"resources": {"b": 1}}, r"\{b: 0\}"),
    ],
)
async def test_what_can_never_fit_is_an_error_at_once(options, words):
    with pytest.raises(actorrt.Unschedulable, match=words):
        await actorrt.options(**options).spawn(Plain)
    assert await available() == (4, 2)
    assert await waiting() == []


async def test_waiting_on_ones_own_creator_is_an_error():
    parent = await actorrt.options(num_cpus=3).spawn(Mixed)
    child = await parent.create()
    with pytest.raises(actorrt.Unschedulable, match=r"its own creator, holding \{CPU: 3\}"):
        await child.create(num_cpus=2)


async def test_a_cancelled_spawn_leaves_nothing(tmp_path):
    class Slow:
        def __init__(self):
            (tmp_path / "pid").write_text(str(os.getpid()))
            wait_for_file(tmp_path / "never")

    starting, queued = (asyncio.create_task(actorrt.options(num_cpus=4).spawn(Slow)) for _ in range(2))
    pid = int(await until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))
    queued.cancel()
    starting.cancel()
    await actorrt.options(num_cpus=4).spawn(Plain)
    assert is_gone(pid)


async def test_arguments_are_not_kept_for_an_actor_that_cannot_restart():
    size = 33 << 20  # From 32 MiB, malloc always gives memory back.

    class Forgetful(Plain):
        def __init__(self, data):
            pass

    async def memory_after_spawning(count):
        for _ in range(count):
            await actorrt.spawn(Forgetful, bytes(size))
        await actorrt.free(await actorrt.put(0))  # Through the daemon and the head, so both are idle.
        pids = descendants(name="actorrt-head") + descendants(name="actorrt-node")
        return [psutil.Process(pid).memory_info().rss for pid in pids]

    head_before, daemon_before = await memory_after_spawning(1)
    head, daemon = await memory_after_spawning(2)
    assert head - head_before < size
    assert daemon - daemon_before < size


async def test_context_agrees_between_caller_and_worker():
    [node] = await actorrt.nodes()
    inside = await (await actorrt.spawn(Plain)).run(actorrt.context)
    assert inside == actorrt.context()
    assert (inside.node_id, inside.node_labels, inside.gpu_ids) == (
        node.id,
        {"actorrt.io/node-id": node.id},
        [],
    )


async def test_prints_reach_the_caller_with_a_prefix(capsys):
    def chatter():
        print("one\ntwo")
        os.write(2, b"raw \xff\n")
        sys.stdout.write("unfinished")

    actor = await actorrt.spawn(Plain)
    prefix = f"(Plain pid={await actor.pid()})"
    await actor.run(chatter)
    await actorrt.kill(actor)
    printed = capsys.readouterr()
    assert printed.out == f"{prefix} one\n{prefix} two\n{prefix} unfinished\n"
    assert printed.err == f"{prefix} raw \ufffd\n"


async def test_a_task_returns_raises_or_is_killed(tmp_path):
    def start(function, *args, **extra):
        return start_one_shot(
            function, args, options=actorrt.options(num_cpus=4)._of_worker, label="job", kind="test", **extra
        )

    stuck = start(wait_for_file, tmp_path / "never")
    unplaced, failing = start(print), start(divmod, 1, 0)
    logged = start(
        lambda: print("kept") or actorrt.context().rank, context={"rank": 3}, log_path=f"{tmp_path}/a/log"
    )
    assert await stuck.started == actorrt.context().node_id
    for task in (unplaced, stuck):
        await task.kill()
        with pytest.raises(actorrt.ActorDied, match="killed on request"):
            await task.ended
    assert unplaced.started.cancelled()
    with pytest.raises(ZeroDivisionError):
        await failing.ended
    assert await logged.ended == 3
    assert (tmp_path / "a/log").read_text() == "kept\n"


async def test_many_questions_to_the_head_and_the_node_at_once():
    async def ask():
        for number in range(200):
            assert len(await actorrt.nodes()) == 1
            assert await actorrt.get(await actorrt.put(number)) == number

    await asyncio.gather(*[ask() for _ in range(8)])
