"""`block`: waiting from code that has no `await`, by running a loop until the wait is over."""

import _signal
import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar, overload

from actorrt.actors import worker_state
from actorrt.actors.futures import AnyLoopFuture, Gathered
from actorrt.actors.hidden_loops import Loop
from actorrt.actors.hidden_loops import hidden_loop as hidden_loop
from actorrt.actors.hidden_loops import outside_loop as outside_loop
from actorrt.wire.references import Reference

T = TypeVar("T")

# An actor's own loop. Its plain methods run as callbacks of that loop, and may block all the same.
actor_loop: Loop | None = None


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


@overload
def block(awaitable: Awaitable[T], timeout: float | None = None) -> T: ...
@overload
def block(awaitable: Sequence[Awaitable[T]], timeout: float | None = None) -> list[T]: ...
def block(awaitable: Any, timeout: float | None = None) -> Any:
    """Wait for a result in code that cannot use `await`.

    It works on any thread of a script, and in a notebook, a plain method, a task or a trainable. Ctrl-C
    cancels what it waits for.

    Args:
        awaitable: A call, a coroutine such as `spawn(...)`, or a list of these.
        timeout: The most seconds to wait.

    Returns:
        The result, or a list of the results. For a list, the first error is raised as soon as it happens.

    Raises:
        TimeoutError: The timeout has passed. A call keeps running, and you can wait for it again. A
            coroutine is cancelled.
        RuntimeError: It was called inside an `async def`. Use `await` there.

    Example:
        ```python
        with actorrt.init():
            assert actorrt.block([actorrt.submit(pow, n, 2) for n in range(3)]) == [0, 1, 4]
        ```
    """
    running = asyncio._get_running_loop()
    try:
        if running is None:
            return _block(awaitable, timeout)
        if running is actor_loop and asyncio.current_task() is None:
            if any(_needs_loop(item, running) for item in _items_of(awaitable)):
                _close_coroutines(awaitable)
                raise _foreign_loop()
            with outside_loop():
                return _block(awaitable, timeout)
        from actorrt.actors import notebook_cells

        if notebook_cells.is_in_cell():
            is_needed = any(_needs_loop(item, running) for item in _items_of(awaitable))
            with notebook_cells.lending(running, runs_it=is_needed):
                return _block(awaitable, timeout)
    except KeyboardInterrupt:
        raise KeyboardInterrupt from None  # Without the loop's frames, and the cancellation's.
    _close_coroutines(awaitable)
    raise RuntimeError(
        "block() cannot wait inside a coroutine, where an event loop is running. Write `await x` instead "
        "of `block(x)`, `async with` instead of `with`, and `async for` instead of `for`."
    )


def _items_of(awaitable: Any) -> Sequence[Any]:
    return awaitable if isinstance(awaitable, list | tuple) else [awaitable]


def _needs_loop(item: Any, running: Loop) -> bool:
    """Whether only the loop that was running when asyncio made this item can end it."""
    if asyncio.isfuture(item):
        return not (isinstance(item, AnyLoopFuture) or item.done()) and item.get_loop() is running
    return inspect.iscoroutine(item) and item.__name__ == "_wait_for_one"  # From `asyncio.as_completed`.


def _block(awaitable: Any, timeout: float | None) -> Any:
    if isinstance(awaitable, AnyLoopFuture):
        if not asyncio.Future.done(awaitable):  # It may count as done before its value is here.
            loop = hidden_loop()
            if worker_state.setup:
                awaitable.check_blockable()
            awaitable.serve_on(loop)
            _run_until_done(loop, awaitable, timeout)
        return awaitable.result()
    if asyncio.isfuture(awaitable):
        if not awaitable.done():
            _run_until_done(_idle_loop_of(awaitable), awaitable, timeout)
        return awaitable.result()
    if inspect.isawaitable(awaitable):
        values: list[Any] = []  # Not the task's result, whose `repr` some Pythons' runners would take.
        runner = asyncio.Runner(loop_factory=hidden_loop)
        runner.run(_append_result(values, awaitable, timeout), context=contextvars.copy_context())
        return values.pop()
    if isinstance(awaitable, list | tuple):
        return _block_on_all(awaitable, timeout)
    raise TypeError(
        f"block() takes an awaitable, such as handle.method(), or a list of them, not {awaitable!r}."
        + (" Use block(get(ref)) to read a shared value." if isinstance(awaitable, Reference) else "")
    )


