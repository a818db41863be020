"""Generator methods, which run only as far ahead of their reader as a window allows."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from actorrt.actors import call_protocol
from actorrt.actors.worker.replies import Caller


class Offer:
    """An item after which an `async` generator waits until its reader has taken it.

    `on_taken` runs as soon as that is known, even if the reader closes the stream in the same moment.
    """

    def __init__(self, value: Any, on_taken: Callable[[], None]) -> None:
        self.value = value
        self.on_taken = on_taken
        self.is_taken = False


class _Window:
    def __init__(self, caller: Caller, call_id: int, method: str, on_room: Callable[[], None]) -> None:
        self._caller, self._call_id, self._method = caller, call_id, method
        self._on_room = on_room
        self._sizes: deque[int] = deque()
        self.offer: Offer | None = None
        caller.windows[call_id] = self._on_consumed

    @property
    def has_room(self) -> bool:
        return (
            self.offer is None
            and len(self._sizes) < call_protocol.STREAM_ITEMS_MAX
            and sum(self._sizes) < call_protocol.STREAM_BYTES_MAX
        )

    def send(self, item: Any) -> None:
        self._sizes.append(self._caller.send_value(call_protocol.ITEM, self._call_id, self._method, item))

    def _on_consumed(self, count: int) -> None:
        for _ in range(count):
            self._sizes.popleft()
        if (offer := self.offer) and not self._sizes:
            offer.is_taken, self.offer = True, None
            offer.on_taken()
        if self.has_room:
            self._on_room()

    def close(self) -> None:
        del self._caller.windows[self._call_id]


async def produce(caller: Caller, call_id: int, method: str, items: AsyncGenerator[Any, None]) -> None:
    if caller.connection.closed:  # Since the call was started, and so there was no window to close.
        return
    room = asyncio.Event()
    with contextlib.closing(_Window(caller, call_id, method, room.set)) as window:
        async with contextlib.aclosing(items):
            async for item in items:
                if type(item) is Offer:
                    window.offer, item = item, item.value
                window.send(item)
                while not window.has_room:
                    room.clear()
                    await room.wait()


class PlainProducer:
    """Runs a plain generator one step at a time. Each step waits in the queue of calls."""

    def __init__(
        self,
        caller: Caller,
        call_id: int,
        method: str,
        items: Generator[Any, None, Any],
        enqueue: Callable[[Caller, Callable[[], None]], None],
    ) -> None:
        self._caller, self._call_id, self._method, self._items = caller, call_id, method, items
        self._enqueue = enqueue
        self._window = _Window(caller, call_id, method, self._schedule)
        self._scheduled = self._cancelled = False
        caller.running[call_id] = self._cancel

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._enqueue(self._caller, self.step)

    def _cancel(self) -> None:
        self._cancelled = True
        self._schedule()

    def step(self) -> None:
        caller, call_id = self._caller, self._call_id
        self._scheduled = True
        try:
            if self._cancelled:
                self._items.close()
                caller.send_dropped(call_id)
            else:
                self._window.send(next(self._items))
                self._scheduled = False
                if self._window.has_room:
                    self._schedule()
                return
        except StopIteration:
            caller.send_value(call_protocol.RESULT, call_id, self._method, None)
        except SystemExit:
            raise
        except BaseException as error:
            caller.send_error(call_id, error)
            with contextlib.suppress(Exception):
                self._items.close()
        self._window.close()
        del caller.running[call_id]
