"""Event loops for code that has none: `block`, and the hidden loops behind it."""

import _signal
import asyncio
import contextlib
import contextvars
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

from actorrt._util.aio import settle, settle_threadsafe

T = TypeVar("T")

# An actor's own loop. Its plain methods run as callbacks of that loop, and may block all the same.
actor_loop: asyncio.AbstractEventLoop | None = None


class _Runners(list[asyncio.Runner]):
    """One thread's hidden loops: a second one is made only while the first is running."""

    def __init__(self) -> None:
        self._pid = os.getpid()

    def __del__(self, getpid: Any = os.getpid, inherited: list[object] = []) -> None:  # noqa: B006
        if getpid() != self._pid:
            inherited.extend(self)  # Closing them here would empty the parent's poller.
            return
        for runner in self:
            with contextlib.suppress(Exception):
                runner.get_loop().close()


class _Local(threading.local):
    def __init__(self) -> None:
        self.runners = _Runners()


_local = _Local()
os.register_at_fork(after_in_child=_local.__init__)  # type: ignore[misc]


def _idle_runner() -> asyncio.Runner:
    runners = _local.runners
    for runner in runners:
        if not runner.get_loop().is_running():
            return runner
    runners.append(asyncio.Runner(loop_factory=asyncio.SelectorEventLoop))
    return runners[-1]


def hidden_loop() -> asyncio.AbstractEventLoop:
    return _idle_runner().get_loop()


@contextlib.contextmanager
def outside_loop() -> Iterator[None]:
    """Hide the running loop, so that the code inside may block."""
    loop = asyncio._get_running_loop()
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        asyncio._set_running_loop(loop)


class DeferredInterrupt:
    """Holds Ctrl-C back until the block ends, so that it cannot land in the middle of a message.

    A second Ctrl-C is raised at once.
    """

    __slots__ = ("_installed", "_on_interrupt", "_pressed")

    def __init__(self, on_interrupt: Callable[[], object] | None = None) -> None:
        self._on_interrupt = on_interrupt
        self._installed = self._pressed = False

    def __enter__(self) -> None:
        is_main = threading.get_ident() == threading.main_thread().ident
        if is_main and _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
            _signal.signal(_signal.SIGINT, self._handle)  # `signal`'s wrappers cost more than a call.
            self._installed = True

    def _handle(self, *_: object) -> None:
        if self._pressed:
            raise KeyboardInterrupt
        self._pressed = True
        if self._on_interrupt:
            self._on_interrupt()

    def __exit__(self, *exc_info: object) -> None:
        if self._installed:
            _signal.signal(_signal.SIGINT, _signal.default_int_handler)
            if self._pressed:
                raise KeyboardInterrupt from None


def settle_anywhere(future: asyncio.Future[Any], value: Any, error: BaseException | None) -> None:
    """Set a future's result from any thread. If its loop is stopped it is set directly."""
    loop = future.get_loop()
    if loop.is_running() and loop is not asyncio._get_running_loop():
        settle_threadsafe(future, value, error)
        return
    with contextlib.suppress(RuntimeError, asyncio.InvalidStateError):  # Closed, or cancelled meanwhile.
        settle(future, value, error)
        if loop.is_running() and loop is not asyncio._get_running_loop():
            loop.call_soon_threadsafe(int)  # It has started meanwhile, and may be asleep.


def block(awaitable: Awaitable[T], timeout: float | None = None) -> T:
    """Wait for an awaitable from code without `await`: a script, a plain method, a trainable.

    After `timeout` seconds it is cancelled, and TimeoutError is raised.
    """
    if not inspect.isawaitable(awaitable):
        raise TypeError(f"block() takes an awaitable, such as handle.method(), not {awaitable!r}.")
    running = asyncio._get_running_loop()
    if running is None:
        try:
            return _run(awaitable, timeout)
        except KeyboardInterrupt:
            raise KeyboardInterrupt from None  # Without the loop's frames, and the cancellation's.
    if running is actor_loop and asyncio.current_task() is None:
        with outside_loop():
            return _run(awaitable, timeout)
    if inspect.iscoroutine(awaitable):
        awaitable.close()
    raise RuntimeError(
        "block() cannot wait inside a coroutine or a notebook cell, where an event loop is running. "
        "Write `await x` instead of `block(x)`."
    )


def _run(awaitable: Awaitable[T], timeout: float | None) -> T:
    if not asyncio.isfuture(awaitable):
        return _idle_runner().run(_within(awaitable, timeout), context=contextvars.copy_context())
    future: asyncio.Future[T] = awaitable
    if not future.done() and (for_blocking := getattr(future, "for_blocking", None)):
        future = for_blocking()
    if future.done():
        return future.result()
    loop = future.get_loop()
    if loop.is_running() or loop.is_closed():
        raise RuntimeError(
            "block() was given a future of an event loop that it cannot run. Await it on that loop, "
            "or block on each call by itself."
        )
    waited = future if timeout is None else loop.create_task(_within(future, timeout))
    with DeferredInterrupt(lambda: loop.call_soon_threadsafe(waited.cancel)):
        return loop.run_until_complete(waited)


async def _within(awaitable: Awaitable[T], timeout: float | None) -> T:
    async with asyncio.timeout(timeout):
        return await awaitable
