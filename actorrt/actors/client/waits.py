"""Finding out, from another thread, what this process's main thread waits for.

It reads the sleeping loop's frames and tasks, so a call costs nothing more. Whatever it does not
recognise, such as a socket or an event, counts as work that may yet end.
"""

import asyncio
import gc
import signal
import sys
import threading
from collections.abc import Iterable, Mapping
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from actorrt._util.frames import current_frames, stack_of
from actorrt.actors import loops, worker_state
from actorrt.actors.client.call_futures import CallFuture
from actorrt.actors.client.unfetched_calls import Unfetched
from actorrt.errors import Deadlock
from actorrt.wire import messages as m
from actorrt.wire.client import Client
from actorrt.wire.schemas import Waits

Awaited = CallFuture | str  # A call, or the id of an actor or a placement group that is being created.

LOOK_S = 1.0
_FUTURES_MAX = 1000
_CALL_TASK = "Caller.run_task.<locals>.run"
# Functions that wait on a future of their own, and the local variable that holds what they wait for.
_STAND_FOR = {"_wait": "fs", "wait_for": "fut"}
_TASK_GROUP_EXITS = ("TaskGroup.__aexit__", "TaskGroup._aexit")
_PACKAGE = __file__.removesuffix("actors/client/waits.py")


def _busy() -> Waits:
    return {"on": [], "state": "busy", "takes_calls": False, "has_threads": False, "served": 0}


def _find_waits(creations: Mapping[Any, str]) -> tuple[Waits, list[Awaited]]:
    """Describe what the main thread waits for.

    `creations` has the id that each future of a spawn or a reservation waits for.
    """
    frames = current_frames()
    frame = frames.pop(threading.main_thread().ident or 0, None)
    frames.pop(threading.get_ident(), None)  # This one would form a cycle, and keep the others' variables.
    served = worker_state.count_served()
    if frame is None or served is None:
        return _busy(), []
    takes_calls = frame.f_code.co_qualname == "_Worker._run_actor"  # Its loop is written in C.
    if takes_calls and worker_state.count_run_events:
        events = worker_state.count_run_events()
        return _busy() if events is None else {**_busy(), "state": "certain", "served": events}, []
    if not (sleeping := _actor_loop() if takes_calls else _selector_loop(frame)):
        return _busy(), []
    loop, roots, has_timer = sleeping
    if (awaited := _awaited_by(roots, creations)) is None:
        return _busy(), []
    has_timer = has_timer or any(signal.getitimer(signal.ITIMER_REAL))
    by_all = None if has_timer else _awaited_by([*roots, *asyncio.all_tasks(loop)], creations)
    awaited = by_all or awaited
    waits: Waits = {
        "on": sorted(map(_describe, awaited)),
        "state": "waiting" if by_all is None else "certain",
        "takes_calls": takes_calls,
        "has_threads": by_all is not None and _has_user_threads(frames),
        "served": served,
    }
    return waits, awaited


def _describe(awaited: Awaited) -> list[Any]:
    if isinstance(awaited, str):
        return [awaited, "", 0]
    # A run's caller polls every second, which counts as one wait.
    return [awaited.sender.actor_id, awaited.method, 0 if awaited.method == "follow" else awaited.id]


Sleeping = tuple[asyncio.AbstractEventLoop, list[Any], bool]  # The work that it runs for; a timer is set.


def _actor_loop() -> Sleeping:
    loop = loops.actor_loop
    assert loop is not None
    calls = [it for it in asyncio.all_tasks(loop) if getattr(it.get_coro(), "__qualname__", "") == _CALL_TASK]
    # uvloop has no way to ask for its timers, but keeps them in a set.
    handles = [handle for held in gc.get_referents(loop) if type(held) is set for handle in list(held)]
    return loop, calls, any(type(handle).__name__ == "TimerHandle" for handle in handles)


def _selector_loop(frame: FrameType) -> Sleeping | None:
    """The loop of `block` or `asyncio.run`, if it is asleep."""
    turn = frame.f_back
    if frame.f_code.co_name != "select" or turn is None or turn.f_code.co_name != "_run_once":
        return None
    run = turn.f_back and turn.f_back.f_back
    if run is None or run.f_code.co_name not in ("run_until_complete", "_run_until_done"):
        return None
    return turn.f_locals["self"], [run.f_locals["future"]], turn.f_locals["timeout"] is not None


