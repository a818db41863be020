"""The caller's side of one call: a future, or a stream."""

from __future__ import annotations

import asyncio
import contextlib
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from actorrt._util.aio import settle
from actorrt.actors import call_protocol, loops, worker_state
from actorrt.wire.frames import Buffer

if TYPE_CHECKING:
    from actorrt.actors.client.actor_connection import Link

Request = bytes | tuple[tuple[Any, ...], Sequence[Buffer]]  # Packed, or a message with its buffers.


class Call(asyncio.Future[Any]):
    __slots__ = (
        "id",
        "link",
        "method",
        "outcome",
        "request",
        "retries_left",
        "size",
        "stand_ins",
        "withdrawn",
    )

    id: int
    link: Link
    method: str
    request: Request | None  # Kept only while it may have to be sent again.
    retries_left: int
    size: int
    # Set only when a loop other than its own is involved.
    outcome: tuple[Any, BaseException | None]
    stand_ins: list[asyncio.Future[Any]]
    withdrawn: bool

    def cancel(self, msg: Any = None) -> bool:
        if not super().cancel(msg):
            return False
        self._withdraw()
        return True

    def _withdraw(self) -> None:
        with self.link.lock:
            self.withdrawn = True
            self.link.cancel(self)
        for stand_in in getattr(self, "stand_ins", ()):
            with contextlib.suppress(RuntimeError):  # Its loop is closed.
                stand_in.get_loop().call_soon_threadsafe(stand_in.cancel)

    def finish(self, value: Any, error: BaseException | None) -> None:
        """From any thread."""
        self.outcome = value, error
        for future in (self, *getattr(self, "stand_ins", ())):
            loops.settle_anywhere(future, value, error)

    def for_blocking(self) -> asyncio.Future[Any]:
        """This call as a future that `block` can run."""
        if worker_state.would_wait_on_itself(self.link.view.id):
            self.cancel()
            raise RuntimeError(
                f"An actor cannot block on its own method {self.method}: it would wait for ever. "
                "Call it on self."
            )
        loop = self.get_loop()
        if self.link.is_this_threads() and not (loop.is_running() or loop.is_closed()):
            self.link.attach(loop)
            return self
        stand_in: asyncio.Future[Any] = loops.hidden_loop().create_future()
        stand_in.add_done_callback(self._on_stand_in_done)
        with self.link.lock:
            self.stand_ins = [*getattr(self, "stand_ins", ()), stand_in]
            if hasattr(self, "outcome"):
                settle(stand_in, *self.outcome)
            elif hasattr(self, "withdrawn"):
                stand_in.cancel()
            elif self.done():  # Every failure has an `outcome`.
                stand_in.set_result(self.result())
            self.link.attach(stand_in.get_loop(), stand_in=True)
        return stand_in

    def _on_stand_in_done(self, stand_in: asyncio.Future[Any]) -> None:
        with contextlib.suppress(RuntimeError):  # Its own loop is closed.
            if stand_in.cancelled():
                if not hasattr(self, "withdrawn"):
                    self._withdraw()
                self.get_loop().call_soon_threadsafe(super().cancel)
            elif self.done():
                self.exception()  # Whoever blocked has seen it, so it is not logged.
            else:
                self.get_loop().call_soon_threadsafe(self.exception)

    def __repr__(self) -> str:
        state = "cancelled" if self.cancelled() else "done" if self.done() else "pending"
        return f"<call of {self.link.view.label}.{self.method}, {state}>"


class StreamCall(Call):
    """Done when its generator has ended."""

    __slots__ = ("items", "reader")

    def __init__(self, *, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(loop=loop)
        self.items: deque[list[Any]] = deque()
        self.reader: asyncio.Future[None] | None = None

    def add_item(self, message: list[Any]) -> None:
        self.retries_left = 0  # Starting again would repeat what was delivered.
        if not self.done():
            self.items.append(message)
            self._wake()

    def set_result(self, result: Any, /) -> None:
        super().set_result(result)
        self._wake()

    def set_exception(self, exception: type | BaseException, /) -> None:
        super().set_exception(exception)
        self._wake()

    def cancel(self, msg: Any = None) -> bool:
        self.items.clear()
        self._wake()
        return super().cancel(msg)

    def _wake(self) -> None:
        if reader := self.reader:
            loops.settle_anywhere(reader, None, None)


class Stream:
    """What a generator method returns. Closing it, or letting go of it, closes the generator."""

    def __init__(self, call: StreamCall) -> None:
        self._call = call
        self._unreported = 0
        self._raised = False

    def __aiter__(self) -> Stream:
        return self

    async def __anext__(self) -> Any:
        call = self._call
        while not call.items:
            if call.done():
                raised, self._raised = self._raised, True
                if not (raised or call.cancelled()):
                    call.result()
                raise StopAsyncIteration
            if call.reader:
                raise RuntimeError("Another task is already waiting for this stream's next item.")
            loop = asyncio.get_running_loop()
            call.link.attach(loop)
            call.reader = loop.create_future()
            try:
                if not (call.items or call.done()):
                    await call.reader
            finally:
                call.reader = None
        message = call.items.popleft()
        self._unreported += 1
        if not call.items or self._unreported >= call_protocol.STREAM_ITEMS_MAX // 2:
            call.link.tell(call, (call_protocol.CONSUMED, call.id, self._unreported))
            self._unreported = 0
        if isinstance(message[2], Exception):  # This item could not be received.
            raise message[2]
        return call_protocol.decode(message[2], message)[0]

    async def aclose(self) -> None:
        self._call.cancel()

    def __await__(self) -> Any:
        raise TypeError(f"{self._call.method} is a generator method. Read it with `async for`.")

    def __del__(self) -> None:
        if not self._call.done():
            self._call.link.abandon(self._call)
