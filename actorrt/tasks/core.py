"""Decides which leased worker runs which task, and when to ask for workers or give them back.

It is synchronous: events and the time go in, and `commands` come out.

The queue and each worker's tasks stay in the order of their ids. So later tasks never take all the workers
from an earlier one, which they may be waiting for.
"""

from collections import deque
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

REQUESTS_MIN = 4  # A pool may always ask for this many at once. Beyond that it doubles.
REQUESTS_MAX = 256
IDLE_S_MAX = 10.0
TURN_S = 1.0  # A busy lease gives way to other work once it has had this long.
STOP_S_MAX = 1.0
FAILED_STARTS_MAX = 8


class Task(Protocol):
    id: int
    retries_left: int  # Negative for no limit.
    runs_alone: bool  # It is large or timed, so it neither waits in a worker nor has others wait behind it.
    lease: Any  # The one that it was sent to, or None.

    def done(self) -> bool: ...


T = TypeVar("T", bound=Task)


class Lease(Generic[T]):
    def __init__(self, is_borrowed: bool, earlier_failures: int) -> None:
        self.earlier_failures = earlier_failures
        self.is_borrowed = is_borrowed  # It runs on the CPUs of the worker that submits.
        self.sent: dict[int, T] = {}  # In the order in which the worker runs them.
        self.depth = 1
        self.is_wanted = False  # By other work.
        self.is_retired = False  # It takes no further task.
        self.is_killed = False
        self.unwanted: set[int] = set()  # Those of its tasks that were cancelled or have timed out.
        self.ready_s = 0.0
        self.idle_since_s: float | None = None
        self.deadline_s: float | None = None  # Of its task's timeout.
        self.unwanted_since_s: float | None = None


class Request(NamedTuple, Generic[T]):
    lease: Lease[T]
    first_task: T


class Send(NamedTuple, Generic[T]):
    lease: Lease[T]
    tasks: list[T]


class Recall(NamedTuple, Generic[T]):
    """Ask the worker to return this task, if it has not started."""

    lease: Lease[T]
    task: T


class Kill(NamedTuple, Generic[T]):
    lease: Lease[T]


class TimeOut(NamedTuple, Generic[T]):
    task: T


class Fail(NamedTuple, Generic[T]):
    tasks: list[T]
    cause: Any
    may_have_run: bool


Command = Request[T] | Send[T] | Recall[T] | Kill[T] | TimeOut[T] | Fail[T]


