"""What asyncio lacks: settling a future that may be done, owning tasks, and waiting for the first."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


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


class OwnedTasks(set[asyncio.Task[Any]]):
    """The tasks that are under way. A loop holds its tasks only weakly."""

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self.add(task := asyncio.create_task(work))
        task.add_done_callback(self.discard)
        return task


async def first_of(*coroutines: Coroutine[Any, Any, T]) -> T:
    """The result of the one that ends first, once the others have unwound. The earlier wins a tie."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
