import asyncio
import gc
import os
import signal
import threading
import time

import numpy as np
import pytest

import actorrt
from actorrt import ActorDied, scatter
from actorrt.testing import Cluster
from tests.support import is_gone, overview, until
from tests.workers import Mixed, wait_for_file


class Member(Mixed):
    def __init__(self, start=0, failing=None):
        super().__init__(start)
        self.rank = actorrt.context().rank
        if failing is not None:
            if self.rank == failing:
                raise KeyError("no such layer")
            threading.Event().wait()

    def where(self):
        context = actorrt.context()
        names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "GROUP_RANK", "TORCHELASTIC_RESTART_COUNT")
        place = [context.rank, context.world_size, context.local_rank, context.node_rank, context.generation]
        assert [int(os.environ[name]) for name in names] == place
        return place

    def pair(self, first, second):
        return first, second

    def count(self):
        yield from range(self.rank)

    def die_or_hang(self, victim):
        if self.rank == victim:
            os.kill(os.getpid(), signal.SIGKILL)
        threading.Event().wait()

    def raise_or_wait(self, culprit, gate):
        if self.rank == culprit:
            raise ValueError("a bad batch")
        wait_for_file(gate)

    def keep(self, array):
        array[0] += self.rank
        self.kept = [*getattr(self, "kept", []), array]

    def backing(self, array, *_):
        """The file of shared memory that an argument lies in."""
        with open("/proc/self/maps") as maps:
            for span, _, _, _, inode, *_ in map(str.split, maps):
                start, end = (int(it, 16) for it in span.split("-"))
                if start <= array.ctypes.data < end:
                    return int(inode), float(array.sum())
        raise AssertionError("it lies in no mapping")


