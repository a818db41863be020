import asyncio
import sys
import threading
import traceback

import pytest

import actorrt
from tests.workers import Mixed, Plain

pytestmark = pytest.mark.usefixtures("shared_cluster")


class NeedsThree(Exception):
    def __init__(self, a, b, c):
        super().__init__(f"{a}-{b}-{c}")
        self.b = b


class Formats(Exception):
    def __init__(self, what):
        super().__init__(f"bad {what}")


class HoldsLock(Exception):
    def __init__(self, text):
        super().__init__(text)
        self.lock = threading.Lock()


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no")


def throw(kind, *args):
    raise kind(*args)


async def throw_later(kind, *args):
    raise kind(*args)


def shown(error):
    return "".join(traceback.format_exception(error))


@pytest.mark.parametrize(
    ("kind", "args", "message"),
    [
        (KeyError, ["k"], "'k'"),
        (FileNotFoundError, [2, "absent", "a.txt"], "[Errno 2] absent: 'a.txt'"),
        (NeedsThree, [1, 2, 3], "1-2-3"),
        (Formats, ["luck"], "bad luck"),
        (HoldsLock, ["held"], "held"),
    ],
)
async def test_an_exception_arrives_as_its_own_type_with_the_remote_traceback(kind, args, message):
    actor = await actorrt.spawn(Plain)
    with pytest.raises(kind) as caught:
        await actor.run(throw, kind, *args)
    assert str(caught.value) == message
    assert "raise kind(*args)" in shown(caught.value.__cause__)
    assert await actor.add() == 1


async def test_an_exception_that_the_caller_cannot_import_is_a_remote_error(tmp_path):
    (tmp_path / "only_there.py").write_text("class Odd(Exception): pass\ndef fail(): raise Odd('strange')\n")

    def fail():
        sys.path.insert(0, str(tmp_path))
        __import__("only_there").fail()

    actor = await actorrt.spawn(Plain)
    with pytest.raises(actorrt.RemoteError, match=r"only_there.Odd: strange") as caught:
        await actor.run(fail)
    assert "only_there.py" in caught.value.traceback
    assert await actor.add() == 1


async def test_an_exception_whose_str_fails_still_arrives():
    actor = await actorrt.spawn(Plain)
    with pytest.raises(actorrt.RemoteError, match="Unprintable"):
        await actor.run(throw, Unprintable)


@pytest.mark.parametrize(
    "kind", [asyncio.CancelledError, KeyboardInterrupt, GeneratorExit, StopAsyncIteration]
)
async def test_a_base_exception_fails_its_own_call_and_no_other(kind):
    actor = await actorrt.spawn(Mixed)
    sleeping = actor.forever()
    for call in (actor.run(throw, kind), actor.run_async(throw_later, kind)):
        with pytest.raises(actorrt.RemoteError, match=kind.__name__):
            await call
    assert await actor.add(0) == 1
    assert sleeping.cancel()


@pytest.mark.parametrize(("method", "thrower"), [("run", throw), ("run_async", throw_later)])
async def test_system_exit_is_a_crash_for_plain_and_async_methods_alike(method, thrower):
    actor = await actorrt.options(max_restarts=1).spawn(Mixed)
    for restarting in (True, False):
        calls = [actor.forever(), getattr(actor, method)(thrower, SystemExit, 7)]
        for error in await asyncio.gather(*calls, return_exceptions=True):
            assert isinstance(error, actorrt.ActorDied)
            assert (error.exit_code, error.restarting) == (7, restarting)


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"num_cpus": -1}, ValueError, "at least 0"),
        ({"num_cpus": float("nan")}, ValueError, "finite"),
        ({"num_cpus": "2"}, TypeError, "must be a number"),
        ({"num_cpus": 0.00001}, ValueError, "smallest amount"),
        ({"num_cpus": 1, "resources": {"CPU": 1}}, ValueError, "named twice"),
        ({"num_gpus": 1.5}, ValueError, "never spans"),
        ({"resources": [{"CPU": 1}]}, TypeError, "must be a dict"),
        ({"env": {"A": 1}}, TypeError, "only strings"),
        ({"env": {"A=B": "1"}}, ValueError, "cannot be set"),
        ({"env": {"CUDA_VISIBLE_DEVICES": "0"}}, ValueError, "num_gpus"),
        ({"get_if_exists": True}, ValueError, "needs a name"),
        ({"max_restarts": -2}, ValueError, "-1 means no limit"),
        ({"max_concurrency": 0}, ValueError, "at least 1"),
        ({"label_selector": "a=b"}, TypeError, "must be a dict"),
        ({"detached": True}, ValueError, "private"),
    ],
)
async def test_bad_options_name_the_cause(options, kind, words):
    with pytest.raises(kind, match=words):
        await actorrt.options(**options).spawn(Plain)


async def test_spawning_an_instance_shows_the_right_form():
    with pytest.raises(TypeError, match=r"spawn\(Counter, 10\)"):
        await actorrt.spawn(Plain())
