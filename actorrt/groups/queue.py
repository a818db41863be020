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
    """A first-in, first-out queue that you can pass to any actor or task.

    An actor holds the items. It ends with the process that made the queue, or with `kill(queue)`.

    Args:
        maxsize: The most items that the queue holds. 0 means no limit.

    Example:
        ```python
        async with actorrt.init():
            queue = actorrt.Queue(maxsize=2)
            await queue.put("batch")
            assert await queue.get() == "batch"
        ```
    """

    def __init__(self, maxsize: int = 0) -> None:
        check_count("maxsize", maxsize, 0)
        self.maxsize = maxsize
        interface = interface_of(QueueActor, 0)
        interface["label"] = "Queue"
        payload = pickling.dumps((QueueActor, (maxsize,), {}))
        view, _ = request_worker(defaults := options(), interface, payload, kind="Queue", preload=[__name__])
        self._actor: ActorHandle[QueueActor] = defaults._first_handles([view])[0]

    async def put(self, item: T, *, timeout: float | None = None) -> None:
        """Add an item, and wait while the queue is full. A `put` that is cancelled or times out adds nothing.

        Args:
            item: Anything that can be pickled.
            timeout: Seconds after which to raise `TimeoutError`. With 0, the call does not wait for room.
        """
        try:
            pickled = Pickled.of(item)
        except Exception as error:
            raise pickling.unpicklable([("the item", item)], error) from error
        await _take_offer(self._actor.put(pickled, timeout), timeout)

    async def get(self, *, timeout: float | None = None) -> T:
        """Remove and return the oldest item. A `get` that is cancelled or times out removes nothing.

        Args:
            timeout: Seconds after which to raise `TimeoutError`. With 0, the call does not wait for an item.
        """
        pickled = await _take_offer(self._actor.get(timeout), timeout)
        item: T = pickled.load()
        return item

    async def qsize(self) -> int:
        """Return the number of items in the queue."""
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
