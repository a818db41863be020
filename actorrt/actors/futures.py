"""Futures that belong to no loop: any loop can await one, and any thread can end it or block on it.

An `asyncio.Future` runs all its callbacks on the loop that it was made on. These keep their callbacks
themselves, each with the loop that added it. They use the base class only for its state and its `await`.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import functools
import itertools
import logging
import os
import threading
from asyncio import Future, _get_running_loop
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, TypeVar, cast

from actorrt.actors.hidden_loops import Loop, hidden_loop, outside_loop

T = TypeVar("T")

logger = logging.getLogger("actorrt")

# A callback, and the loop and context to run it in. A listener has neither.
Waiter = tuple[Callable[[Any], object], Loop | None, contextvars.Context | None]
_Due = tuple[Any, Callable[[Any], object], Future[Any]]  # A context, a callback and its argument.

# Stands for the list until there is a waiter. Of many calls in flight few get one, and a list for each would
# double the work of the garbage collector.
NO_WAITERS = cast(list[Waiter], ())


class AnyLoopFuture(Future[T]):
    """End it with `finish`. One that stands for other futures lists them in `parts`.

    Whoever waits for it then also reads their replies, and deadlock detection follows them.
    """

    __slots__ = ("served_on", "waiters")

    parts: Sequence[AnyLoopFuture[Any]] = ()
    replied: AnyLoopFuture[None] | None = None  # See `unfetched_calls.reply_of`.

    def __init__(self, *, loop: Loop | None = None) -> None:
        Future.__init__(self, loop=loop or _get_running_loop() or hidden_loop())
        # There is no lock. A thread adds a waiter and then checks the state, or sets the state and then
        # checks for waiters. So one of two threads sees the other, and `pop` gives a waiter to only one.
        self.waiters = NO_WAITERS
        self.served_on: Loop | None = None  # A loop that needs no `serve_on`.

    # Ending

    def finish(self, value: Any, error: BaseException | None) -> None:
        """Set the result or the error, unless it has ended. Any thread may call this."""
        if self.set_outcome(value, error) and self.waiters:
            announce((self,))

    def set_outcome(self, value: Any, error: BaseException | None) -> bool:
        """The half of `finish` that is safe under any lock. If it returns True, `announce` must follow."""
        try:
            if error is None:
                Future.set_result(self, value)
            elif isinstance(error, asyncio.CancelledError):
                return Future.cancel(self)
            else:
                Future.set_exception(self, error)
        except asyncio.InvalidStateError:
            return False
        return True

    def set_result(self, result: T, /) -> None:
        Future.set_result(self, result)
        announce((self,))

    def set_exception(self, exception: type | BaseException, /) -> None:
        Future.set_exception(self, exception)
        announce((self,))

    def cancel(self, msg: Any = None) -> bool:
        if not Future.cancel(self, msg):
            return False
        try:
            self.withdraw()
        finally:
            announce((self,))
        return True

    @property
    def outcome(self) -> tuple[Any, BaseException | None]:
        """The value and the error, once it has ended. An error that is read here is not logged."""
        if self.cancelled():
            return None, asyncio.CancelledError()
        error = self.exception()
        return (self.result(), None) if error is None else (None, error)

    # Waiting

    def add_waiter(self, waiter: Waiter) -> None:
        """The caller must then check whether it has ended."""
        first: list[Waiter] = []
        # This line neither calls nor allocates, so no other thread can run in the middle of it.
        self.waiters = first if self.waiters is NO_WAITERS else self.waiters
        self.waiters.append(waiter)

    def listen(self, callback: Callable[[Self], object]) -> None:
        """Run `callback(self)` once, on the thread that ends this future, or now if it has ended.

        No lock of a `CallSender` is held then, so the callback may take any sender's lock. Whoever else
        calls `finish` under a lock still holds that lock; only one such lock may exist in a process.
        The callback must not block. If it ends another future, that one's callbacks run after it has
        returned, so a chain of any length needs no recursion.
        """
        self.add_listener(callback)
        if not self.done():
            self.serve_in_background()

    def add_listener(self, callback: Callable[[Self], object]) -> None:
        """As `listen`, for a caller that sees to it that the replies are read."""
        if Future.done(self):
            callback(self)
            return
        self.add_waiter((callback, None, None))
        if self.done():
            announce((self,))

    def get_loop(self) -> Loop:
        return _get_running_loop() or hidden_loop()

    def add_done_callback(
        self, fn: Callable[[Self], object], /, *, context: contextvars.Context | None = None
    ) -> None:
        if context is None:
            context = contextvars.copy_context()
        if (loop := _get_running_loop()) is None:
            if not (getattr(fn, "__module__", None) or "").startswith("asyncio."):
                self.listen(_PlainCallback(fn, context))
                return
            loop = hidden_loop()  # It is from `gather` or its kin, whose own future is on this loop.
        self.add_waiter((fn, loop, context))
        if self.done():
            announce((self,))
        elif loop is not self.served_on:
            self.serve_on(loop)

    def remove_done_callback(self, fn: Callable[[Self], object], /) -> int:
        """Remove a callback or a listener."""
        count = 0
        for waiter in self.waiters[:]:
            if waiter[0] == fn:
                with contextlib.suppress(ValueError):  # Another thread has taken it.
                    self.waiters.remove(waiter)
                    count += 1
        return count

    # What a subclass that has no `parts` overrides

    def serve_on(self, loop: Loop) -> None:
        """Have this loop, on which someone is about to wait, read the replies that end this future."""
        for part in self.parts:
            if not part.done():
                part.serve_on(loop)

    def serve_in_background(self) -> None:
        """Have those replies read even if no loop turns."""
        for part in self.parts:
            if not part.done():
                part.serve_in_background()

    def check_blockable(self) -> None:
        """Raise if this future cannot end while this thread, a worker's, blocks."""
        for part in self.parts:
            if not part.done():
                part.check_blockable()

    def withdraw(self) -> None:
        """Stop the work, since this future was cancelled."""

    def __reduce__(self) -> Any:
        raise TypeError("a call cannot be pickled")


