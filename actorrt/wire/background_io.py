"""The I/O thread, which serves a connection while the thread that owns it is busy.

Each connection is normally served by the thread that uses it. That thread may run user code for hours, and
leave a reply held for batching, a socket full, a handshake half done or answers unread. The I/O thread deals
with those within milliseconds. It starts when first needed, and sleeps when there is nothing to do.
"""

import _thread
import contextlib
import os
import select
import time
from collections import deque
from typing import Protocol

from actorrt._util import forks, threads

_LINGER_S = 0.002
_LATER_MS = 50


LATER = (-1, 0)  # What `do_io` returns if it has nothing to wait on, but should be called again soon.


class IoSource(Protocol):
    def do_io(self) -> tuple[int, int] | None:
        """Do what can be done now. Returns the descriptor and poll events to wait for, or `LATER`."""


class IoThread:
    def __init__(self) -> None:
        self._fresh: deque[IoSource] = deque()
        self._wake_fds: tuple[int, int] | None = None
        self._start_lock = _thread.RLock()

    def schedule(self, source: IoSource) -> bool:
        """Have `do_io` called soon. Returns False if the thread cannot start. A finalizer may call this."""
        if (wake_fds := self._wake_fds or self._start()) is None:
            return False
        self._fresh.append(source)
        with contextlib.suppress(BlockingIOError):
            os.write(wake_fds[1], b"\0")
        return True

    def forget_after_fork(self) -> None:
        for fd in self._wake_fds or ():
            os.close(fd)
        self._fresh, self._wake_fds, self._start_lock = deque(), None, _thread.RLock()

    def _start(self) -> tuple[int, int] | None:
        with self._start_lock:
            if self._wake_fds is None:
                try:
                    fds = os.pipe()
                except OSError:
                    return None
                os.set_blocking(fds[1], False)
                try:
                    threads.start_unlisted(self._run, fds[0])
                except (RuntimeError, MemoryError):  # Its stack does not fit, or Python is shutting down.
                    for fd in fds:
                        os.close(fd)
                    return None
                self._wake_fds = self._wake_fds or fds  # A finalizer may have started another meanwhile.
            return self._wake_fds

    def _run(self, wake_fd: int) -> None:
        waiting: set[IoSource] = set()
        while True:
            try:
                self._round(wake_fd, waiting)
            except MemoryError:
                time.sleep(_LINGER_S)

    def _round(self, wake_fd: int, waiting: set[IoSource]) -> None:
        poller = select.poll()
        events = {wake_fd: select.POLLIN}
        for source in list(waiting):
            if (wait := source.do_io()) is None:
                waiting.discard(source)
            elif wait is not LATER:
                events[wait[0]] = events.get(wait[0], 0) | wait[1]
        for fd, mask in events.items():
            poller.register(fd, mask)
        if any(fd == wake_fd for fd, _ in poller.poll(_LATER_MS if waiting else None)):
            time.sleep(_LINGER_S)  # The owner nearly always gets there first, and more cheaply.
            os.read(wake_fd, 65536)
            while self._fresh:
                waiting.add(self._fresh.popleft())


io_thread = IoThread()
forks.after_fork(io_thread.forget_after_fork)
