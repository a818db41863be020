"""The caller's side of one call: a future, or a stream."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Sequence
from typing import Any, Protocol

from actorrt._util.aio import settle
from actorrt.actors import call_protocol, loops, worker_state
from actorrt.wire.frames import Buffer

Request = bytes | tuple[tuple[Any, ...], Sequence[Buffer]]  # Packed, or a message with its buffers.


class SenderProtocol(Protocol):
    """What futures, handles and the session need of a `CallSender`."""

    actor_id: str
    label: str
    lock: threading.RLock

    def call(
        self, kind: type[CallFuture], method: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any: ...
    def cancel(self, call: CallFuture) -> None: ...
    def abandon(self, call: CallFuture) -> None: ...
    def tell(self, call: CallFuture, message: tuple[Any, ...]) -> None: ...
    def attach(self, loop: asyncio.AbstractEventLoop, *, proxy: bool = False) -> None: ...
    def belongs_to_this_thread(self) -> bool: ...
    def request_sync(self) -> None: ...


class CallFuture(asyncio.Future[Any]):
    __slots__ = (
        "id",
        "method",
        "outcome",
        "proxies",
        "request",
        "retries_left",
        "sender",
        "size",
        "withdrawn",
    )

    id: int
    sender: SenderProtocol
    method: str
    request: Request | None  # Kept only while it may have to be sent again.
    retries_left: int
    size: int
    # Set only when a loop other than its own is involved.
    outcome: tuple[Any, BaseException | None]
    proxies: list[asyncio.Future[Any]]
    withdrawn: bool

    def cancel(self, msg: Any = None) -> bool:
        if not super().cancel(msg):
            return False
        self._withdraw()
        return True

    def _withdraw(self) -> None:
        with self.sender.lock:
            self.withdrawn = True
            self.sender.cancel(self)
        for proxy in getattr(self, "proxies", ()):
            with contextlib.suppress(RuntimeError):  # Its loop is closed.
                proxy.get_loop().call_soon_threadsafe(proxy.cancel)

    def finish(self, value: Any, error: BaseException | None) -> None:
        """Set the result or the error. Any thread may call this."""
        self.outcome = value, error
        for future in (self, *getattr(self, "proxies", ())):
            loops.settle_anywhere(future, value, error)

    def for_blocking(self) -> asyncio.Future[Any]:
        """This call as a future that `block` can run."""
        if worker_state.would_wait_on_itself(self.sender.actor_id):
            self.cancel()
            raise RuntimeError(
                f"An actor cannot block on its own method {self.method}: it would wait for ever. "
                "Call it on self."
            )
        loop = self.get_loop()
        if self.sender.belongs_to_this_thread() and not (loop.is_running() or loop.is_closed()):
            self.sender.attach(loop)
            return self
        proxy: asyncio.Future[Any] = loops.hidden_loop().create_future()
        proxy.add_done_callback(self._on_proxy_done)
        with self.sender.lock:
            self.proxies = [*getattr(self, "proxies", ()), proxy]
            if hasattr(self, "outcome"):
                settle(proxy, *self.outcome)
            elif hasattr(self, "withdrawn"):
                proxy.cancel()
            elif self.done():  # Every failure has an `outcome`.
                proxy.set_result(self.result())
            self.sender.attach(proxy.get_loop(), proxy=True)
        return proxy

    def _on_proxy_done(self, proxy: asyncio.Future[Any]) -> None:
        with contextlib.suppress(RuntimeError):  # Its own loop is closed.
            if proxy.cancelled():
                if not hasattr(self, "withdrawn"):
                    self._withdraw()
                self.get_loop().call_soon_threadsafe(super().cancel)
            elif self.done():
                self.exception()  # Whoever blocked has seen it, so it is not logged.
            else:
                self.get_loop().call_soon_threadsafe(self.exception)

    def __repr__(self) -> str:
        state = "cancelled" if self.cancelled() else "done" if self.done() else "pending"
        return f"<call of {self.sender.label}.{self.method}, {state}>"


class StreamFuture(CallFuture):
    """The future of a call to a generator method. It is done when the generator has ended."""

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

    def __init__(self, call: StreamFuture) -> None:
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
            call.sender.attach(loop)
            call.reader = loop.create_future()
            try:
                if not (call.items or call.done()):
                    await call.reader
            finally:
                call.reader = None
        message = call.items.popleft()
        self._unreported += 1
        if not call.items or self._unreported >= call_protocol.STREAM_ITEMS_MAX // 2:
            call.sender.tell(call, (call_protocol.CONSUMED, call.id, self._unreported))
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
            self._call.sender.abandon(self._call)
