import asyncio
import contextlib
import os
import pickle
import signal
import threading

import numpy as np
import pytest

import actorrt
from tests.support import until
from tests.workers import Mixed


async def test_items_pass_between_processes_in_order(shared_cluster):
    async def fill(queue):
        for item in (None, np.arange(1 << 20), lambda: "a closure"):
            await queue.put(item)

    queue, producer, consumer = actorrt.Queue(1), await actorrt.spawn(Mixed), await actorrt.spawn(Mixed)
    filling = producer.run_async(fill, queue)
    assert await queue.get() is None
    array = await consumer.run(lambda queue: actorrt.block(queue.get()), queue)
    array += 1
    assert array[-1] == 1 << 20
    assert (await queue.get())() == "a closure"
    await filling
    await queue.put("there is room", timeout=0)
    assert await queue.get(timeout=0) == "there is room"
    with pytest.raises(TimeoutError, match="still empty"):
        await queue.get(timeout=0.01)
    with pytest.raises(TypeError, match="Cannot pickle the item"):
        await queue.put(threading.Lock())
    with pytest.raises(ValueError, match="maxsize"):
        actorrt.Queue(-1)


class Canceller:
    """Cancels sooner after each success and later after each cancellation, and so stays near the race."""

    def __init__(self):
        self.turns = self.cancelled = 0

    async def run(self, work):
        """The result in a list, which is empty if the cancellation came in time."""
        task = asyncio.ensure_future(work)
        for _ in range(self.turns):
            await asyncio.sleep(0)
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            result = await task
            self.turns -= 1
            return [result]
        self.turns, self.cancelled = self.turns + 1, self.cancelled + 1
        return []


async def test_a_cancellation_at_any_moment_neither_loses_nor_adds_an_item(shared_cluster):
    queue, putting, getting, added, taken = actorrt.Queue(), Canceller(), Canceller(), [], []
    await queue.qsize()
    while len(added) < 100:
        n = len(added) + putting.cancelled
        added += [n for _ in await putting.run(queue.put(n))]
    assert await queue.qsize() == 100
    while len(taken) < 99:
        taken += await getting.run(queue.get())
    assert [*taken, await queue.get()] == added
    assert await queue.qsize() == 0
    assert min(putting.cancelled, getting.cancelled) >= 99


async def test_a_caller_that_gives_up_or_dies_while_it_waits_changes_nothing(shared_cluster):
    async def wait_on(empty, full):
        waiting = asyncio.gather(empty.get(), full.put("never"))
        await asyncio.sleep(0)
        await asyncio.gather(empty.qsize(), full.qsize())  # So both have arrived.
        assert not waiting.done()
        os.kill(os.getpid(), signal.SIGKILL)

    empty, full, doomed = actorrt.Queue(), actorrt.Queue(1), await actorrt.spawn(Mixed)
    await full.put("first")
    with pytest.raises(TimeoutError):
        await full.put("never", timeout=0.01)
    with pytest.raises(actorrt.ActorDied):
        await doomed.run_async(wait_on, empty, full)
    await empty.put("kept")
    assert (await empty.get(), await full.get()) == ("kept", "first")
    await full.put("second")
    assert await full.get() == "second"


class Threaded:
    def __init__(self):
        self.barrier = threading.Barrier(3)
        self.gate = threading.Event()
        self.started = []

    def meet(self):
        self.barrier.wait()
        return threading.get_ident()

    def hold(self, name):
        self.started.append(name)
        self.gate.wait()

    def idents(self):
        yield threading.get_ident()

    def stop(self):
        raise StopIteration

    async def main_ident(self):
        return threading.get_ident()

    async def count_started(self):
        return len(self.started)

    async def release(self):
        self.gate.set()


async def test_plain_methods_run_on_threads_and_actors_lists_them(shared_cluster):
    actor = await actorrt.options(threads=3, name="pool", num_cpus=1).spawn(Threaded)
    idents = set(await asyncio.gather(*(actor.meet() for _ in range(6))))
    assert len(idents) == 3
    assert await actor.main_ident() not in idents
    assert {ident async for ident in actor.idents()} < idents
    with pytest.raises(RuntimeError, match="StopIteration"):
        await actor.stop()

    *running, queued = [actor.hold(n) for n in range(4)]

    async def all_started():
        return await actor.count_started() == 3

    await until(all_started)
    queued.cancel()
    await actor.count_started()
    await actor.release()
    await asyncio.gather(*running, *(actor.meet() for _ in range(3)))
    assert await all_started()

    actorrt.Queue()
    first, second = await pickle.loads(pickle.dumps(actorrt.actors))()
    assert (first.class_name, first.name, first.state) == ("Threaded", "pool", "alive")
    assert (first.resources, first.node_id) == ({"CPU": 1}, actorrt.context().node_id)
    assert second.class_name == "Queue"
    await actorrt.kill(actor)
    assert [it.id for it in await actorrt.actors()] == [second.id]