class PoolCore(Generic[T]):
    """One queue of tasks that need alike workers.

    With `borrows`, the submitter is a worker that holds CPUs. One lease at a time then runs on those, so
    tasks that wait for their own tasks always make progress.
    """

    def __init__(self, *, is_isolated: bool, borrows: bool, leases_max: float = float("inf")) -> None:
        self.commands: list[Command[T]] = []
        self.queue: deque[T] = deque()
        self.starting: dict[Lease[T], None] = {}
        self.ready: dict[Lease[T], None] = {}
        self._idle: list[Lease[T]] = []
        self._is_isolated = is_isolated
        self._borrows = borrows
        self._leases_max = leases_max
        self._has_borrowed = False
        self._is_refused = False  # The cluster has no room for another lease, and never will.
        self._failed_starts = 0

    def capacity(self, is_light: bool) -> int:
        """How many unfinished tasks keep all workers busy, and the pool growing."""
        return 2 * (sum(lease.depth for lease in self.ready) if is_light else len(self.ready)) + REQUESTS_MIN

    def next_idle(self) -> Lease[T] | None:
        """The lease to which a task would be sent at once."""
        return self._idle[-1] if self._idle else None

    # From the user

    def submit(self, task: T) -> None:
        self.queue.append(task)
        self._go_on()

    def cancel(self, task: T) -> None:
        """The task has ended without its reply."""
        if (lease := task.lease) is None:
            self._drop_done()
        elif task.id not in lease.unwanted:
            lease.unwanted.add(task.id)
            self.commands.append(Recall(lease, task))
            self._refill(lease)

    # From a worker

    def on_ready(self, lease: Lease[T], now_s: float) -> None:
        if lease in self.starting:
            del self.starting[lease]
            self.ready[lease], lease.ready_s = None, now_s
            self.after_replies(lease)

    def on_reply(self, lease: Lease[T], task_id: int) -> T:
        """Call `after_replies` when no more have come."""
        task = lease.sent.pop(task_id)
        task.lease = lease.deadline_s = None
        self._failed_starts = 0
        return task

    def on_started(self, lease: Lease[T], deadline_s: float) -> None:
        lease.deadline_s = deadline_s

    def on_returned(self, lease: Lease[T], task_ids: list[int]) -> None:
        self._requeue([lease.sent.pop(task_id) for task_id in task_ids])

    def after_replies(self, lease: Lease[T]) -> None:
        if lease in self.ready:
            self._refill(lease)
        self._go_on()

    # From the head

    def give_way(self, lease: Lease[T], at_once: bool) -> None:
        lease.is_wanted = True
        lease.is_retired |= at_once
        if lease in self._idle:
            self._release(lease)

    def on_disconnected(self, lease: Lease[T]) -> None:
        """Its death is about to be reported, with the cause."""
        lease.is_retired = True
        if lease in self._idle:
            self._release(lease)
        self._go_on()

    def on_failed_start(self, lease: Lease[T], cause: Any, *, is_refusal: bool, is_certain: bool) -> None:
        """It was never placed, built or reached. With `is_certain`, another would fail in the same way."""
        if lease not in self.starting and lease not in self.ready:
            return
        self.on_returned(lease, list(lease.sent))
        self._release(lease)
        if not is_refusal:
            self._count_failed_start(lease)
        if is_refusal and (self.ready or (self._borrows and not lease.is_borrowed)):
            self._is_refused = True
        elif is_refusal or is_certain or self._failed_starts >= FAILED_STARTS_MAX:
            self.commands.append(Fail(list(self.queue), cause, False))
            self.queue.clear()
            self._failed_starts = 0
        self._go_on()

    def on_death(self, lease: Lease[T], cause: Any, last_started: int | None, is_free: bool) -> None:
        """If `last_started` is unknown, any of its tasks may have run. `is_free` spends no retry."""
        if lease not in self.ready:
            return
        self._release(lease)  # One that is only out of reach has yet to be killed.
        ids, tasks, lease.sent = list(lease.sent), list(lease.sent.values()), {}
        if last_started is None:
            count = len(tasks)
        else:
            count = ids.index(last_started) + 1 if last_started in ids else 0
        if tasks and not count:  # Merely receiving a task can be too much for a worker's memory.
            self._count_failed_start(lease)
            count = int(self._failed_starts >= FAILED_STARTS_MAX)
        failed = [task for task in tasks[:count] if not task.retries_left]
        for task in tasks[:count]:
            task.lease = None
            task.retries_left -= task.retries_left > 0 and not is_free
        self._requeue([task for task in tasks if task not in failed])
        if failed:
            self.commands.append(Fail(failed, cause, True))
        self._go_on()

    def _count_failed_start(self, lease: Lease[T]) -> None:
        """Leases that were asked for together count once, since one cause can end them all."""
        self._failed_starts = max(self._failed_starts, lease.earlier_failures + 1)

    # Time

    def tick(self, now_s: float, paused_s: float = 0.0) -> None:
        """`paused_s` is all the time in the debugger so far, which the deadlines' clock leaves out."""
        for lease in list(self.ready):
            lease.is_retired |= lease.is_wanted and now_s - lease.ready_s >= TURN_S
            if not lease.sent:
                lease.idle_since_s = now_s if lease.idle_since_s is None else lease.idle_since_s
                if now_s - lease.idle_since_s >= IDLE_S_MAX:
                    self._release(lease)
            elif lease.unwanted:
                self._kill_if_stuck(lease, now_s)
            elif lease.deadline_s is not None and now_s - paused_s >= lease.deadline_s:
                self.commands.append(TimeOut(task := next(iter(lease.sent.values()))))
                self.cancel(task)
        self.withdraw_requests()

    def withdraw_requests(self) -> None:
        """Stop asking for the workers that no task waits for any longer."""
        self._drop_done()
        if not self.queue:
            self._is_refused = False
            for lease in list(self.starting):
                self._release(lease)

    def _kill_if_stuck(self, lease: Lease[T], now_s: float) -> None:
        """A task that holds the GIL keeps its worker from returning those behind it."""
        if next(iter(lease.sent)) not in lease.unwanted:
            lease.unwanted_since_s = None
        elif lease.unwanted_since_s is None:
            lease.unwanted_since_s = now_s
        elif now_s - lease.unwanted_since_s >= STOP_S_MAX:
            self.kill(lease)

    # Handing out

    def _go_on(self) -> None:
        queue = self.queue
        while self._idle and queue:
            self._refill(self._idle.pop())
        if len(self.starting) < len(queue):
            self._request_more()

    def _request_more(self) -> None:
        self._drop_done()
        wanted = min(len(self.queue), max(REQUESTS_MIN, len(self.ready)), REQUESTS_MAX)
        while self.queue and len(self.starting) + len(self.ready) < self._leases_max:
            is_borrowed = self._borrows and not self._has_borrowed
            if not is_borrowed and (self._is_refused or len(self.starting) >= wanted):
                return
            self._has_borrowed |= is_borrowed
            self.starting[lease := Lease[T](is_borrowed, self._failed_starts)] = None
            self.commands.append(Request(lease, self.queue[0]))

    def _refill(self, lease: Lease[T]) -> None:
        sent = lease.sent
        if lease.unwanted:
            lease.unwanted.intersection_update(sent)
            if not lease.unwanted:
                lease.unwanted_since_s = None
            elif len(lease.unwanted) == len(sent) == 1:  # No other task can be hit.
                self.kill(lease)
        if not (lease.is_retired or lease.unwanted) and self.queue and 2 * len(sent) <= lease.depth:
            self._send(lease)
        if sent or lease in self._idle:
            return
        if lease.is_retired or lease.is_wanted:
            self._release(lease)
        else:
            self._idle.append(lease)

    def _send(self, lease: Lease[T]) -> None:
        queue, sent = self.queue, lease.sent
        tasks: list[T] = []
        if sent and (next(iter(sent.values())).runs_alone or queue[0].id < next(reversed(sent))):
            return
        count = min(lease.depth - len(sent), len(queue) // len(self.ready) + 1)
        while queue and len(tasks) < count and not (sent and queue[0].runs_alone):
            if (task := queue.popleft()).done():
                continue
            task.lease, sent[task.id] = lease, task
            tasks.append(task)
            if task.runs_alone:
                break
        if tasks:
            lease.idle_since_s, lease.is_retired = None, self._is_isolated
            self.commands.append(Send(lease, tasks))

    def _requeue(self, tasks: list[T]) -> None:
        last_id = max((task.id for task in tasks), default=0)
        while self.queue and self.queue[0].id < last_id:
            tasks.append(self.queue.popleft())
        for task in sorted(tasks, key=lambda it: -it.id):
            task.lease = None
            self.queue.appendleft(task)

    def _drop_done(self) -> None:
        while self.queue and self.queue[0].done():
            self.queue.popleft()

    # Ending leases

    def kill(self, lease: Lease[T]) -> None:
        if not lease.is_killed:
            lease.is_killed = lease.is_retired = True
            self.commands.append(Kill(lease))

    def _release(self, lease: Lease[T]) -> None:
        self.kill(lease)
        if lease in self._idle:
            self._idle.remove(lease)
        if lease in self.ready and len(self.ready) == 1 and not self._borrows:
            self._is_refused = False  # The next refusal fails the tasks.
        self.starting.pop(lease, None)
        self.ready.pop(lease, None)
        self._has_borrowed &= not lease.is_borrowed
