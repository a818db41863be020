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

from actorrt.actors import loops, worker_state
from actorrt.actors.client.call_futures import Call
from actorrt.wire.schemas import Waits

Awaited = Call | str  # A call, or the id of an actor or a placement group that is being created.

_FUTURES_MAX = 1000
_CALL_TASK = "Caller.run_task.<locals>.run"
# Functions that wait on a future of their own, and the local variable that holds what they wait for.
_STAND_FOR = {"_wait": "fs", "wait_for": "fut", "Stream.__anext__": "call"}
_TASK_GROUP_EXITS = ("TaskGroup.__aexit__", "TaskGroup._aexit")
_PACKAGE = __file__.removesuffix("actors/client/waits.py")


def busy() -> Waits:
    return {"on": [], "state": "busy", "takes_calls": False, "has_threads": False, "served": 0}


def look(creations: Mapping[Any, str]) -> tuple[Waits, list[Awaited]]:
    """`creations` has the id that each future of a spawn or a reservation waits for."""
    frames = sys._current_frames()
    frame = frames.pop(threading.main_thread().ident or 0, None)
    served = worker_state.count_served()
    if frame is None or served is None:
        return busy(), []
    takes_calls = frame.f_code.co_qualname == "_Worker._run_actor"  # Its loop is written in C.
    if takes_calls and worker_state.count_run_events:
        events = worker_state.count_run_events()
        return busy() if events is None else {**busy(), "state": "certain", "served": events}, []
    if not (sleeping := _hosting_loop() if takes_calls else _selector_loop(frame)):
        return busy(), []
    loop, roots, has_timer = sleeping
    if (awaited := _awaited_by(roots, creations)) is None:
        return busy(), []
    has_timer = has_timer or any(signal.getitimer(signal.ITIMER_REAL))
    by_all = None if has_timer else _awaited_by([*roots, *asyncio.all_tasks(loop)], creations)
    awaited = by_all or awaited
    waits: Waits = {
        "on": sorted(map(describe, awaited)),
        "state": "waiting" if by_all is None else "certain",
        "takes_calls": takes_calls,
        "has_threads": by_all is not None and _has_user_threads(frames),
        "served": served,
    }
    return waits, awaited


def describe(awaited: Awaited) -> list[Any]:
    if isinstance(awaited, str):
        return [awaited, "", 0]
    # A run's caller asks for news every second, and that is all one wait.
    return [awaited.link.view.id, awaited.method, 0 if awaited.method == "follow" else awaited.id]


Sleeping = tuple[asyncio.AbstractEventLoop, list[Any], bool]  # The work that it runs for; a timer is set.


def _hosting_loop() -> Sleeping:
    loop = loops.hosting_loop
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
    if run is None or run.f_code.co_name != "run_until_complete":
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
        if future in seen or future.done():
            continue
        seen.add(future)
        if isinstance(future, Call):
            awaited.append(future)
        elif future in creations:
            awaited.append(creations[future])
        else:
            todo += _beneath(future)
    return awaited


def _beneath(future: Any) -> list[Any]:
    """The futures whose end would end this one or wake it. None stands for something unknown."""
    if hasattr(future, "_children"):  # From `gather`.
        return list(future._children)
    if not isinstance(future, asyncio.Task):  # It may stand in for a call of another loop.
        owners = [getattr(callback, "__self__", None) for callback, _ in future._callbacks or ()]
        return [owner for owner in owners if isinstance(owner, Call)] or [None]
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
        frame: FrameType | None = innermost
        while frame:
            path, frame = frame.f_code.co_filename, frame.f_back
            is_library = "-packages/" in path and not path.startswith(_PACKAGE)
            if ident in lasting if is_library else not path.startswith(own):
                return True
    return False
