"""A shared value lives for as long as a reference to it does, and no longer."""

import asyncio
import copy
import functools
import gc
import os
import pickle
import signal

import pytest

import actorrt
from actorrt.testing import Cluster
from tests.support import run_script, until
from tests.workers import Mixed, Plain, wait_for_file


@pytest.fixture(autouse=True)
def no_collection():
    """Dropping a reference must be enough, with no help from the cycle collector."""
    gc.disable()
    yield
    gc.enable()


class Watched:
    """Looks at a value without keeping it alive."""

    def __init__(self, ref):
        self._uncounted = actorrt.ObjectRef(ref._fetch, ref._sizes)

    async def is_gone(self):
        try:
            await actorrt.get(self._uncounted)
        except actorrt.ObjectLost:
            return True
        return False

    async def is_kept(self, *actors):
        """Whether it outlasts a value that this process and these actors drop later."""
        later = await actorrt.put(0)
        for actor in actors:
            await actor.echo(later)
        later = Watched(later)
        await until(later.is_gone)
        return not await self.is_gone()


async def shared(value="value"):
    """A list with the only reference, which `pop` passes on."""
    ref = await actorrt.put(value)
    return [ref], Watched(ref)


def read(ref):
    return actorrt.block(actorrt.get(ref))


def keep(self, ref):
    self.n = ref


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


class Relay(Mixed):
    def stream(self, *refs):
        yield from refs

    def fail(self, ref):
        raise KeyError(ref)

    def read_on_second_try(self, ref, marker):
        if not marker.exists():
            marker.touch()
            die()
        wait_for_file(f"{marker}.gate")
        return read(ref)


@pytest.mark.usefixtures("shared_cluster")
async def test_a_value_outlives_its_sender_in_calls_replies_and_other_values(tmp_path):
    actor, other = await actorrt.spawn(Relay), await actorrt.spawn(Plain)

    queued, watched = await shared()
    cancelled, never_read = await shared()
    held = actor.hold(tmp_path / "gate")
    actor.echo(cancelled.pop()).cancel()
    sent, in_flight = await shared()
    first = actor.run(read, sent.pop())
    call = actor.run(lambda ref, _: read(ref), queued.pop(), held)
    assert await watched.is_kept() and await in_flight.is_kept()
    (tmp_path / "gate").touch()
    assert await first == await call == "value"
    await until(in_flight.is_gone)
    await until(watched.is_gone)
    await until(never_read.is_gone)

    refs, watched = await shared()
    await actor.apply(keep, copy.deepcopy(refs.pop()))
    assert await watched.is_kept(actor)
    await actor.apply(lambda self: other.apply(keep, vars(self).pop("n")) and None)
    assert await watched.is_kept(actor, other)
    refs.append(await other.apply(lambda self: vars(self).pop("n")))
    assert await watched.is_kept(other)
    try:
        await actor.fail(refs.pop())
    except KeyError as error:
        refs.append(error.args[0])
        error.args = ()  # Its traceback is in a cycle with the call.
    assert await watched.is_kept(actor)
    stream = actor.stream(0, refs.pop())
    assert await anext(stream) == 0
    assert await watched.is_kept(actor)
    outer, outer_watched = await shared({"inner": await anext(stream)})
    assert await watched.is_kept(actor)
    await other.apply(lambda self, ref: keep(self, read(ref)), outer.pop())
    await until(outer_watched.is_gone)
    assert await watched.is_kept(other)
    with pytest.raises(actorrt.ActorDied):
        await other.run(die)
    await until(watched.is_gone)

    made = await actor.run_async(actorrt.put, "made by an actor")
    assert await Watched(made).is_kept(actor)
    made = Watched(made)
    await until(made.is_gone)


