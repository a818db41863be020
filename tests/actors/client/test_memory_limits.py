"""A message that does not fit in a process's address space fails alone."""

import asyncio
import contextlib
import os
import resource
import signal

import numpy as np
import psutil
import pytest

import actorrt
from actorrt import tune
from actorrt.actors.client import session
from actorrt.testing import Cluster
from tests.support import descendants, run_script
from tests.workers import Mixed, Plain

MIB = 1 << 20
LARGE = 96 * MIB  # More than malloc may have to spare.


@contextlib.contextmanager
def short_of_memory(pid, room=16 * MIB):
    before = resource.prlimit(pid, resource.RLIMIT_AS)
    resource.prlimit(pid, resource.RLIMIT_AS, (psutil.Process(pid).memory_info().vms + room, before[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_AS, before)


class Holder(Mixed):
    def __init__(self):
        super().__init__()
        self.array = np.ones(LARGE, np.uint8)

    def whole(self):
        return self.array

    def part(self, size):
        return self.array[:size]

    def change(self):
        self.array[:] = 2
        return self.add()

    def items(self):
        yield from (1, self.array, 3)


@pytest.fixture(params=["one node", "two nodes"])
async def either_cluster(request):
    """Gives the options that put an actor on the caller's node, or on another."""
    if request.param == "one node":
        async with actorrt.init(num_cpus=2):
            yield actorrt.options()
        return
    async with Cluster() as cluster:
        await cluster.add_node(num_cpus=1)
        await cluster.add_node(num_cpus=1, labels={"name": "far"})
        async with actorrt.init():
            yield actorrt.options(label_selector={"name": "far"})


async def test_an_actor_that_is_short_of_memory_fails_only_what_does_not_fit(either_cluster):
    actor = await either_cluster.spawn(Holder)
    with short_of_memory(await actor.pid()):
        whole, changed = actor.whole(), actor.change()
        if len(await actorrt.nodes()) == 2:  # The node's store takes it, with no memory of the actor's.
            assert (await whole).max() == 1
        else:
            with pytest.raises(MemoryError, match=r"Holder \(pid \d+\) has no memory to send"):
                await whole
        assert await changed == 1
        stream = actor.items()
        assert await anext(stream) == 1
        with pytest.raises(MemoryError, match=r"Holder \(pid \d+\) has no memory to send"):
            await anext(stream)
        with pytest.raises(MemoryError, match=r"no memory to pickle Holder\.apply's result"):
            await actor.apply(lambda self: self.array[::-1])
        for argument in (np.ones(LARGE, np.uint8), bytes(LARGE)):
            calls = [actor.add(), actor.echo(argument), actor.add()]
            first, error, second = await asyncio.gather(*calls, return_exceptions=True)
            assert isinstance(error, MemoryError) and "no memory to receive" in str(error)
            assert second == first + 1
        with pytest.raises(
            MemoryError, match="no memory to receive"
        ):  # Scalars travel in the message itself.
            await actor.add(*[bytes(200_000)] * 500)
        assert set((await actor.part(MIB)).tolist()) == {2}
    assert (await actor.whole()).min() == 2


@pytest.mark.usefixtures("cluster")
async def test_an_actor_with_no_room_for_a_thread_still_sends_all_of_a_reply():
    actor = await actorrt.spawn(Plain)
    pid = await actor.pid()
    with short_of_memory(pid, room=6 * MIB):
        assert await asyncio.gather(*[actor.run(bytes, 250_000) for _ in range(8)]) == [bytes(250_000)] * 8
        assert psutil.Process(pid).num_threads() == 1


def test_a_caller_that_is_short_of_memory_fails_only_what_does_not_fit(tmp_path):
    source = f"""
        import asyncio, os, resource, numpy as np, psutil, actorrt

        class Source:
            calls = 0
            def count(self, *values):
                self.calls += 1
                return self.calls
            def large(self): return np.ones({LARGE}, np.uint8)
            def items(self): yield from (1, self.large(), 3)
            def fail(self): raise KeyError("k" * 100, self.large())

        async def fails(awaitable, action):
            try:
                await awaitable
            except MemoryError as error:
                assert f"(pid {{os.getpid()}}) has no memory to {{action}}" in str(error), error
            else:
                raise AssertionError(action)

        def leave_room(size):
            limit = psutil.Process().memory_info().vms + size
            resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))

        async def main():
            async with actorrt.init(num_cpus=2):
                plain = await actorrt.spawn(Source)
                retried = await actorrt.options(max_retries=1).spawn(Source)
                array, scalars = np.ones({LARGE}, np.uint8), [bytes(200_000)] * 500
                ref = await actorrt.put(array)
                leave_room(16 << 20)
                for count in (1, 2):  # Before it is connected, and after.
                    for actor in (plain, retried):
                        await fails(actor.count(array), "send the call of Source.count")
                        await fails(actor.count(*scalars), "send the call of Source.count")
                        assert await actor.count() == count
                await fails(plain.large(), "receive")
                await fails(plain.fail(), "receive")
                stream = plain.items()
                assert await anext(stream) == 1
                await fails(anext(stream), "receive")
                assert [item async for item in stream] == [3]
                await fails(actorrt.get(ref), "read a shared value")
                await fails(actorrt.put(array[::-1]), "pickle the value")
                assert await actorrt.get(await actorrt.put(5)) == 5

                leave_room(1 << 40)
                assert await plain.count(*scalars) == 3
                leave_room(16 << 20)  # Now the packer's buffer is large enough, but its copy does not fit.
                await fails(plain.count(*scalars), "send the call of Source.count")
                assert await plain.count() == 4

        asyncio.run(main())
    """
    assert run_script(tmp_path, source).stderr == ""


@pytest.mark.usefixtures("cluster")
async def test_a_daemon_or_a_head_that_is_short_of_memory_fails_only_that_spawn():
    actor = await actorrt.spawn(Plain)
    for name in ("actorrt-node", "actorrt-head"):
        [pid] = descendants(name=name)
        with short_of_memory(pid), pytest.raises(actorrt.ActorDied, match=f"{name}.* no memory to receive"):
            await actorrt.spawn(Plain, bytes(LARGE))
        assert descendants(name=name) == [pid]
    assert await (await actorrt.spawn(Plain)).add() == await actor.add() == 1


@pytest.mark.usefixtures("cluster")
async def test_a_daemon_that_is_short_of_memory_fails_only_that_put():
    ref, current = await actorrt.put(1), session.current()
    current.node = current.node._replace(is_here=False)  # As for a caller on a host that has no node.
    with short_of_memory(*descendants(name="actorrt-node")):
        with pytest.raises(MemoryError, match=r"actorrt-node.* no memory to receive"):
            await actorrt.put(np.ones(LARGE, np.uint8))
        assert await actorrt.get(ref) == 1


@pytest.mark.parametrize("short", ["trial", "controller"])
async def test_a_report_that_does_not_fit_fails_alone(actorrt_session, short):
    def fit(config):
        text = "x" * LARGE
        actorrt.report({"step": 1}, wait=True)
        [controller] = descendants(psutil.Process().parents()[1].pid, "SweepController")
        with short_of_memory(os.getpid() if short == "trial" else controller):
            try:
                actorrt.report({"text": text})
            except MemoryError as error:
                return {"step": 2, "error": str(error)}
        return None

    [trial] = await tune.run(fit, {}, name="run", detached=True, progress=False)
    assert trial.error is None
    assert [(it["step"], it["training_iteration"]) for it in trial.history] == [(1, 1), (2, 2)]
    assert f"no memory to {'send' if short == 'trial' else 'receive'}" in trial.last_result["error"]


@pytest.mark.usefixtures("cluster")
async def test_a_put_is_a_snapshot_even_before_the_daemon_has_answered_the_dial():
    array = np.zeros(3)
    [daemon] = descendants(name="actorrt-node")
    os.kill(daemon, signal.SIGSTOP)
    try:
        putting = asyncio.ensure_future(actorrt.put(array))
        await asyncio.sleep(0)
        array[:] = 1
    finally:
        os.kill(daemon, signal.SIGCONT)
    assert (await actorrt.get(await putting)).tolist() == [0, 0, 0]
