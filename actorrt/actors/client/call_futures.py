"""The caller's side of one call: a future, or a stream."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol, Self, TypeVar

from actorrt.actors import call_protocol, loops, worker_state
from actorrt.actors.futures import AnyLoopFuture
from actorrt.wire.frames import Buffer

T = TypeVar("T")
Request = bytes | tuple[tuple[Any, ...], Sequence[Buffer]]  # Packed, or a message with its buffers.


class SenderProtocol(Protocol):
    """What futures, handles and the session need of a `CallSender`. Any thread may call these.

    `attach` has a loop read the replies. `request_sync` has them read even if no loop turns; each `listen`
    calls it, so it must be cheap.
    """

    actor_id: str
    label: str
    lock: threading.RLock

    def call(
        self, kind: type[CallFuture], method: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any: ...
    def cancel(self, call: CallFuture) -> None: ...
    def abandon(self, call: CallFuture) -> None: ...
    def sent_to(self, call: CallFuture) -> int | None: ...
    def is_in_doubt(self, call: CallFuture) -> bool: ...
    def tell(self, call: CallFuture, message: tuple[Any, ...]) -> None: ...
    def attach(self, loop: asyncio.AbstractEventLoop) -> None: ...
    def request_sync(self) -> None: ...


class CallFuture(AnyLoopFuture[Any]):
    __slots__ = ("id", "method", "remote", "request", "retries_left", "sender", "size")

    id: int
    sender: SenderProtocol
    method: str
    request: Request | None  # Kept only while it may have to be sent again.
    retries_left: int
    size: int
    remote: tuple[AnyLoopFuture[Any] | None, Callable[[], int]]  # Only for `unfetched_calls.py`.
    admits: Callable[[int], bool] | None = None  # In a group's call: whether it may go to that incarnation.

    def serve_on(self, loop: asyncio.AbstractEventLoop) -> None:
        self.sender.attach(loop)

    def serve_in_background(self) -> None:
        self.sender.request_sync()

    def check_blockable(self) -> None:
        if worker_state.would_wait_on_itself(self.sender.actor_id):
            self.cancel()
            raise RuntimeError(
                f"An actor cannot block on its own method {self.method}: it would wait for ever. "
                "Call it on self."
            )

    def withdraw(self) -> None:
        self.sender.cancel(self)

    def __repr__(self) -> str:
        state = "cancelled" if self.cancelled() else "done" if self.done() else "pending"
        return f"<call of {self.sender.label}.{self.method}, {state}>"


class ActorCall(CallFuture):
    """A plain call. Its sender sets every field, since a constructor in Python would slow it by a tenth."""

    __slots__ = ()
    __init__ = asyncio.Future.__init__


class StreamFuture(CallFuture):
    """The future of a call to a generator method. It is done when the generator has ended."""

    __slots__ = ("items", "reader")

    def __init__(self, *, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(loop=loop)
        self.items: deque[list[Any]] = deque()
        self.reader: AnyLoopFuture[None] | None = None  # It ends at the next item, or with the stream.

    def add_item(self, message: list[Any]) -> None:
        self.retries_left = 0  # Starting again would repeat what was delivered.
        if not self.done():
            self.items.append(message)

    def withdraw(self) -> None:
        self.items.clear()
        super().withdraw()

    def wake_reader(self) -> None:
        if reader := self.reader:
            reader.finish(None, None)


class Stream(Generic[T]):
    """What a generator method returns. Closing it, or letting go of it, closes the generator."""

    def __init__(self, call: StreamFuture) -> None:
        self._call = call
        self._unreported = 0
        self._raised = False
        call.add_listener(StreamFuture.wake_reader)

    def __aiter__(self) -> Self:
        return self

    def __iter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while reader := self._begin_wait():
            try:
                await reader
            finally:
                self._call.reader = None
        return self._take(StopAsyncIteration)

    def __next__(self) -> T:
        while reader := self._begin_wait():
            try:
                loops.block(reader)
            finally:
                self._call.reader = None
        return self._take(StopIteration)

    def _begin_wait(self) -> AnyLoopFuture[None] | None:
        """A future that ends when there is something to take, or None if there is already."""
        call = self._call
        if call.items or call.done():
            return None
        if call.reader:
            raise RuntimeError("Another task is already waiting for this stream's next item.")
        reader = call.reader = AnyLoopFuture()
        reader.parts = (call,)
        if call.items or call.done():  # Another thread has read it meanwhile.
            reader.finish(None, None)
        return reader

    def _take(self, end: type[Exception]) -> T:
        call = self._call
        if not call.items:
            raised, self._raised = self._raised, True
            if not (raised or call.cancelled()):
                call.result()
            raise end
        message = call.items.popleft()
        self._unreported += 1
        if not call.items or self._unreported >= call_protocol.STREAM_ITEMS_MAX // 2:
            call.sender.tell(call, (call_protocol.CONSUMED, call.id, self._unreported))
            self._unreported = 0
        if isinstance(message[2], Exception):  # This item could not be received.
            raise message[2]
        item: T = call_protocol.decode(message[2], message)[0]
        return item

    def close(self) -> None:
        self._call.cancel()

    async def aclose(self) -> None:
        self.close()

    def __await__(self) -> Any:
        raise TypeError(f"{self._call.method} is a generator method. Read it with `for` or `async for`.")

    def __del__(self) -> None:
        if not self._call.done():
            self._call.sender.abandon(self._call)