def _awaited_by(roots: Iterable[Any], creations: Mapping[Any, str]) -> list[Awaited] | None:
    """All that these futures wait for, or None if some of it is not the cluster's to give."""
    awaited: list[Awaited] = []
    seen: set[object] = set()
    todo = list(roots)
    while todo:
        if len(seen) + len(todo) > _FUTURES_MAX or (future := todo.pop()) is None:
            return None
        if isinstance(future, Unfetched) and not asyncio.Future.done(future):
            return None
        if future in seen or future.done():
            continue
        seen.add(future)
        if isinstance(future, CallFuture):
            if (ahead := _holding_back(future)) is None:
                awaited.append(future)
            todo += ahead or ()
        elif future in creations:
            awaited.append(creations[future])
        else:
            todo += _beneath(future)
    return awaited


def _holding_back(call: CallFuture) -> Iterable[Any] | None:
    """The pending arguments that keep a call from being sent: its own, and those of earlier calls."""
    held = list(getattr(call.sender, "held", {}).items())
    ahead = (part for call_id, parts in held if call_id <= call.id for part in parts)
    return [part for part in ahead if not isinstance(part, Unfetched)] or None


def _beneath(future: Any) -> list[Any]:
    """The futures whose end would end this one or wake it. None stands for something unknown."""
    if hasattr(future, "_children"):  # From `gather`.
        return list(future._children)
    if not isinstance(future, asyncio.Task):
        return list(getattr(future, "parts", None) or [None])
    coroutine: Any = future.get_coro()
    while hasattr(inner := getattr(coroutine, "cr_await", None), "cr_frame"):
        coroutine = inner
    frame, waiter = getattr(coroutine, "cr_frame", None), getattr(future, "_fut_waiter", None)
    if frame and frame.f_globals.get("__package__") in ("asyncio", __package__):
        if frame.f_code.co_qualname in _TASK_GROUP_EXITS:
            return list(frame.f_locals["self"]._tasks)
        if type(waiter) is asyncio.Future and (name := _STAND_FOR.get(frame.f_code.co_qualname)):
            found = frame.f_locals[name]
            return list(found) if isinstance(found, set) else [found if asyncio.isfuture(found) else None]
    return [waiter]


def _has_user_threads(frames: Mapping[int, FrameType]) -> bool:
    """Whether the program has other threads or processes, which could cancel a call or kill an actor."""
    if getattr(sys.modules.get("multiprocessing.process"), "_children", None):
        return True
    if any(isinstance(thread, threading.Timer) for thread in threading.enumerate()):
        return True
    lasting = {thread.ident for thread in threading.enumerate() if not thread.daemon}
    own = (_PACKAGE, threading.__file__.removesuffix("threading.py"), "<frozen ")
    for ident, innermost in frames.items():
        for frame in stack_of(innermost):
            path = frame.f_code.co_filename
            is_library = "-packages/" in path and not path.startswith(_PACKAGE)
            if ident in lasting if is_library else not path.startswith(own):
                return True
    return False


class WaitReporter:
    """Reports lasting waits to the head, which looks for deadlocks. It runs on the session's thread."""

    def __init__(self, head: Client, loop: asyncio.AbstractEventLoop) -> None:
        self.creations: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        self._head, self._loop = head, loop
        self._seen = self._told = _busy()
        self._told_on: object = None  # A connection. A head that has restarted knows nothing.

    def report_now(self) -> None:
        self._tell(self._look()[0])

    def fail(self, order: m.FailCall) -> None:
        for call in self._look()[1]:
            if isinstance(call, CallFuture) and _describe(call) == order.call:
                call.sender.cancel(call)  # Or the other actor would run it later.
                call.finish(None, Deadlock(order.reason))

    def poll(self) -> None:
        self._loop.call_later(LOOK_S, self.poll)
        earlier, self._seen = self._seen, {**self._look()[0], "served": 0}
        lasting = self._seen if self._seen["on"] and self._seen == earlier else _busy()
        if not (lasting["on"] or self._told["on"]):
            return
        if lasting != {**self._told, "served": 0} or self._told_on is not self._head.connection:
            self._tell(lasting)

    def _look(self) -> tuple[Waits, list[Awaited]]:
        try:
            return _find_waits(self.creations)
        except (RuntimeError, LookupError, OSError):  # The main thread has woken and changed what was read.
            return _busy(), []

    def _tell(self, found: Waits) -> None:
        self._told, self._told_on = found, self._head.connection
        self._head.ask(m.Waiting(found))
