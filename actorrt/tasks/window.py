"""The tasks of a map that are under way. It reads just enough input to keep the workers busy."""

import contextlib
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any, NamedTuple

from actorrt.actors.client import session
from actorrt.actors.futures import AnyLoopFuture
from actorrt.actors.loops import DeferredInterrupt
from actorrt.errors import ActorrtError
from actorrt.tasks import calls, functions, program_state
from actorrt.tasks.calls import TaskCall
from actorrt.tasks.map_progress import Ending, MapProgress
from actorrt.tasks.settings import TaskSettings
from actorrt.tasks.submitting import current_pools, start_task

# A map goes on past a slow item, until it holds this much.
HELD_RESULTS_MAX = 10_000
HELD_BYTES_MAX = 256 << 20
_READING_S = 0.02  # A slow input keeps results from the program for about this long.

LEFT_EARLY = Ending("interrupted", "Its caller stopped reading its results.")


class Outcome(NamedTuple):
    number: int  # The item's place in the input.
    value: Any
    error: BaseException | None
    size_bytes: int  # Roughly.


class Window:
    """One thread at a time may use it. The function and the program are taken as they are at the start."""

    def __init__(
        self, settings: TaskSettings, fn: Callable[[Any], Any], items: Iterable[Any], progress: MapProgress
    ) -> None:
        self.input_error: Exception | None = None
        self.fatal_error: Exception | None = None  # It ends the map, whatever results are held.
        self.has_input = True
        self.progress = progress
        self._settings, self._items = settings, enumerate(items)
        self._function = functions.pack(fn)
        self._pools = current_pools()
        self._pool = self._pools.pool_for(settings, self._function, ())
        self._seeded = program_state.pack_seeds(is_shared=True)
        self._running: dict[TaskCall, int] = {}
        self._ended: deque[TaskCall] = deque()
        self._waiters: deque[AnyLoopFuture[None]] = deque()
        self._is_light = False  # Whether its tasks may wait in a worker.
        self._pid = os.getpid()

    def __len__(self) -> int:
        return len(self._running)

    def fill(self, held_count: int = 0) -> None:
        """Start more tasks. `held_count` results that nobody has taken yet count as under way."""
        with self._pool.lock:
            room = self._pool.core.capacity(self._is_light) - self._count_under_way() - held_count
        deadline_s = monotonic() + _READING_S
        while room > 0 and self.has_input and not (self._running and calls.is_backlog_large()):
            try:
                number, item = next(self._items)
                room = room - 1 if self._start(number, item) else 0
            except Exception as error:
                self.has_input, self.input_error = False, None if isinstance(error, StopIteration) else error
                return
            if monotonic() > deadline_s and (held_count or self._has_outcomes()):
                return

    def take_ended(self) -> list[Outcome]:
        outcomes = []
        while self._ended:
            outcomes.append(outcome := self._outcome_of(task := self._ended.popleft()))
            del self._running[task]
            if outcome.error is None:
                self.progress.computed += 1
            elif self.fatal_error is None:
                self.progress.failed += 1
        return outcomes

    def next_end(self) -> AnyLoopFuture[None]:
        """A future that ends once there is something to take or to start. Something must be under way."""
        waiter: AnyLoopFuture[None] = AnyLoopFuture()
        waiter.parts = next(((task,) for task in reversed(self._running) if not task.done()), ())
        self._waiters.append(waiter)
        if self._has_outcomes() or self.fatal_error:
            self._wake()
        return waiter

    def close(self, ending: Ending) -> None:
        """End the map, and cancel what is under way. Only the first ending counts."""
        with DeferredInterrupt():
            self._cancel_tasks()
            self._end(ending)

    def abandon(self) -> None:
        """Close from a finalizer, which may run on any thread and in the middle of anything."""
        if os.getpid() == self._pid:
            if self._running:
                with contextlib.suppress(RuntimeError):  # Python is shutting down.
                    self._pools.session.call_later(0, self._cancel_tasks)
            self._end(LEFT_EARLY)

    def _start(self, number: int, item: Any) -> bool:
        """Returns False if the room for more has to be worked out anew."""
        task = start_task(self._pool, self._settings, self._function, (item,), (), self._seeded, number + 1)
        self._running[task] = number
        task.add_listener(self._on_end)
        was_light, self._is_light = self._is_light, not task.runs_alone
        return self._is_light or not was_light

    def _count_under_way(self) -> int:
        return len(self._running)

    def _has_outcomes(self) -> bool:
        return bool(self._ended)

    def _outcome_of(self, task: TaskCall) -> Outcome:
        value, error = task.outcome
        if error is not None and self.fatal_error is None and not task.cancelled():
            current = self._pools.session
            if current is not session.active or current.failure:  # Every other item would fail too.
                self.fatal_error = current.failure or ActorrtError(
                    "The session was shut down before the map ended. Read it inside `with init():`."
                )
        return Outcome(self._running[task], value, error, task.size or sys.getsizeof(value))

    def _cancel_tasks(self) -> None:
        """The latest goes first, so that no worker is given another meanwhile."""
        self.has_input = False
        for task in reversed(list(self._running)):
            task.cancel()

    def _end(self, ending: Ending) -> None:
        self.progress.stop(ending)

    def _on_end(self, task: TaskCall) -> None:
        self._ended.append(task)
        if self._waiters:
            self._wake()

    def _wake(self) -> None:
        with contextlib.suppress(IndexError):  # Another thread may take the last one.
            while self._waiters:
                self._waiters.popleft().finish(None, None)
