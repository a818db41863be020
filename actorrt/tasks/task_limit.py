"""A limit on how many tasks run at a time, which holds across pools."""

import threading
from collections import Counter, deque

from actorrt.tasks.calls import TaskCall
from actorrt.tasks.pool import Pool


class TaskLimit:
    """A pool limits its own workers, but a change of the program's state begins another pool.

    So while tasks of several pools are under way, further ones wait here, in order.
    """

    def __init__(self, tasks_max: int) -> None:
        self._tasks_max = tasks_max
        self._waiting: deque[tuple[Pool, TaskCall]] = deque()
        self._counts: Counter[object] = Counter()  # Of the unfinished tasks that each pool was given.
        self._is_passing_on = False
        self._lock = threading.Lock()

    def submit(self, pool: Pool, task: TaskCall) -> None:
        task.keep_arguments()
        self._waiting.append((pool, task))
        self._pass_on()

    def _on_end(self, task: TaskCall) -> None:
        with self._lock:
            self._counts[task.sender] -= 1
            if not self._counts[task.sender]:
                del self._counts[task.sender]
        self._pass_on()

    def _pass_on(self) -> None:
        """One thread at a time does this, which keeps the order. A pool is never called under the lock."""
        while self._waiting:
            with self._lock:
                if self._is_passing_on or not (self._waiting and self._has_room(self._waiting[0][0])):
                    return
                self._is_passing_on = True
                pool, task = self._waiting.popleft()
                self._counts[pool] += 1
            try:
                task.add_listener(self._on_end)
                pool.submit(task)
            finally:
                self._is_passing_on = False

    def _has_room(self, pool: Pool) -> bool:
        return self._counts.keys() == {pool} or self._counts.total() < self._tasks_max
