"""Reads the replies of all leased workers, on whichever thread is free to.

Their connections sit behind one epoll descriptor. Every loop that waits for a task watches that, and so
does the I/O thread, so tasks go on while the program computes. No loop knows a single connection, so any
thread may close one.
"""

import asyncio
import select
import threading
import weakref
from collections.abc import Callable
from time import monotonic

from actorrt.wire.background_io import LATER, io_thread

_BUSY_S = 0.001


class ReplyReader:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._readers: dict[int, Callable[[bool], None]] = {}
        self._lock = threading.RLock()
        self._loops: weakref.WeakSet[asyncio.AbstractEventLoop] = weakref.WeakSet()
        self._last_loop: asyncio.AbstractEventLoop | None = None
        self._served_at_s = self._busy_until_s = 0.0

    def add(self, fd: int, read: Callable[[bool], None]) -> None:
        """`read` is told whether a loop has called it. See `announce`."""
        with self._lock:
            self._readers[fd] = read
        self._epoll.register(fd, select.EPOLLIN)
        io_thread.schedule(self)

    def remove(self, fd: int, read: Callable[[bool], None]) -> None:
        """Call this once it is closed, which has taken it out of the epoll set."""
        with self._lock:
            if self._readers.get(fd) == read:  # Another thread's new connection may have its number already.
                del self._readers[fd]

    def attach(self, loop: asyncio.AbstractEventLoop) -> None:
        self._note_service()
        if loop is not self._last_loop:
            self._last_loop = loop
            if loop not in self._loops:
                self._loops.add(loop)
                loop.add_reader(self._epoll.fileno(), self.read, True)

    def read(self, is_loop_callback: bool = False) -> None:
        self._note_service()
        self._read(is_loop_callback)

    def do_io(self) -> tuple[int, int] | None:
        self._read(False)
        if not self._readers:
            return None
        # A thread that waits for quick tasks reads their replies sooner if this one does not compete.
        return LATER if monotonic() < self._busy_until_s else (self._epoll.fileno(), select.POLLIN)

    def _note_service(self) -> None:
        if (now_s := monotonic()) - self._served_at_s < _BUSY_S:
            self._busy_until_s = now_s + 2 * _BUSY_S
        self._served_at_s = now_s

    def _read(self, is_loop_callback: bool) -> None:
        ready = self._epoll.poll(0, 64)
        for fd, _ in ready:
            if read := self._readers.get(fd):
                read(is_loop_callback and len(ready) == 1)  # No worker may wait for the user's code.
