"""The actor behind a `Queue`.

A put and a get are each a stream of one item, which offers the change. The change is made when the caller
takes that item, and is undone if the stream is closed first. So the caller alone decides, in one step,
whether it was cancelled in time, and a caller that dies while it waits leaves nothing behind.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from typing import Any

from actorrt.actors.worker.generator_methods import Offer


async def _acquire(semaphore: asyncio.Semaphore, timeout: float | None, state: str) -> None:
    try:
        async with asyncio.timeout(timeout):
            await semaphore.acquire()
    except TimeoutError:
        raise TimeoutError(f"The queue was still {state} after {timeout} s.") from None


class QueueActor:
    def __init__(self, maxsize: int) -> None:
        self._items: deque[Any] = deque()  # Pickled, so that this process imports nothing for them.
        self._size = 0  # With the items that are on their way in.
        self._filled = asyncio.Semaphore(0)
        self._room = asyncio.Semaphore(maxsize) if maxsize else None

    async def put(self, item: Any, timeout: float | None) -> AsyncGenerator[Offer, None]:
        if self._room:
            await _acquire(self._room, timeout, "full")
        self._size += 1
        offer = Offer(None, on_taken=lambda: self._add(item))
        try:
            yield offer
        finally:
            if not offer.is_taken:
                self._size -= 1
                self._make_room()

    async def get(self, timeout: float | None) -> AsyncGenerator[Offer, None]:
        await _acquire(self._filled, timeout, "empty")
        self._size -= 1
        offer = Offer(self._items.popleft(), on_taken=self._make_room)
        try:
            yield offer
        finally:
            if not offer.is_taken:
                self._size += 1
                self._items.appendleft(offer.value)
                self._filled.release()

    async def qsize(self) -> int:
        return self._size

    def _add(self, item: Any) -> None:
        self._items.append(item)
        self._filled.release()

    def _make_room(self) -> None:
        if self._room:
            self._room.release()
