import os
import signal

import pytest

import actorrt
from actorrt.actors.call_protocol import STREAM_ITEMS_MAX
from tests.support import until

pytestmark = pytest.mark.usefixtures("shared_cluster")


class Source:
    def __init__(self):
        self.made = 0
        self.closed = False

    def plain(self, count, fail=False):
        try:
            for self.made in range(1, count + 1):
                yield (self.made,)
            if fail:
                raise KeyError("at the end")
        finally:
            self.closed = True

    async def later(self, count, fail=False):
        try:
            for self.made in range(1, count + 1):
                yield (self.made,)
            if fail:
                raise KeyError("at the end")
        finally:
            self.closed = True

    def progress(self):
        return self.made

    def is_closed(self):
        return self.closed

    def pid(self):
        return os.getpid()


@pytest.fixture(params=["plain", "later"])
def method(request):
    return request.param


async def test_items_arrive_in_order(method):
    source = await actorrt.spawn(Source)
    assert [item async for item in getattr(source, method)(500)] == [(n,) for n in range(1, 501)]
    assert [item async for item in getattr(source, method)(0)] == []


async def test_an_error_comes_after_the_items_before_it(method):
    source, seen = await actorrt.spawn(Source), []
    with pytest.raises(KeyError, match="at the end"):
        async for item in getattr(source, method)(3, fail=True):
            seen.append(item)
    assert seen == [(1,), (2,), (3,)]


async def test_a_slow_reader_holds_the_producer_back(method):
    source = await actorrt.spawn(Source)
    stream = getattr(source, method)(10**9)

    async def window_is_full():
        return await source.progress() >= STREAM_ITEMS_MAX

    await until(window_is_full)
    assert {await source.progress() for _ in range(50)} == {STREAM_ITEMS_MAX}
    assert await anext(stream) == (1,)


async def test_leaving_the_loop_closes_the_generator(method):
    source = await actorrt.spawn(Source)
    async for _ in getattr(source, method)(10**9):
        break
    await until(source.is_closed)


async def test_a_death_ends_the_stream_with_its_cause(method):
    source = await actorrt.options(max_restarts=1, max_retries=1).spawn(Source)
    pid = await source.pid()
    with pytest.raises(actorrt.ActorDied, match="SIGKILL"):
        async for item in getattr(source, method)(10**9):
            if item == (1,):
                os.kill(pid, signal.SIGKILL)


async def test_awaiting_a_generator_method_says_how_to_read_it():
    source = await actorrt.spawn(Source)
    with pytest.raises(TypeError, match="async for"):
        await source.plain(1)
