"""`wait` and `as_completed`: taking calls in the order in which they end."""

from __future__ import annotations

import asyncio
import contextlib
from collections import Counter, deque
from collections.abc import Iterable
from typing import Any, Generic, Self, TypeVar

from actorrt.actors.client.unfetched_calls import reply_of
from actorrt.actors.futures import AnyLoopFuture
from actorrt.actors.hidden_loops import Loop
from actorrt.actors.loops import block

Call = TypeVar("Call", bound=asyncio.Future[Any])


def _listed(function: str, calls: Iterable[Any]) -> list[Any]:
    if asyncio.isfuture(calls) or not isinstance(calls, Iterable):  # A future has an `__iter__` too.
        raise TypeError(f"{function}() takes a list of calls, not {calls!r}.")
    listed = list(calls)
    for index, call in enumerate(listed):
        if not isinstance(call, AnyLoopFuture):
            raise TypeError(
                f"{function}() takes calls, such as handle.method() returns, and item {index} is {call!r}. "
                f"For other awaitables use asyncio.{function}."
            )
    return listed


class _Remaining(AnyLoopFuture[None]):
    """Stands for the calls that are pending, and visits them once, however often it is waited for."""

    def __init__(self, pending: dict[Any, None]) -> None:
        super().__init__()
        self._pending = pending
        self._is_checked = False

    @property
    def parts(self) -> list[AnyLoopFuture[Any]]:  # type: ignore[override]
        return list(self._pending)

    def serve_on(self, loop: Loop) -> None:
        if loop is not self.served_on:
            self.served_on = loop
            super().serve_on(loop)

    def check_blockable(self) -> None:
        if not self._is_checked:
            self._is_checked = True
            super().check_blockable()


class Completions(Generic[Call]):
    """Yields each call once it has ended, and then keeps no reference to it."""

    def __init__(self, calls: Iterable[Any]) -> None:
        self._pending = dict.fromkeys(calls)
        self._untaken_count = len(self._pending)
        self._ended: deque[Call] = deque()
        self._remaining = _Remaining(self._pending)
        self._wakers: list[AnyLoopFuture[None]] = []
        for call in list(self._pending):
            call.add_listener(self._on_end)

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Call:
        while waker := self._new_waker():
            block(waker)
        return self._take(StopIteration)

    async def __anext__(self) -> Call:
        while waker := self._new_waker():
            await waker
        return self._take(StopAsyncIteration)

    def _new_waker(self) -> AnyLoopFuture[None] | None:
        """A future that ends with the next call, or None if there is no need to wait."""
        if self._ended or not self._untaken_count:
            return None
        waker: AnyLoopFuture[None] = AnyLoopFuture()
        waker.parts = (self._remaining,)
        self._wakers.append(waker)
        return None if self._ended else waker  # Another thread may have ended one meanwhile.

    def _take(self, end: type[Exception]) -> Call:
        if not self._untaken_count:
            raise end
        self._untaken_count -= 1
        return self._ended.popleft()

    def _on_end(self, call: Any) -> None:
        del self._pending[call]
        self._ended.append(call)
        with contextlib.suppress(IndexError):  # Another thread has woken it.
            while self._wakers:
                self._wakers.pop().finish(None, None)

    def close(self) -> None:
        """Stop following the calls, which go on."""
        for call in list(self._pending):
            call.remove_done_callback(self._on_end)
        self._untaken_count = 0


def as_completed(calls: Iterable[Call]) -> Completions[Call]:
    """Iterate over calls in the order in which they finish, with `for` or `async for`.

    Leaving the loop cancels no call, and neither does Ctrl-C.

    Args:
        calls: Calls of actors' methods, or tasks.

    Returns:
        An iterator of the finished calls. Each call's `result()` gives its value or raises its error.

    Example:
        ```python
        with actorrt.init():
            calls = [actorrt.submit(pow, n, 2) for n in range(3)]
            for call in actorrt.as_completed(calls):
                print(call.result())
        ```
    """
    return Completions(_listed("as_completed", calls))


async def wait(
    calls: Iterable[Call], *, num_returns: int = 1, timeout: float | None = None
) -> tuple[list[Call], list[Call]]:
    """Wait until some of the calls have finished. No call is cancelled.

    A large result stays on its node, so you can pass its call to another call without fetching the value.
    `result()` on such a call blocks while it fetches the value.

    Args:
        calls: Calls of actors' methods, or tasks.
        num_returns: How many finished calls to wait for.
        timeout: Seconds after which to return, even if fewer calls have finished.

    Returns:
        A list of at most `num_returns` finished calls, and a list of all the others. Both keep the order
        of `calls`.

    Example:
        ```python
        async with actorrt.init():
            calls = [actorrt.submit(pow, n, 2) for n in range(3)]
            done, pending = await actorrt.wait(calls, num_returns=2)
            assert (len(done), len(pending)) == (2, 1)
        ```
    """
    listed = _listed("wait", calls)
    if type(num_returns) is not int or not 1 <= num_returns <= (len(listed) or num_returns):
        raise ValueError(f"num_returns must be from 1 to the {len(listed)} calls given, not {num_returns!r}.")
    done, others = _split(listed, num_returns)
    if len(done) < num_returns and others:
        count, copies = len(done), Counter(map(reply_of, others))
        with contextlib.closing(Completions[Any](copies)) as completions, contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                async for reply in completions:
                    if (count := count + copies[reply]) >= num_returns:
                        break
        done, others = _split(listed, num_returns)
    return done, others


def _split(calls: list[Any], done_max: int) -> tuple[list[Any], list[Any]]:
    done: list[Any] = []
    others: list[Any] = []
    for call in calls:
        (done if len(done) < done_max and reply_of(call).done() else others).append(call)
    return done, others
