"""What asyncio lacks for shells: settling a future that may be done, and owning tasks that come and go."""

import asyncio
from collections.abc import Coroutine
from typing import Any


def settle(future: asyncio.Future[Any], value: Any, error: BaseException | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(value)
    else:
        future.set_exception(error)


def settle_threadsafe(future: asyncio.Future[Any], value: Any, error: BaseException | None) -> None:
    try:
        future.get_loop().call_soon_threadsafe(settle, future, value, error)
    except RuntimeError:  # Its loop is closed, so nobody is waiting.
        return


class OwnedTasks(set[asyncio.Task[None]]):
    """The tasks that are under way. A loop holds its tasks only weakly."""

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self.add(task := asyncio.create_task(work))
        task.add_done_callback(self.discard)
        return task
