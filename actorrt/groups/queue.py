"""A first-in, first-out queue that any process of the cluster can use."""

import asyncio
import contextlib
from typing import Any, Generic, TypeVar

from actorrt.actors.client.handle import ActorHandle, interface_of
from actorrt.actors.client.spawning import check_count, options, request_worker
from actorrt.actors.serialization import pickling
from actorrt.groups.pickled import Pickled
from actorrt.groups.queue_actor import QueueActor

T = TypeVar("T")

# The actor keeps the time, so that a short timeout cannot pass over an item that is there.
# The caller gives up only if the actor is this much later.
_ANSWER_S_MAX = 5.0


class Queue(Generic[T]):
    """Holds at most `maxsize` items, or with 0 any number. It ends with the process that made it."""

    def __init__(self, maxsize: int = 0) -> None:
        check_count("maxsize", maxsize, 0)
        self.maxsize = maxsize
        interface = interface_of(QueueActor, 0)
        interface["label"] = "Queue"
        payload = pickling.dumps((QueueActor, (maxsize,), {}))
        view, _ = request_worker(defaults := options(), interface, payload, kind="Queue", preload=[__name__])
        self._actor: ActorHandle[QueueActor] = defaults._first_handles([view])[0]

    async def put(self, item: T, *, timeout: float | None = None) -> None:
        """Add an item, once there is room. If this is cancelled or times out, the item is not added."""
        try:
            pickled = Pickled.of(item)
        except Exception as error:
            raise pickling.unpicklable([("the item", item)], error) from error
        await _take_offer(self._actor.put(pickled, timeout), timeout)

    async def get(self, *, timeout: float | None = None) -> T:
        """Remove the oldest item, once there is one. If this is cancelled or times out, the item stays."""
        pickled = await _take_offer(self._actor.get(timeout), timeout)
        item: T = pickled.load()
        return item

    async def qsize(self) -> int:
        size: int = await self._actor.qsize()
        return size

    def _handles_to_kill(self) -> list[ActorHandle[QueueActor]]:
        return [self._actor]

    def __repr__(self) -> str:
        return f"<Queue maxsize={self.maxsize}>"


async def _take_offer(stream: Any, timeout: float | None) -> Any:
    """Nothing here can be cancelled once the stream has given its item, which is what accepts the offer."""
    patience_s = None if timeout is None else timeout + _ANSWER_S_MAX
    async with contextlib.aclosing(stream), asyncio.timeout(patience_s):
        return await anext(stream)
