"""Tasks behind the standard `concurrent.futures.Executor`."""

import asyncio
import concurrent.futures
import functools
import itertools
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ParamSpec, TypeVar

from actorrt.actors.client.spawning import check_count
from actorrt.actors.futures import announce
from actorrt.actors.loops import DeferredInterrupt
from actorrt.tasks import calls
from actorrt.tasks.calls import TaskCall
from actorrt.tasks.pool import Pool
from actorrt.tasks.settings import TaskSettings
from actorrt.tasks.submitting import submit_with
from actorrt.tasks.task_limit import TaskLimit

P = ParamSpec("P")
T = TypeVar("T")

logger = logging.getLogger("actorrt")

_LINGER_S = 0.05  # The callbacks' thread outlasts the last task by this, in case another follows.
_RETURN_S_MAX = 0.25  # By then a worker has returned the tasks that wait behind a slow one.
_POLL_S = 0.001


class TaskFuture(concurrent.futures.Future[Any]):
    """It asks its task whether that has started, since a worker does not announce it."""

    def __init__(self, task: TaskCall, run_later: Callable[[Callable[[], object]], None]) -> None:
        super().__init__()
        self._task: TaskCall | None = task
        self._run_later = run_later
        self._submitted_s = time.monotonic()
        self._settling_thread: int | None = None

    def running(self) -> bool:
        if (task := self._task) is None or task.done():
            return not self.done()
        with task.sender.lock:
            if task.lease is None:
                return not _is_waiting(task)
            return next(iter(task.lease.sent), None) == task.id

    def cancel(self) -> bool:
        """Succeeds only for a task that no worker has, so that it is sure not to run."""
        while (task := self._task) is not None and not task.done():
            with DeferredInterrupt(), task.sender.lock:
                if is_withdrawn := _is_waiting(task) and task.set_outcome(None, asyncio.CancelledError()):
                    self._task = None
            if is_withdrawn:
                try:
                    super().cancel()
                finally:
                    self.set_running_or_notify_cancel()
                    task.withdraw()
                    announce((task,))
            elif self.running() or time.monotonic() - self._submitted_s > _RETURN_S_MAX:
                break
            else:
                time.sleep(_POLL_S)
        return self.cancelled()

    def add_done_callback(self, fn: Callable[[concurrent.futures.Future[Any]], object]) -> None:
        def call(future: concurrent.futures.Future[Any]) -> None:
            assert isinstance(future, TaskFuture)
            if future._settling_thread == threading.get_ident():  # It may be actorrt's I/O thread.
                future._run_later(functools.partial(fn, future))
            else:
                fn(future)

        super().add_done_callback(call)

    def settle(self) -> None:
        """Take the outcome of the task, which has ended."""
        if (task := self._task) is None:
            return
        value, error = task.outcome
        self._task, self._settling_thread = None, threading.get_ident()
        if error is None:
            self.set_result(value)
        else:
            self.set_exception(concurrent.futures.CancelledError() if task.cancelled() else error)
        self._settling_thread = None


def _is_waiting(task: TaskCall) -> bool:
    """Whether it waits in this process to be sent. One whose result is being loaded has no request."""
    assert isinstance(task.sender, Pool)
    return task.lease is None and (task.request is not None or task in task.sender.waiting_for_arguments)


class TaskExecutor(concurrent.futures.Executor):
    """While it has work, it has a thread. That runs the done-callbacks, and Python waits for it at exit."""

    def __init__(self, settings: TaskSettings, max_workers: int | None = None) -> None:
        if max_workers is not None:
            check_count("max_workers", max_workers, 1)
            settings = settings.limited_to(max_workers)._replace(enqueue=TaskLimit(max_workers).submit)
        self._settings = settings
        self._pending: dict[TaskCall, TaskFuture] = {}
        self._callbacks: deque[Callable[[], object]] = deque()
        self._thread: threading.Thread | None = None
        self._is_shut_down = False
        self._changed = threading.Condition()

    def submit(
        self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> concurrent.futures.Future[T]:
        """Run `fn(*args, **kwargs)` as a task, and return a `concurrent.futures.Future` of its result."""
        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")
        while self._pending and calls.is_backlog_large():
            time.sleep(_POLL_S)
        return self._follow(submit_with(self._settings, fn, args, kwargs))

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        **more: Any,
    ) -> Iterator[T]:
        """Submit all items at once, `chunksize` of them in each task, and yield the results in order."""
        check_count("chunksize", chunksize, 1)
        if chunksize == 1:
            return super().map(fn, *iterables, timeout=timeout, **more)
        rows = zip(*iterables, strict=False)
        chunks = iter(lambda: list(itertools.islice(rows, chunksize)), [])
        results = super().map(functools.partial(_run_chunk, fn), chunks, timeout=timeout, **more)
        return (value for chunk in results for value in chunk)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Accept no more tasks. With `wait`, return once all have ended and their callbacks have run."""
        with self._changed:
            self._is_shut_down = True
            self._changed.notify()
        try:
            if cancel_futures:
                for future in reversed(list(self._pending.values())):
                    future.cancel()
            while wait and (thread := self._thread) not in (None, threading.current_thread()):
                assert thread is not None
                thread.join()
        except KeyboardInterrupt:
            self._abort()
            raise

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is KeyboardInterrupt:  # Ctrl-C does not reach the workers, as it would a process pool's.
            self._abort()
        self.shutdown()

    def _abort(self) -> None:
        """Cancel all tasks, even running ones. The latest go first, so that no worker is given another."""
        for task, future in reversed(list(self._pending.items())):
            if not future.cancel():
                task.cancel()

    def _follow(self, task: TaskCall) -> TaskFuture:
        future = TaskFuture(task, self._run_later)
        with DeferredInterrupt():
            with self._changed:
                self._pending[task] = future
                if self._thread is None:
                    thread = threading.Thread(target=self._serve, name="actorrt-executor", daemon=False)
                    thread.start()
                    self._thread = thread
            task.add_listener(self._on_end)
        return future

    def _on_end(self, task: TaskCall) -> None:
        self._pending[task].settle()
        with self._changed:
            del self._pending[task]
            if self._is_shut_down and not self._pending:
                self._changed.notify()

    def _run_later(self, callback: Callable[[], object]) -> None:
        with self._changed:
            self._callbacks.append(callback)
            self._changed.notify()

    def _serve(self) -> None:
        while self._wait_for_callback():
            try:
                self._callbacks.popleft()()
            except BaseException:
                logger.exception("A done-callback of an Executor's future failed.")

    def _wait_for_callback(self) -> bool:
        """Returns False once no task is left that could have one."""
        with self._changed:
            if not (self._callbacks or self._is_shut_down):
                self._changed.wait(_LINGER_S)
            while self._pending and not self._callbacks:
                self._changed.wait(_LINGER_S)
            if not self._callbacks:
                self._thread = None
            return bool(self._callbacks)


def _run_chunk(fn: Callable[..., T], rows: list[tuple[Any, ...]]) -> list[T]:
    return [fn(*row) for row in rows]
