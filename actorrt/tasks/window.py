"""The tasks of a map that are under way. It reads just enough input to keep the workers busy."""

import contextlib
import sys
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from actorrt.actors.futures import AnyLoopFuture
from actorrt.actors.loops import DeferredInterrupt
from actorrt.tasks import calls, functions, program_state
from actorrt.tasks.calls import TaskCall
from actorrt.tasks.settings import TaskSettings
from actorrt.tasks.submitting import current_pools, start_task


class Outcome(NamedTuple):
    number: int  # The item's place in the input.
    value: Any
    error: BaseException | None
    size_bytes: int  # Roughly.


class Window:
    """One thread at a time may use it. The function and the program are taken as they are at the start."""

    def __init__(
        self, settings: TaskSettings, fn: Callable[[Any], Any], items: Iterator[tuple[int, Any]]
    ) -> None:
        self.input_error: Exception | None = None
        self.has_input = True
        self._settings, self._items = settings, items
        self._function = functions.pack(fn)
        self._pools = current_pools()
        self._pool = self._pools.pool_for(settings, self._function, ())
        self._seeded = program_state.pack_seeds(is_shared=True)
        self._running: dict[TaskCall, int] = {}
        self._ended: deque[TaskCall] = deque()
        self._waiter: AnyLoopFuture[None] | None = None
        self._is_light = False  # Whether its tasks may wait in a worker.

    def __len__(self) -> int:
        return len(self._running)

    @property
    def name(self) -> str:
        return self._function.name

    def fill(self, held_count: int = 0) -> None:
        """Start more tasks. `held_count` results that nobody has taken yet count as under way."""
        running, pool, settings = self._running, self._pool, self._settings
        with pool.lock:
            room = pool.core.capacity(self._is_light) - len(running) - held_count
        while room > 0 and self.has_input and not (running and calls.is_backlog_large()):
            try:
                number, item = next(self._items)
            except Exception as error:
                self.has_input, self.input_error = False, None if type(error) is StopIteration else error
                return
            task = start_task(pool, settings, self._function, (item,), (), self._seeded, number + 1)
            running[task] = number
            task.add_listener(self._on_end)
            was_light, self._is_light = self._is_light, not task.runs_alone
            room = room - 1 if self._is_light or not was_light else 0

    def take_ended(self) -> list[Outcome]:
        outcomes = []
        while self._ended:
            value, error = (task := self._ended.popleft()).outcome
            outcomes.append(Outcome(self._running.pop(task), value, error, task.size or sys.getsizeof(value)))
        return outcomes

    def next_end(self) -> AnyLoopFuture[None]:
        """A future that ends once there is something to take. Some task must be under way."""
        waiter = self._waiter = AnyLoopFuture()
        waiter.parts = (next(iter(self._running)),)
        if self._ended:
            waiter.finish(None, None)
        return waiter

    def close(self) -> None:
        """Cancel what is under way, the latest first, so that no worker is given another meanwhile."""
        self.has_input = False
        with DeferredInterrupt():
            for task in reversed(list(self._running)):
                task.cancel()
        self.take_ended()

    def abandon(self) -> None:
        """Close from a finalizer, which may run on any thread and in the middle of anything."""
        if self._running:
            with contextlib.suppress(RuntimeError):  # Python is shutting down.
                self._pools.session.call_later(0, self.close)

    def _on_end(self, task: TaskCall) -> None:
        self._ended.append(task)
        if (waiter := self._waiter) is not None:
            self._waiter = None
            waiter.finish(None, None)
