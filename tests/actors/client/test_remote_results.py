"""A large result stays on its node until the caller wants it."""

import asyncio
import os
import threading

import numpy as np
import pytest

import actorrt
from actorrt._util import linux
from actorrt.actors.client import session
from actorrt.actors.client.unfetched_calls import Unfetched
from actorrt.actors.futures import AnyLoopFuture
from actorrt.testing import Cluster
from actorrt.wire import messages as m
from actorrt.wire.attachments import Attachments
from tests.support import overview, until
from tests.workers import Plain

SIZE = 4 << 20


class Maker(Plain):
    def make(self, n, inside=None):
        return np.full(SIZE, n, np.uint8), inside


def summary(result):
    return len(result[0]), int(result[0][-1])


@pytest.fixture
def received(monkeypatch):
    """The sizes of the buffers that this process reads from its sockets."""
    sizes, on_blob = [], Attachments.on_blob
    monkeypatch.setattr(
        Attachments, "on_blob", lambda self, body: sizes.append(len(body)) or on_blob(self, body)
    )
    return sizes


async def stored_on(node):
    [store] = [listed["store"] for listed in (await overview())["nodes"] if listed["id"] == node.id]
    return store["originals"] if store else 0


async def has_stored(node, count):
    return await stored_on(node) == count


async def test_a_large_result_crosses_the_network_only_for_those_who_want_it(received):
    async with Cluster() as cluster:
        await cluster.add_node()
        far = await cluster.add_node(resources={"far": 1})
        await actorrt.init()
        there = actorrt.options(resources={"far": 0.1})
        maker, user, near = await there.spawn(Maker), await there.spawn(Plain), await actorrt.spawn(Plain)

        calls = [maker.make(n, await actorrt.put(n)) for n in range(8)]
        assert await user.run(summary, calls[0]) == await near.run(summary, calls[0]) == (SIZE, 0)
        assert await near.run(lambda *both: list(map(summary, both)), *calls[6:]) == [(SIZE, 6), (SIZE, 7)]
        await actorrt.kill(maker)
        assert await user.run(lambda made: actorrt.block(actorrt.get(made[1])), calls[5]) == 5
        assert sum(received) < SIZE and all(isinstance(call, Unfetched) for call in calls)
        await until(lambda: has_stored(far, 8))

        array, inside = await calls[0]
        array[0] = 9
        assert summary((array,)) == (SIZE, 0) and await actorrt.get(inside) == 0
        assert summary(await asyncio.to_thread(actorrt.block, calls[1])) == (SIZE, 1)
        assert summary(calls[2].result()) == (SIZE, 2)
        await until(calls[3].done)
        called = threading.Event()
        calls[4].add_done_callback(lambda _: called.set())
        await until(called.is_set)
        assert 5 * SIZE < sum(received) < 6 * SIZE
        assert await near.run(lambda made: made[0][0], calls[0]) == 9
        del calls[5]
        calls.pop(5).cancel()
        await until(lambda: has_stored(far, 1))

        maker = await there.spawn(Maker)
        awaited = [maker.make(1)]
        await awaited[0]
        awaited.append(maker.make(2))
        assert summary(await awaited[1]) == (SIZE, 2)
        assert [isinstance(call, Unfetched) for call in awaited] == [True, False]
        for _ in range(2):
            passed_on = maker.make(3)
            assert await user.run(summary, passed_on) == (SIZE, 3)
        assert isinstance(passed_on, Unfetched)

        for options in ({}, {"isolate": True}):
            tasks = actorrt.options(num_cpus=0, resources={"far": 0.1}, **options)
            before, made = sum(received), tasks.submit(Maker().make, 4)
            assert await tasks.submit(summary, made) == await actorrt.submit(summary, made) == (SIZE, 4)
            assert await (await there.spawn(Plain, made)).apply(lambda self: summary(self.n)) == (SIZE, 4)
            assert sum(received) - before < SIZE
            assert summary(await made) == (SIZE, 4)
        lasting = await actorrt.options(max_restarts=1).spawn(Plain, maker.make(5))
        retrying = actorrt.options(num_cpus=0, resources={"far": 0.1}, max_retries=1)
        safe = [retrying.submit(Maker().make, 6), (await retrying.spawn(Maker)).make(6)]
        await near.run(lambda *_: None, *safe)

        await cluster.remove_node(far)
        assert [summary(await call) for call in safe] == [(SIZE, 6)] * 2
        with pytest.raises(actorrt.ActorDied):
            await lasting.run(os._exit, 1)
        assert await lasting.apply(lambda self: summary(self.n)) == (SIZE, 5)
        for lost in (near.run(summary, passed_on), passed_on):
            with pytest.raises(actorrt.ObjectLost, match=f"result of Maker.make is lost.*node {far.id}"):
                await lost
    with pytest.raises(actorrt.ObjectLost, match="session has ended"):
        await calls[-1]


async def test_wait_leaves_results_on_their_node_and_a_drain_hands_them_over(received):
    async with Cluster() as cluster:
        await cluster.add_node()
        far = await cluster.add_node(resources={"far": 1})
        await actorrt.init()
        there = actorrt.options(num_cpus=0, resources={"far": 0.1})
        group, near = await there.spawn_group(2, Maker), await actorrt.spawn(Plain)
        calls = [group[0].make(0), there.submit(Maker().make, 1), group[1].make(2), group.make(3)]
        calls += [group.make(4), group.run(lambda: 1 / 0), group.echo(5)]
        assert await actorrt.wait(calls, num_returns=len(calls)) == (calls, [])
        assert all(call.done() for call in calls)
        assert await group.run(summary, actorrt.scatter(calls[3])) == [(SIZE, 3)] * 2
        assert await near.run(summary, calls[0]) == (SIZE, 0)
        assert sum(received) < SIZE
        assert summary(calls[0].result()) == (SIZE, 0) and summary(await calls[1]) == (SIZE, 1)
        assert list(map(summary, calls[3].result())) == [(SIZE, 3)] * 2
        assert isinstance(calls[5].exception(), ZeroDivisionError) and calls[6].result() == [5, 5]

        late = AnyLoopFuture()
        unsent = near.run(lambda made, _: summary(made), group[0].make(6), late)
        await group.echo(None)
        await session.current().head.request(m.Drain(far.id, 0))
        await until(lambda: far.id in session.current().lost_nodes)
        late.set_result(None)
        assert summary(await calls[2]) == (SIZE, 2) and await unsent == (SIZE, 6)
        assert list(map(summary, await calls[4])) == [(SIZE, 4)] * 2


async def test_a_caller_on_no_node_gets_values_and_results(monkeypatch):
    async with Cluster() as cluster:
        await cluster.add_node()
        monkeypatch.setattr(linux, "local_socket_scope", lambda: "another host")
        await actorrt.init()
        array = np.arange(SIZE + 1)
        np.testing.assert_array_equal(await actorrt.get(await actorrt.put(array)), array)
        call = (await actorrt.spawn(Plain)).echo(array)
        np.testing.assert_array_equal(await call, array)
        assert isinstance(call, Unfetched)
