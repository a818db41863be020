"""How a worker exits: with all that a script's exit keeps, but without tearing down its modules."""

import _io
import _signal
import atexit
import contextlib
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from actorrt._util import linux
from actorrt.wire.exit_flush import finish_writing

_NOTICE_S = 5.0
_WRITE_S_MAX = 5.0


class _ThreadsTimedOut(BaseException):
    pass


def code_of(exit_request: SystemExit) -> int:
    if exit_request.code is None or isinstance(exit_request.code, int):
        return (exit_request.code or 0) & 0xFF
    print(exit_request.code, file=sys.stderr)
    return 1


def leave(code: int, thread_patience_s: float | None, drop_actor: Callable[[], None]) -> NoReturn:
    """Exit with `code` or, if it is negative, by that signal."""
    try:
        _signal.signal(signal.SIGTERM, _signal.SIG_IGN)  # Its sender follows up with SIGKILL.
        _join_threads(thread_patience_s)
        atexit._run_exitfuncs()
        drop_actor()
        _close_files()
        finish_writing(_WRITE_S_MAX)
    finally:
        if code < 0:
            _signal.signal(-code, _signal.SIG_DFL)
            os.kill(os.getpid(), -code)
        os._exit(code)


def _join_threads(patience_s: float | None) -> None:
    def lingering() -> list[str]:
        return [t.name for t in threading.enumerate() if not t.daemon and t is not threading.main_thread()]

    def on_alarm(*_: object) -> None:
        if patience_s is not None:
            raise _ThreadsTimedOut
        print(f"actorrt: this worker is done, but waits for its threads: {lingering()}", file=sys.stderr)

    if threading.active_count() > 1 and lingering():
        with contextlib.suppress(_ThreadsTimedOut):
            signal.signal(signal.SIGALRM, on_alarm)
            signal.setitimer(signal.ITIMER_REAL, patience_s or _NOTICE_S)
            vars(threading)["_shutdown"]()
            signal.setitimer(signal.ITIMER_REAL, 0)


def _close_files() -> None:
    """Flush and close this worker's files. The template's objects are frozen, so they are not listed."""
    objects = gc.get_objects()
    file_types = {kind for kind in set(map(type, objects)) if issubclass(kind, _io._IOBase)}
    files: list[Any] = [obj for obj in objects if type(obj) in file_types] if file_types else []
    # Wrappers such as gzip's write their trailers on closing, into files that are flushed after them.
    wrappers = [file for file in files if type(file).__module__ != "_io"]
    streams = [sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__]
    for action, targets in (("flush", files + streams), ("close", wrappers), ("flush", files + streams)):
        for file in targets:
            with contextlib.suppress(Exception):
                getattr(file, action)()
    linux.flush_c_streams()
