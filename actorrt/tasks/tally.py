"""Counts this process's tasks for the cluster's status.

A task pays one addition when it ends. Those that wait or run are counted only when the head is told.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import filterfalse
from operator import attrgetter

from actorrt.actors.client.session import Session
from actorrt.actors.serialization.failures import message_of
from actorrt.tasks.calls import TaskCall
from actorrt.wire import messages as m
from actorrt.wire.schemas import TaskCounts, TaskError

TELL_S = 1.0
_PAUSE_S_PER_TASK = 20e-6  # A long queue is counted less often.
_FUNCTIONS_MAX = 200
_CAUSES_MAX = 20  # Failures with other causes are only counted.
_TEXT_CHARS_MAX = 2000

Unfinished = tuple[list[TaskCall], list[TaskCall]]  # Those that wait, and those that run.


class Tally:
    def __init__(self, current: Session, list_unfinished: Callable[[], list[Unfinished]]) -> None:
        """`list_unfinished` has an entry for each pool that has workers."""
        self.finished: defaultdict[str, int] = defaultdict(int)  # By function.
        self._failed: defaultdict[str, int] = defaultdict(int)
        self._errors: dict[tuple[object, ...], TaskError] = {}
        self._session, self._list_unfinished = current, list_unfinished
        self._is_telling = False
        self._told: object = None

    def add_failure(self, function: str, error: BaseException) -> None:
        from actorrt.runs.causes import Fault  # Tasks that succeed need nothing of runs.

        self._failed[function] += 1
        traceback = message_of(error.__cause__).strip() if error.__cause__ else ""
        message = message_of(error)[:_TEXT_CHARS_MAX]
        fault = Fault(function, type(error).__name__, message, traceback[-_TEXT_CHARS_MAX:])
        key, now_s = (function, *fault.cause), time.time()
        if entry := self._errors.get(key):
            entry["count"] += 1
            entry["last"] = now_s
        elif len(self._errors) < _CAUSES_MAX:
            self._errors[key] = {
                "function": function,
                "cause": repr(key),
                "type": fault.type_name,
                "message": fault.message,
                "traceback": fault.traceback,
                "count": 1,
                "first": now_s,
                "last": now_s,
            }

    def keep_telling(self) -> None:
        """Tell the head of changes, from now until no pool has workers. Any thread may call this."""
        self._session.call_later(0, self._start)

    def _start(self) -> None:
        if not self._is_telling:
            self._is_telling = True
            asyncio.get_running_loop().call_later(TELL_S, self._tell)

    def _tell(self) -> None:
        head, pools = self._session.head, self._list_unfinished()
        counted = m.TasksCounted(self._counts(pools), [it.copy() for it in list(self._errors.values())])
        if (counted, head.connection) != self._told:  # A head that has restarted knows nothing.
            self._told = counted, head.connection
            head.ask(counted)
        self._is_telling = bool(pools)
        if pools:
            pause_s = max(TELL_S, _PAUSE_S_PER_TASK * sum(len(waiting) for waiting, _ in pools))
            asyncio.get_running_loop().call_later(pause_s, self._tell)

    def _counts(self, pools: list[Unfinished]) -> list[TaskCounts]:
        waiting, running = _by_function(it[0] for it in pools), _by_function(it[1] for it in pools)
        functions = list({**running, **waiting, **self._failed, **self.finished})[:_FUNCTIONS_MAX]
        return [
            {
                "function": function,
                "waiting": waiting[function],
                "running": running[function],
                "finished": self.finished.get(function, 0),
                "failed": self._failed.get(function, 0),
            }
            for function in functions
        ]


def _by_function(lists: Iterable[list[TaskCall]]) -> Counter[str]:
    """Cancelled tasks are left out. They stay in a queue until they reach its front."""
    counts: Counter[str] = Counter()
    for tasks in lists:
        counts.update(map(attrgetter("method"), filterfalse(asyncio.Future.done, tasks)))
    return counts