def _block_on_all(awaitables: Sequence[Any], timeout: float | None) -> Any:
    if all(issubclass(kind, AnyLoopFuture) for kind in set(map(type, awaitables))):
        gathered = Gathered(tuple(awaitables))
        try:
            return _block(gathered, timeout)
        finally:
            if not gathered.done():
                gathered.detach()
    for index, item in enumerate(awaitables):
        if not inspect.isawaitable(item):
            _close_coroutines(awaitables)
            raise TypeError(f"block() takes a list of awaitables, and item {index} is {item!r}.")
        if asyncio.isfuture(item) and not item.done() and item.get_loop() is not hidden_loop():
            _close_coroutines(awaitables)
            raise _foreign_loop()
    return _block(_gather(awaitables, timeout), None)


async def _gather(awaitables: Sequence[Awaitable[Any]], timeout: float | None) -> list[Any]:
    """Wait for a list that has coroutines in it. They end with the wait, while its calls go on."""
    futures = [asyncio.ensure_future(item) for item in awaitables]
    own = [future for future, item in zip(futures, awaitables, strict=True) if future is not item]
    try:
        for future in futures:  # One that has ended may be of a closed loop, which runs no callbacks.
            if future.done():
                future.result()
        if pending := {future for future in futures if not future.done()}:
            _, pending = await asyncio.wait(pending, timeout=timeout, return_when=asyncio.FIRST_EXCEPTION)
        values = [future.result() for future in futures if future not in pending]
        if pending:
            raise _timed_out(timeout)
        return values
    except asyncio.CancelledError:
        own += [future for future in futures if not future.done()]
        raise
    finally:
        for future in own:
            future.cancel()
        await asyncio.gather(*own, return_exceptions=True)


def _idle_loop_of(future: asyncio.Future[Any]) -> Loop:
    loop = future.get_loop()
    if loop.is_running() or loop.is_closed():
        raise _foreign_loop()
    return loop


def _foreign_loop() -> RuntimeError:
    return RuntimeError(
        "block() was given a future of an event loop that it cannot run. Await it on that loop, "
        "or use a list of calls, or actorrt.as_completed, in place of asyncio's functions."
    )


def _run_until_done(loop: Loop, future: asyncio.Future[Any], timeout: float | None) -> None:
    """Unlike `run_until_complete`, this needs only the one turn of the loop that reads the reply."""
    is_waiting = True

    def stop(_: object = None) -> None:
        nonlocal is_waiting
        if is_waiting and asyncio._get_running_loop() is loop:
            is_waiting = False
            loop.stop()
        elif is_waiting:
            loop.call_soon_threadsafe(stop)

    timer = None if timeout is None else loop.call_later(timeout, stop)
    try:
        with DeferredInterrupt(lambda: loop.call_soon_threadsafe(future.cancel)):
            if isinstance(future, AnyLoopFuture):
                future.add_listener(stop)
            else:
                future.add_done_callback(stop)
            while is_waiting:
                loop.run_forever()
    except KeyboardInterrupt:
        if future.done() and not future.cancelled():
            future.exception()  # A cancelled `gather` ends with an error, which would be logged.
        raise
    finally:
        is_waiting = False
        if timer:
            timer.cancel()
        if is_pending := not future.done():
            future.remove_done_callback(stop)
    if is_pending:
        raise _timed_out(timeout)


def _timed_out(timeout: float | None) -> TimeoutError:
    return TimeoutError(
        f"No result came in {timeout} s. Any call keeps running: wait for it again, or cancel() it."
    )


async def _append_result(values: list[T], awaitable: Awaitable[T], timeout: float | None) -> None:
    async with asyncio.timeout(timeout):
        values.append(await awaitable)


def _close_coroutines(refused: object) -> None:
    """Spare the warning that they were never awaited."""
    for item in _items_of(refused):
        if inspect.iscoroutine(item):
            item.close()
