import asyncio
import gc
import os
import threading
import time

import pytest

import actorrt
from tests.support import until, wait_until
from tests.workers import Mixed, Plain

pytestmark = pytest.mark.usefixtures("shared_cluster")


async def test_a_call_is_a_future_and_takes_keywords():
    counter = await actorrt.spawn(Plain, start=10)
    call = counter.add(k=2)
    assert isinstance(call, asyncio.Future)
    assert await call == 12
    assert await counter.pid() != os.getpid()


async def test_calls_start_in_the_order_made():
    counter = await actorrt.spawn(Plain)
    assert await asyncio.gather(*[counter.add() for _ in range(3000)]) == list(range(1, 3001))


async def test_plain_and_async_calls_start_in_one_order():
    class Log:
        def __init__(self):
            self.seen = []

        def plain(self, n):
            self.seen.append(n)
            return self.seen[:]

        async def later(self, n):
            self.seen.append(n)

    log = await actorrt.spawn(Log)
    await asyncio.gather(*[(log.later if n % 3 else log.plain)(n) for n in range(200)])
    assert await log.plain(200) == list(range(201))


async def test_calls_leave_while_the_callers_loop_is_blocked(tmp_path):
    actor = await actorrt.spawn(Plain)
    paths = [tmp_path / str(n) for n in range(3)]
    calls = [actor.run(path.touch) for path in paths]
    wait_until(lambda: all(path.exists() for path in paths))
    await asyncio.gather(*calls)


async def test_arguments_are_captured_when_the_call_is_made():
    actor = await actorrt.spawn(Plain)
    items = [1]
    call = actor.echo(items)
    items.append(2)
    assert await call == [1]


async def test_plain_methods_run_on_the_main_thread_and_may_run_a_loop():
    actor = await actorrt.spawn(Plain)
    assert await actor.run(lambda: threading.current_thread() is threading.main_thread())
    assert await actor.run(lambda: asyncio.run(asyncio.sleep(0, "done"))) == "done"


async def test_an_async_actor_may_start_tasks_in_its_constructor():
    class Background:
        def __init__(self):
            self.task = asyncio.create_task(asyncio.sleep(0, "ran"))

        async def result(self):
            return await self.task

    assert await (await actorrt.spawn(Background)).result() == "ran"


class Meeting:
    def __init__(self):
        self.inside = self.most = 0
        self.open = asyncio.Event()

    async def wait(self, opens_at=None):
        self.inside += 1
        if self.inside == opens_at:
            self.open.set()
        self.most = max(self.most, self.inside)
        await self.open.wait()
        await asyncio.sleep(0)
        self.inside -= 1

    def release(self):
        self.open.set()

    def peak(self):
        return self.most


async def test_async_methods_interleave():
    meeting = await actorrt.spawn(Meeting)
    waits = [meeting.wait() for _ in range(50)]
    await asyncio.gather(meeting.release(), *waits)
    assert await meeting.peak() == 50


async def test_max_concurrency_bounds_async_methods():
    meeting = await actorrt.options(max_concurrency=3).spawn(Meeting)
    await asyncio.gather(*[meeting.wait(opens_at=3) for _ in range(50)])
    assert await meeting.peak() == 3


async def test_a_reply_does_not_wait_behind_a_slow_call_of_a_method_that_was_quick(tmp_path):
    class Sometimes:
        def work(self, gate=None):
            while gate and not os.path.exists(gate):
                time.sleep(0.005)

    actor = await actorrt.spawn(Sometimes)
    await actor.work()
    quick = [actor.work() for _ in range(50)]
    slow = actor.work(str(tmp_path / "gate"))
    await asyncio.gather(*quick)
    assert not slow.done()
    (tmp_path / "gate").touch()
    await slow


async def test_a_timeout_cancels_an_async_method():
    actor = await actorrt.spawn(Mixed)
    call = actor.forever()
    assert await actor.add(0) == 1
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01):
            await call

    async def unwound():
        return await actor.add(0) == 0

    await until(unwound)


