"""Calls from code without `await`, from several loops and threads, and as arguments of other calls."""

import asyncio
import itertools
import queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import actorrt
from actorrt import block
from actorrt.actors.client import arguments
from actorrt.actors.futures import AnyLoopFuture
from tests.workers import Mixed, Plain


class Counter(Mixed):
    def count(self, end, fails=False):
        yield from range(end)
        if fails:
            raise KeyError("at the end")

    def pack(self, *args, **kwargs):
        return args, kwargs


class Keeper:
    def __init__(self, *args, **kwargs):
        self.kept = args, kwargs

    def given(self):
        return self.kept


def in_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def test_listeners_run_once_with_the_outcome_and_chains_need_no_recursion():
    chain = [AnyLoopFuture() for _ in range(5000)]
    for before, after in itertools.pairwise(chain):
        before.listen(lambda ended, after=after: after.finish(ended.outcome[0] + 1, None))
    in_thread(chain[0].finish, 0, None)
    chain[0].finish(7, None)
    assert (chain[0].outcome, chain[-1].outcome) == ((0, None), (4999, None))

    seen, pending = [], AnyLoopFuture()
    arguments.resolve(("a", chain[3], pending), lambda *ready: seen.append(ready))
    arguments.resolve((chain[1], "b"), lambda *ready: seen.append(ready))
    pending.cancel()
    assert seen[0] == ((1, "b"), None) and len(seen) == 2
    assert seen[1][0] is None and isinstance(seen[1][1], asyncio.CancelledError)


def test_a_script_needs_no_await(tmp_path):
    with actorrt.init(num_cpus=2):
        a, b = block([actorrt.spawn(Counter), actorrt.spawn(Counter, 10)])
        assert block([a.add(), b.add()]) == [1, 11] and block((a.add(),)) == [2] and block([]) == []
        ref, value = block(asyncio.gather(actorrt.put(1), a.echo(2)))
        assert block([actorrt.get(ref), a.echo(value)]) == [1, 2]
        assert sorted(map(block, asyncio.as_completed([a.echo(1), b.echo(2)]))) == [1, 2]
        assert block(asyncio.wait_for(a.echo(3), 60)) == 3  # noqa: TID251
        with pytest.raises(TypeError, match="item 1 is 5"):
            block([actorrt.nodes(), 5])

        held = a.hold(tmp_path / "gate")
        for waited in (held, [held], [held, actorrt.nodes()]):
            with pytest.raises(TimeoutError, match="keeps running"):
                block(waited, timeout=0.01)
        assert not held.waiters
        quick = b.echo(1), b.echo(2)
        assert block(actorrt.wait([held, *quick], num_returns=2)) == ([*quick], [held])
        assert block(actorrt.wait([held, *quick])) == ([quick[0]], [held, quick[1]])
        for _ in range(2):  # All waits share one listener, and add nothing to it that stays.
            assert block(actorrt.wait([held], timeout=0.01)) == ([], [held])
            assert len(held.waiters) == 1 and not held.replied.waiters
        with pytest.raises(ValueError, match="from 1 to the 1 calls"):
            block(actorrt.wait([held], num_returns=2))
        with pytest.raises(TypeError, match="takes a list of calls"):
            actorrt.as_completed(held)
        with pytest.raises(TypeError, match="unsupported operand"):
            block([held, b.add("text")])
        ending = actorrt.as_completed([held, failing := b.add("text")])
        assert next(ending) is failing and isinstance(failing.exception(), TypeError)
        called = queue.Queue()
        held.add_done_callback(lambda call: called.put((call.result(), block(b.echo("nested")))))
        (tmp_path / "gate").touch()
        assert called.get(timeout=30) == (block(held), "nested")
        assert list(ending) == [held]

        assert list(a.count(40)) == list(range(40))
        with pytest.raises(KeyError, match="at the end"):
            list(a.count(2, fails=True))

        with actorrt.placement_group([{"CPU": 2}]) as group:
            member = block(actorrt.options(num_cpus=2, placement_group=group).spawn(Plain))
            assert block(member.add()) == 1
        with pytest.raises(actorrt.ActorDied):
            block(member.add())
    with pytest.raises(actorrt.ActorrtError, match="no cluster"):
        block(actorrt.nodes())


def test_a_call_outlives_its_loop_and_crosses_threads(tmp_path):
    async def call(method, *args):
        return [method(*args)]

    async def gather(*calls):
        (tmp_path / "gate").touch()
        return await asyncio.gather(*calls)

    async def wait_in_a_thread_while_the_loop_stalls():
        fresh = await actorrt.spawn(Plain)  # Nor is it connected yet.
        assert in_thread(block, [a.echo(1), fresh.echo(a.echo(2))]) == [1, 2]
        with pytest.raises(actorrt.ActorDied):
            in_thread(block, fresh.run(exit))

    def after_a_loop():
        [made] = asyncio.run(call(a.echo, 1))
        return block(made), block(asyncio.gather(actorrt.put(1), a.echo(2)))[1]

    with actorrt.init(num_cpus=2):
        a = block(actorrt.spawn(Plain))
        [first] = asyncio.run(call(a.hold, tmp_path / "gate"))
        others = a.echo(1), in_thread(a.echo, 2)
        assert asyncio.run(gather(first, *others)) == [block(a.pid()), 1, 2]
        assert in_thread(after_a_loop) == (1, 2)
        asyncio.run(wait_in_a_thread_while_the_loop_stalls())


async def test_a_call_as_an_argument_is_replaced_by_its_value(cluster, tmp_path):
    a, b = await asyncio.gather(actorrt.spawn(Counter), actorrt.spawn(Counter))
    a.hold(tmp_path / "gate")
    late, items, array = a.echo(5), [1], np.zeros(100_000)
    packed, written = b.pack(items, late, key=late), b.run(np.copyto, array, late)
    summed, first, dropped, second = b.run(np.add, array, late), b.add(late), b.add(late), b.add(1)
    spawning = asyncio.ensure_future(actorrt.spawn(Keeper, items, late, key=late))
    await asyncio.sleep(0)
    items.append(2)
    array += 1
    dropped.cancel()
    (tmp_path / "gate").touch()
    assert await packed == (([1], 5), {"key": 5})
    assert await written is None and (await summed == 5).all()
    assert (await first, await second, await b.echo(late)) == (5, 6, 5)
    assert await (await spawning).given() == (([1], 5), {"key": 5})
    assert [it.result() async for it in actorrt.as_completed([b.echo(1), b.echo(2)])] == [1, 2]
    assert [n async for n in b.count(a.echo(2))] == [0, 1]

    forever = a.forever()
    failed, cancelled, after = b.add(b.echo(a.add("text"))), b.add(forever), b.add()
    forever.cancel()
    with pytest.raises(TypeError, match="unsupported operand"):
        await failed
    with pytest.raises(TypeError, match="unsupported operand"):
        await actorrt.spawn(Keeper, failed)
    assert await after == 7 and cancelled.cancelled()
    with pytest.raises(TypeError, match=r"args\[1\]\[0\], which is <call of Counter.echo.*whole argument"):
        await b.pack(late, [late])

    with pytest.raises(RuntimeError, match="cannot run"):  # The actor's own loop would have to turn.
        await b.run(lambda: [block(it) for it in asyncio.as_completed([a.echo(1)])])

    def feed_each_other(one, other):
        value = 0
        for _ in range(600):
            value = other.run(abs, one.run(int.__add__, value, 1))
        return block(value)

    chains = [asyncio.to_thread(feed_each_other, *pair) for pair in ((a, b), (b, a))]
    assert await asyncio.gather(*chains) == [600, 600]
