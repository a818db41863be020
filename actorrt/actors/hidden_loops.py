"""The event loop that a thread uses while it runs none of its own."""

import asyncio
import contextlib
import os
import threading
from typing import Any

from actorrt._util import forks

Loop = asyncio.AbstractEventLoop

_inherited: list[Loop] = []  # A forked child never runs or frees these, as they share the parent's poller.


class _OwnLoops(list[Loop]):
    """The loops made for one thread. A second one is made only while the first is running."""

    def __init__(self) -> None:
        self._pid = os.getpid()

    def __del__(self, getpid: Any = os.getpid, inherited: list[Loop] = _inherited) -> None:
        if getpid() != self._pid:
            inherited.extend(self)
            return
        for loop in self:
            with contextlib.suppress(Exception):
                loop.close()


class _Local(threading.local):
    def __init__(self) -> None:
        self.loops = _OwnLoops()


_local = _Local()


def _policy_state() -> Any:
    """Where asyncio keeps this thread's current loop. `get_event_loop` would make one, warn or raise."""
    return getattr(vars(asyncio.events)["_event_loop_policy"], "_local", None)


def hidden_loop() -> Loop:
    """A loop that this thread can run now.

    It is the thread's current loop, if that is idle. `asyncio.gather` and its kin put their futures on
    the current loop, so calls and `block` have to use the same one.
    """
    current: Loop | None = getattr(_policy_state(), "_loop", None)
    if current is None or current.is_closed() or current in _inherited:
        asyncio.set_event_loop(current := _own_idle_loop())
    return _own_idle_loop() if current.is_running() else current


def _own_idle_loop() -> Loop:
    loops = _local.loops
    loops[:] = [loop for loop in loops if not loop.is_closed()]
    if (idle := next((loop for loop in loops if not loop.is_running()), None)) is None:
        loops.append(idle := asyncio.SelectorEventLoop())
    return idle


class outside_loop:  # Every task passes through it, and a generator would cost more.
    """Hide the running loop, so that the code inside may block."""

    def __enter__(self) -> None:
        self._loop = asyncio._get_running_loop()
        asyncio._set_running_loop(None)

    def __exit__(self, *exc_info: object) -> None:
        asyncio._set_running_loop(self._loop)


def _after_fork() -> None:
    state = _policy_state()
    if (current := getattr(state, "_loop", None)) is not None:
        _inherited.append(current)
        if current in _local.loops:  # The child's own code must not be given it either.
            vars(state).clear()
    _local.loops = _OwnLoops()


forks.after_fork(_after_fork)
