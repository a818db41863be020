"""Threads of ours that run inside users' programs."""

import _thread
import sys
from collections.abc import Callable

_START_S_MAX = 2.0  # A thread that finds no memory for its first frame never runs.


def start_unlisted(function: Callable[..., object], *args: object) -> int:
    """Start a daemon thread, and return its id once it runs.

    `threading` does not list it, since some programs join every thread that is listed. The wait is for early
    releases of Python 3.11, which crash if a thread first runs while they exit.
    """
    if sys.is_finalizing():
        raise RuntimeError("No thread can start while Python exits.")
    running = _thread.allocate_lock()
    running.acquire()

    def run() -> None:
        running.release()
        function(*args)

    thread_id = _thread.start_new_thread(run, ())  # noqa: TID251
    running.acquire(timeout=_START_S_MAX)
    return thread_id