async def test_calls_reach_all_a_slice_or_one_in_rank_order(shared_cluster, caplog):
    np.random.seed(0)
    with pytest.raises(ZeroDivisionError):
        await actorrt.spawn_group(2, Member, scatter([1, actorrt.submit(divmod, 1, 0)]))
    group = await actorrt.spawn_group(3, Member, scatter([10, actorrt.submit(abs, -20), 30]))
    np.random.seed()
    assert len(set(await group.run(lambda: np.random.rand()))) == 3
    assert await group.where() == [[rank, 3, rank, 0, 0] for rank in range(3)]
    assert len(set(await group.run(os.getenv, "MASTER_PORT"))) == 1
    assert await group.add(k=scatter(np.arange(3))) == [10, 21, 32]
    assert (await group[1:].add(), await group[::-1][0].add(), await group[:0].add()) == ([22, 33], 34, [])
    assert (len(group), len(group[1:]), list(group)[-1]) == (3, 2, group[2])
    assert [[n async for n in stream] for stream in group.count()] == [[], [0], [0, 1]]

    assert await group.echo(group[0].add()) == [11, 11, 11]
    assert await group[::-1].pair(scatter(group.add(0)), second=[1]) == [(11, [1]), (22, [1]), (34, [1])]
    assert await group[0].echo(group.add(0)) == [11, 22, 34]
    model = [1]
    assert await group.run(lambda a, b, _: a is b[0], model, [model], scatter(range(3))) == [True] * 3

    with pytest.raises(ValueError, match="2 items for a group of 3"):
        group.add(scatter([1, 2]))
    with pytest.raises(TypeError, match=r"Cannot pickle the group's add's args\[0\]"):
        await group.add(scatter([1, 1, threading.Lock()]))
    with pytest.raises(ZeroDivisionError):
        await group.add(scatter(group.run(lambda n: 1 // n, scatter([1, 0, 1]))))
    gc.collect()
    assert "never retrieved" not in caplog.text
    with pytest.raises(TypeError, match="whole argument of a group's call"):
        await group[0].add(scatter([1]))
    with pytest.raises(AttributeError, match="no method 'nothing'"):
        group.nothing()
    with pytest.raises(IndexError, match="no index 3"):
        group[3]
    assert await group.add(0) == [11, 22, 34]


async def test_a_large_argument_is_copied_once_and_each_member_may_change_it(shared_cluster):
    group, array = await actorrt.spawn_group(3, Member), np.ones(1 << 17)
    source = await actorrt.spawn(Mixed)
    for args in ((array,), (array, scatter([1, 2, 3])), (source.echo(array),)):
        [(inode, total)] = set(await group.backing(*args))
        assert inode and total == 1 << 17
    assert await group.backing(array) == await group.backing(array), "its segment was not reused"

    for value in (5, 6, 7):  # What a member wrote to a segment must not be there when it is reused.
        assert (
            await group.run(lambda it: it.__iadd__(1)[::512].tolist(), array * value)
            == [[value + 1] * 256] * 3
        )
    for value in (1, 2, 3):
        array[:] = value
        sent = group.keep(array)
        array[:] = -1
        await sent
    kept = await group.apply(lambda self: [(it[0], it[-1]) for it in self.kept])
    assert kept == [[(value + rank, value) for value in (1, 2, 3)] for rank in range(3)]


async def test_a_members_forked_child_keeps_a_large_argument_as_it_was(shared_cluster, tmp_path):
    def fork_reader(self, array):
        if (child := os.fork()) == 0:
            wait_for_file(tmp_path / "gate")
            os._exit(int(array.max()))
        self.child = child

    group = await actorrt.spawn_group(2, Member)
    await group.apply(fork_reader, np.full(1 << 17, 7))
    await group.run(len, np.full(1 << 17, 8))
    (tmp_path / "gate").touch()
    assert await group.apply(lambda self: os.waitstatus_to_exitcode(os.waitpid(self.child, 0)[1])) == [7, 7]


async def test_an_error_names_its_rank_and_waits_only_briefly_for_the_others(shared_cluster, tmp_path):
    group = await actorrt.spawn_group(3, Member)
    with pytest.raises(
        ValueError, match=r"(?s)a bad batch.*Member rank 1\. Ranks \[0, 2\] are still"
    ) as raised:
        await group.raise_or_wait(1, tmp_path / "gate")
    assert raised.value.rank == 1
    (tmp_path / "gate").touch()
    assert await group.add() == [1, 1, 1]

    with pytest.raises(KeyError, match="constructor of Member rank 2"):
        await actorrt.options(num_cpus=1).spawn_group(3, Member, failing=2)
    assert (await overview())["available"]["CPU"] == 4
    with pytest.raises(actorrt.Unschedulable, match="group of 5 Member needs 5 bundles"):
        await actorrt.options(num_cpus=1).spawn_group(5, Member)
    for bad, words in (({"max_retries": 1}, "not for groups"), ({"backend": "nccl"}, "'torch' or None")):
        with pytest.raises(ValueError, match=words):
            await actorrt.options(**bad).spawn_group(2, Member)
    with pytest.raises(TypeError, match="takes a size"):
        await actorrt.spawn_group(Member, 2)


async def test_a_death_rebuilds_the_group_until_its_budget_is_spent(shared_cluster):
    group = await actorrt.options(max_restarts=2, num_cpus=1).spawn_group(3, Member)
    last, some, idle, user = group[2], group[:2], await actorrt.spawn(Mixed), await actorrt.spawn(Mixed)
    await idle.apply(setattr, "group", group)
    await user.apply(setattr, "group", group)

    def use(self):
        return actorrt.block([self.group.add(), self.group[1].add()])

    assert await user.apply(use) == [[1, 1, 1], 2]
    for generation, victim in ((1, 1), (2, 0)):
        pids = await group.pid()
        with pytest.raises(ActorDied, match=f"Member rank {victim} .*SIGKILL") as raised:
            await group.die_or_hang(victim)
        assert (raised.value.rank, raised.value.signal, raised.value.restarting) == (victim, 9, True)
        assert await last.where() == [2, 3, 2, 0, generation]
        assert await some.add(0) == [0, 0]
        assert all(map(is_gone, pids))
    assert await idle.apply(use) == [[1, 1, 1], 2]
    assert await user.apply(use) == [[2, 3, 2], 4]
    assert [it["cold_reason"] for it in (await overview())["actors"]] == [None] * 5

    for _ in range(2):
        with pytest.raises(ActorDied, match=r"Member rank 2 .*SIGKILL") as raised:
            await group.die_or_hang(2)
        assert (raised.value.rank, raised.value.restarting) == (2, False)
    await actorrt.kill(group)
    assert (await overview())["available"]["CPU"] == 4


async def test_a_call_never_reaches_two_generations(shared_cluster):
    group = await actorrt.options(max_restarts=-1).spawn_group(3, Member)
    for turn in range(8):
        victim = (await group.pid())[turn % 3]
        os.kill(victim, signal.SIGKILL)
        while turn % 2 and not is_gone(victim):  # Without a turn of the loop, so the death is not yet known.
            time.sleep(0)
        counts = await asyncio.gather(*(group.add() for _ in range(3)), return_exceptions=True)
        counts.append(await group.add())
        assert all(isinstance(it, ActorDied) or len(set(it)) == 1 for it in counts), counts


async def test_a_group_is_named_shared_and_killed_and_ends_with_its_creator(shared_cluster):
    named = actorrt.options(name="learners", get_if_exists=True, num_cpus=2)
    group, same = await asyncio.gather(named.spawn_group(2, Member), named.spawn_group(2, Member))
    assert group == same == await actorrt.get_actor("learners") != group[:1]
    assert [(it.class_name, it.name, it.rank) for it in await actorrt.actors()] == [
        ("Member", "learners", 0),
        ("Member", None, 1),
    ]

    async def find_and_call():
        return await (await actorrt.get_actor("learners")).pid()

    creator = await actorrt.spawn(Mixed)
    pids = await creator.run_async(find_and_call)
    with pytest.raises(ValueError, match="only as a whole"):
        await actorrt.kill(group[1:])
    await actorrt.kill(group)
    assert all(map(is_gone, pids))

    child = await creator.run_async(lambda: actorrt.options(num_cpus=2).spawn_group(2, Member))
    pids = await child.pid()
    await actorrt.kill(creator)
    await until(lambda: all(map(is_gone, pids)))

    async with actorrt.placement_group([{"CPU": 2}] * 2) as reserved:
        inside = actorrt.options(num_cpus=1, placement_group=reserved)
        first = await inside.spawn_group(2, Member)
        second = await inside.spawn_group(2, Member, start=first[0].add(5))
        assert await first.add(scatter(second.add())) == [11, 6]
        with pytest.raises(actorrt.Unschedulable, match="has room for 4"):
            await inside.spawn_group(5, Member)


async def test_in_a_notebook_a_group_ends_with_its_last_handle(shared_cluster, monkeypatch):
    monkeypatch.setattr("actorrt.actors.client.spawning.in_notebook", lambda: True)
    dropped, kept = await actorrt.spawn_group(2, Member), (await actorrt.spawn_group(2, Member))[1:].add
    pids = await dropped.pid()
    del dropped
    await until(lambda: all(map(is_gone, pids)))
    assert await kept() == [1]


async def test_across_nodes_each_gets_one_copy_and_a_lost_one_is_replaced():
    async with Cluster() as cluster:
        await cluster.add_node(num_cpus=0)
        nodes = [await cluster.add_node(num_cpus=2) for _ in range(2)]
        async with actorrt.init(cluster.address):
            group = await actorrt.options(num_cpus=1, strategy="SPREAD", max_restarts=1).spawn_group(
                4, Member, np.ones(1 << 18)
            )
            layout = [[rank, 4, rank % 2, rank // 2] for rank in range(4)]
            assert await group.where() == [[*place, 0] for place in layout]
            a, b, c, d = await group.backing(np.ones(1 << 17))
            assert a == b != c == d and a[0] and c[0]

            made = group[:2].run(np.ones, 1 << 20)
            assert await group[2:].run(len, scatter(made)) == [1 << 20] * 2
            assert "whose result is on its node" in repr(made.parts[0])
            assert [len(it) for it in await made] == [1 << 20] * 2
            assert await (await actorrt.spawn(Mixed)).echo(group.run(abs, -1)) == [1] * 4

            await cluster.add_node(num_cpus=2)
            hanging = group.die_or_hang(None)
            await cluster.remove_node(nodes[1])
            with pytest.raises(ActorDied, match=r"rank [23] .*node"):
                await hanging
            assert await group.where() == [[*place, 1] for place in layout]
            assert await group.apply(lambda self: self.n.sum()) == [1 << 18] * 4