class Gathered(AnyLoopFuture[list[Any]]):
    """The values of several futures, in order, or else the first error. Cancelling it cancels them."""

    def __init__(self, parts: Sequence[AnyLoopFuture[Any]]) -> None:
        super().__init__()
        self.parts = parts
        self._count_ended = itertools.count(1).__next__  # Unlike `+=`, it is safe between threads.
        on_part = self._on_part
        for part in parts:
            part.add_listener(on_part)
        if not parts:
            self.finish([], None)

    def _on_part(self, part: AnyLoopFuture[Any]) -> None:
        if part.cancelled() or part.exception() is not None:
            if not self.done():
                self.finish(None, self.error_for(self.parts.index(part)))
        elif self._count_ended() == len(self.parts):
            self.finish([part.result() for part in self.parts], None)

    def error_for(self, index: int) -> BaseException | None:
        """The error of the whole, given which part failed first."""
        return self.parts[index].outcome[1]

    def withdraw(self) -> None:
        for part in self.parts:
            part.cancel()

    def detach(self) -> None:
        """Stop following the parts, which go on."""
        for part in self.parts:
            part.remove_done_callback(self._on_part)


class _Announcing(threading.local):
    queue: list[AnyLoopFuture[Any]] | None = None  # While this thread is in `announce`.
    afterwards: list[Callable[[], None]] | None = None


_announcing = _Announcing()


def announce(ended: Iterable[AnyLoopFuture[Any]], *, is_loop_callback: bool = False) -> None:
    """Run the listeners of futures that have ended, and give their done-callbacks to their loops.

    A caller that the running loop has itself called may say so. That loop's callbacks then run before
    this returns, which saves the loop a turn.
    """
    if _announcing.queue is not None:
        _announcing.queue.extend(ended)
        return
    running = _get_running_loop()
    due: deque[_Due] = deque()
    try:
        queue = _announcing.queue = list(ended)
        for future in queue:  # It grows by the futures that listeners end.
            waiters = future.waiters
            while waiters:
                try:
                    callback, loop, context = waiters.pop(0)
                except IndexError:  # Another thread has taken it.
                    break
                if loop is None:
                    try:
                        callback(future)
                    except Exception:
                        logger.exception("A callback of %r failed.", future)
                elif loop is running:
                    due.append((context, callback, future))
                else:
                    with contextlib.suppress(RuntimeError):  # That loop is closed.
                        loop.call_soon_threadsafe(callback, future, context=context)
    finally:
        _announcing.queue = None
        if running and len(due) > is_loop_callback:
            running.call_soon(_run_due, due)  # Also for those that are left if one runs the loop again.
    if afterwards := _announcing.afterwards:
        _announcing.afterwards = None
        for run in afterwards:
            run()
    if is_loop_callback:
        _run_due(due)


def _run_due(due: deque[_Due]) -> None:
    while due:
        context, callback, future = due.popleft()
        try:
            context.run(callback, future)
        except (Exception, asyncio.CancelledError) as error:
            report = {"message": f"Exception in callback {callback!r}", "exception": error}
            future.get_loop().call_exception_handler(report)
        except BaseException:
            future.get_loop().call_soon(_run_due, due)
            raise


class _PlainCallback:
    """A done-callback that was added with no loop running.

    It may be slow, or block. So it runs on the thread that added it, if that thread ends the future,
    and otherwise on a thread that is kept for such callbacks.
    """

    def __init__(self, fn: Callable[[Any], object], context: contextvars.Context) -> None:
        self._fn, self._context, self._thread = fn, context, threading.get_ident()

    def __eq__(self, other: object) -> bool:
        return other is self or other == self._fn  # For `remove_done_callback`.

    def __hash__(self) -> int:
        return hash(self._fn)

    def __call__(self, future: AnyLoopFuture[Any]) -> None:
        run = functools.partial(self._run, future)
        if threading.get_ident() != self._thread:
            with contextlib.suppress(RuntimeError):  # Python is shutting down.
                _callback_thread(os.getpid()).submit(run)
        elif _announcing.queue is None:
            run()
        else:
            _announcing.afterwards = [*(_announcing.afterwards or ()), run]

    def _run(self, future: AnyLoopFuture[Any]) -> None:
        try:
            with outside_loop():
                self._context.run(self._fn, future)
        except Exception:
            logger.exception("A callback of %r failed.", future)


@functools.cache
def _callback_thread(pid: int) -> concurrent.futures.Executor:
    return concurrent.futures.ThreadPoolExecutor(1, "actorrt-callbacks")
