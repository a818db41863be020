"""An agent's own stdout and stderr, and the pipes and terminals through which its workers print to them."""

import asyncio
import contextlib
import io
import os
import select
import termios
import threading
from typing import Any, NamedTuple

_BACKLOG_BYTES_MAX = 64 << 20
_READ_BYTES = 1 << 16


class StreamFds(NamedTuple):
    """The descriptors of one stream of a worker. Whoever takes them closes them."""

    printed: int  # The worker writes to this.
    source: int  # Its daemon reads the same bytes from this, logs them, and writes them to `copy`.
    copy: int


class Console(io.RawIOBase):
    """Writes on a thread of its own, so that a reader that is slow or gone does not hold up the agent."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._backlog = bytearray()
        self._changed = threading.Condition()
        threading.Thread(target=self._write_backlog, name="console", daemon=True).start()

    @property
    def is_full(self) -> bool:
        return len(self._backlog) >= _BACKLOG_BYTES_MAX

    def fileno(self) -> int:
        return self._fd

    def isatty(self) -> bool:
        return os.isatty(self._fd)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        with self._changed:
            self._backlog += data
            self._changed.notify_all()
        return len(data)

    def wait_until_written(self, timeout_s: float | None = None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._backlog, timeout_s)

    def _write_backlog(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog)
                data = self._backlog[:_READ_BYTES]
            try:
                count = os.write(self._fd, data)
            except BlockingIOError:  # Another program that shares it has made it non-blocking.
                select.select([], [self._fd], [])
                continue
            except OSError:  # The run's log still has it.
                count = len(data)
            with self._changed:
                del self._backlog[:count]
                self._changed.notify_all()


class Relay:
    """Passes the daemon's copy of one stream of one worker on to a console."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._loop = asyncio.get_running_loop()
        self._terminal: int | None = None
        self._is_paused = self.closed = False
        source, printed = self._open_terminal() or os.pipe()
        self._fd, copy = os.pipe()
        self.fds = StreamFds(printed, source, copy)
        os.set_blocking(self._fd, False)
        self._loop.add_reader(self._fd, self._read)

    def pass_on(self) -> None:
        """Call this often. It follows the window's size, and reads again once the console has room."""
        self._copy_window_size()
        if self._is_paused and not self._console.is_full:
            self._is_paused = False
            self._loop.add_reader(self._fd, self._read)

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        with contextlib.suppress(BlockingIOError):
            while data := os.read(self._fd, _READ_BYTES):
                self._console.write(data)
        self._loop.remove_reader(self._fd)
        os.close(self._fd)
        if self._terminal is not None:
            os.close(self._terminal)

    def _read(self) -> None:
        if not self._console.write(os.read(self._fd, _READ_BYTES)):
            self.close()
        elif self._console.is_full:
            self._is_paused = True
            self._loop.remove_reader(self._fd)

    def _open_terminal(self) -> tuple[int, int] | None:
        """A pseudo-terminal, if the console is a terminal and the host has one to give."""
        if not self._console.isatty():
            return None
        try:
            master, slave = os.openpty()
        except OSError:
            return None
        modes = termios.tcgetattr(slave)
        modes[1] &= ~termios.OPOST  # The console turns "\n" into "\r\n" itself.
        termios.tcsetattr(slave, termios.TCSANOW, modes)
        self._terminal = os.dup(master)
        self._copy_window_size()
        return master, slave

    def _copy_window_size(self) -> None:
        if self._terminal is not None:
            with contextlib.suppress(termios.error):  # The console has hung up.
                termios.tcsetwinsize(self._terminal, termios.tcgetwinsize(self._console.fileno()))
