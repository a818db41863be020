"""A controller's work on its run's storage, kept off its event loop and in order behind the journal."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from actorrt.storage.journal import Journal

_SYNC_DELAY_S = 0.5
_THREADS = 4


class Disk:
    def __init__(self, journal: Journal, on_error: Callable[[Exception], None]) -> None:
        """`on_error` hears of a sync or a deletion that has failed."""
        self._journal = journal
        self._on_error = on_error
        self._loop = asyncio.get_running_loop()
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="disk")
        self._running: set[asyncio.Future[Any]] = set()
        self._sync_timer: asyncio.TimerHandle | None = None
        self._is_syncing = False
        self._after_next_sync: list[Callable[[], object]] = []

    def run(self, work: Callable[[], Any]) -> asyncio.Future[Any]:
        self._running.add(future := self._loop.run_in_executor(self._threads, work))
        future.add_done_callback(self._running.discard)
        return future

    async def wait_for(self, work: Callable[[], Any]) -> Any:
        """As `run`, for a task. If that is cancelled, `wait_until_idle` still waits for the thread."""
        return await asyncio.shield(self.run(work))

    def delete(self, delete: Callable[[], None]) -> None:
        # Until the journal is durable, a power cut could bring back a record that names these files.
        self.after_sync(lambda: self.run(delete).add_done_callback(self._has_failed))

    def sync_soon(self) -> None:
        if self._sync_timer is None:
            self._sync_timer = self._loop.call_later(_SYNC_DELAY_S, self._sync_on_timer)

    def after_sync(self, action: Callable[[], object]) -> None:
        """Run `action` once all that is in the journal now is durable. Waiting actions share one sync."""
        self._after_next_sync.append(action)
        if not self._is_syncing:
            self._begin_sync()

    async def wait_until_idle(self) -> None:
        while self._running:
            await asyncio.wait(self._running)

    def close(self) -> None:
        if self._sync_timer is not None:
            self._sync_timer.cancel()
        self._threads.shutdown()

    def _has_failed(self, future: asyncio.Future[Any]) -> bool:
        if isinstance(error := future.exception(), Exception):
            self._on_error(error)
        return error is not None

    def _sync_on_timer(self) -> None:
        self._sync_timer = None
        self.after_sync(lambda: None)

    def _begin_sync(self) -> None:
        actions, self._after_next_sync, self._is_syncing = self._after_next_sync, [], True
        self.run(self._journal.sync).add_done_callback(partial(self._on_synced, actions))

    def _on_synced(self, actions: list[Callable[[], object]], future: asyncio.Future[None]) -> None:
        self._is_syncing = False
        if self._has_failed(future):
            return
        for action in actions:
            action()
        if self._after_next_sync:
            self._begin_sync()