async def test_cancelling_drops_a_plain_call_that_has_not_started(tmp_path):
    actor = await actorrt.spawn(Plain)
    await actor.add(0)
    running, dropped, kept = actor.hold(tmp_path / "gate"), actor.add(100), actor.add(1)
    await until((tmp_path / "gate.reached").exists)
    dropped.cancel()
    running.cancel()
    (tmp_path / "gate").touch()
    assert await kept == 1


async def test_calls_past_the_byte_bound_raise_and_the_others_survive(tmp_path, monkeypatch):
    monkeypatch.setenv("ACTORRT_MAX_BACKLOG_BYTES", "1000000")
    actor = await actorrt.spawn(Plain)
    calls = [actor.hold(tmp_path / "gate")]
    with pytest.raises(actorrt.Backlogged, match="ACTORRT_MAX_BACKLOG_BYTES"):
        for _ in range(11):
            calls.append(actor.run(len, b"x" * 100_000))
    (tmp_path / "gate").touch()
    assert (await asyncio.gather(*calls))[1:] == [100_000] * 9
    assert await actor.run(len, b"x" * 2_000_000) == 2_000_000


async def test_a_handle_can_be_passed_on_and_back():
    counter, other = await actorrt.spawn(Plain), await actorrt.spawn(Mixed)

    async def add_five(handle):
        return await handle.add(5)

    assert await other.run_async(add_five, counter) == 5
    assert {await other.echo(counter), counter} == {counter}
    assert counter != other


@pytest.mark.parametrize("cls", [Plain, Mixed])
async def test_a_plain_method_may_block_on_other_actors(cls):
    counter, actor = await actorrt.spawn(Plain), await actorrt.spawn(cls)
    assert await actor.run(lambda: actorrt.block(counter.add(2))) == 2
    assert await actor.run(lambda: actorrt.block(actorrt.block(actorrt.spawn(Plain, 7)).add())) == 8


async def test_blocking_on_oneself_is_an_error_not_a_hang():
    actor = await actorrt.spawn(Plain)
    with pytest.raises(RuntimeError, match=r"cannot block on its own method add: .* Call it on self"):
        await actor.run(lambda: actorrt.block(actor.add()))


async def test_a_call_that_a_worker_never_waits_for_is_still_sent():
    counter, actor = await actorrt.spawn(Plain), await actorrt.spawn(Plain)
    await actor.run(lambda: bool(counter.add(3)))
    await until(lambda: counter.add(0))


def test_block_does_not_format_its_result():
    shown = []

    class Large:
        def __repr__(self):
            shown.append(self)
            return "Large()"

    assert isinstance(actorrt.block(asyncio.sleep(0, Large())), Large)
    assert not shown


async def test_block_in_a_coroutine_says_to_await():
    with pytest.raises(RuntimeError, match="await"):
        actorrt.block(actorrt.nodes())


async def test_a_misspelt_method_lists_the_real_ones():
    actor = await actorrt.spawn(Plain)
    with pytest.raises(AttributeError, match=r"no method 'ad'.*add, echo"):
        actor.ad()


async def test_every_kind_of_method_can_be_called():
    class Kinds:
        def __call__(self, x):
            return x + 1

        @staticmethod
        def static():
            return "static"

        @classmethod
        def name(cls):
            return cls.__name__

    actor = await actorrt.spawn(Kinds)
    assert [await actor(1), await actor.static(), await actor.name()] == [2, "static", "Kinds"]


async def test_a_failure_that_nobody_awaits_is_logged(caplog):
    actor = await actorrt.spawn(Plain)
    actor.add("text")
    await actor.add()
    gc.collect()
    assert "Plain.add" in caplog.text
    assert "unsupported operand" in caplog.text


async def test_threads_share_a_handle():
    counter = await actorrt.spawn(Plain)

    def add_many():
        return [actorrt.block(counter.add()) for _ in range(200)]

    seen = await asyncio.gather(*[asyncio.to_thread(add_many) for _ in range(4)])
    assert sorted(n for part in seen for n in part) == list(range(1, 801))