@pytest.mark.usefixtures("shared_cluster")
async def test_a_value_outlives_processes_that_are_killed_while_it_travels(tmp_path):
    sender, receiver = await actorrt.spawn(Plain), await actorrt.spawn(Plain)

    def send_and_die(ref):
        actorrt.block(receiver.add())
        receiver.hold(tmp_path / "gate")
        receiver.apply(keep, ref)
        die()

    refs, watched = await shared()
    with pytest.raises(actorrt.ActorDied):
        await sender.run(send_and_die, refs.pop())
    assert await watched.is_kept()
    (tmp_path / "gate").touch()
    await until(lambda: receiver.apply(lambda self: isinstance(self.n, actorrt.ObjectRef)))
    assert await watched.is_kept(receiver)
    await receiver.apply(keep, None)
    await until(watched.is_gone)

    argument, in_constructor = await shared("for every start")
    refs, retried = await shared("for every try")
    actor = await actorrt.options(max_restarts=1, max_retries=1).spawn(Relay, argument.pop())
    await actor.apply(keep, None)
    assert await in_constructor.is_kept(actor)
    call = actor.read_on_second_try(refs.pop(), tmp_path / "tried")
    await until((tmp_path / "tried").exists)
    assert await retried.is_kept()
    (tmp_path / "tried.gate").touch()
    assert await call == "for every try"
    assert await actor.apply(lambda self: read(self.n)) == "for every start"
    await until(retried.is_gone)
    await actorrt.kill(actor)
    await until(in_constructor.is_gone)

    refs, watched = await shared()
    actor = await actorrt.spawn(Plain, refs.pop())
    assert await watched.is_kept(actor)
    await actor.apply(keep, None)
    await until(watched.is_gone)


@pytest.mark.usefixtures("shared_cluster")
async def test_tasks_keep_a_value_for_as_long_as_they_need_it(tmp_path):
    one = actorrt.options(resources={"a": 2})
    first = one.submit(wait_for_file, tmp_path / "gate")
    (argument, passed), (variable, closed_over) = await shared("passed"), await shared("closed over")
    reads = [one.submit(read, ref) for ref in argument * 50]
    reads.append(one.submit(functools.partial(read, variable.pop())))
    argument.clear()
    assert await passed.is_kept() and await closed_over.is_kept()
    (tmp_path / "gate").touch()
    assert [await call for call in (first, *reads)] == [None, *["passed"] * 50, "closed over"]
    await until(passed.is_gone)
    reads.clear()
    await one.submit(functools.partial(read, await actorrt.put("next")))
    await until(closed_over.is_gone)

    made = await actorrt.options(isolate=True).submit(lambda: actorrt.block(actorrt.put("made by a task")))
    assert await Watched(made).is_kept()
    made = Watched(made)
    await until(made.is_gone)


@pytest.mark.usefixtures("shared_cluster")
async def test_a_reference_that_cannot_be_followed_keeps_its_value(tmp_path):
    def read_in_child(ref):
        if os.fork() == 0:
            wait_for_file(tmp_path / "gate")
            (tmp_path / read(ref)).touch()
            os._exit(0)

    actor = await actorrt.spawn(Plain)
    (first, pickled), (second, inherited) = await shared("pickled"), await shared("inherited")
    data = await actor.run(pickle.dumps, first.pop())
    await actor.run(read_in_child, second.pop())
    assert await pickled.is_kept(actor) and await inherited.is_kept(actor)
    (tmp_path / "gate").touch()
    await until((tmp_path / "inherited").exists)
    await actorrt.kill(actor)
    assert await pickled.is_kept()
    assert await actorrt.get(pickle.loads(data)) == "pickled"


async def test_values_across_nodes_programs_and_a_restart_of_the_head(tmp_path):
    script = """
        import actorrt
        actorrt.block(actorrt.init())
        ref = actorrt.block(actorrt.block(actorrt.get_actor("far")).apply(lambda self: vars(self).pop("n")))
        print(actorrt.block(actorrt.get(ref)))
    """
    async with Cluster() as cluster:
        await cluster.add_node(num_cpus=1)
        await cluster.add_node(resources={"far": 1})
        await actorrt.init()
        far = await actorrt.options(resources={"far": 1}, name="far").spawn(Plain)
        near = await actorrt.spawn(Plain)

        refs, old = await shared()
        await near.apply(keep, refs.pop())
        await cluster.kill_head()
        await near.apply(lambda self: actorrt.block(far.apply(keep, self.n)))
        await cluster.restart_head()
        await actorrt.kill(near)
        assert await old.is_kept(far)

        refs, new = await shared()
        await far.apply(lambda self, ref: keep(self, ref) or read(ref), refs.pop())
        assert await new.is_kept(far)
        assert (await asyncio.to_thread(run_script, tmp_path, script)).stdout == "value\n"
        await until(new.is_gone)
        uncounted = new._uncounted

        async def copy_is_gone():
            [outcome] = await asyncio.gather(far.run(read, uncounted), return_exceptions=True)
            return isinstance(outcome, actorrt.ObjectLost)

        await until(copy_is_gone)
