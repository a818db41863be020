"""Reads what a child prints, in whole lines."""

import asyncio
import os
from collections.abc import Callable

from actorrt.node.logs.lines import StderrTail
from actorrt.storage import log_files

STDOUT, STDERR = 1, 2
_READ_BYTES = 1 << 16
_DRAIN_BYTES_MAX = 1 << 20  # More than a pipe holds, so only a process that keeps writing reaches it.
_PARTIAL_LINE_S = 0.5


class Capture:
    """The two pipes of one process. `on_lines` gets the stream and one or more lines."""

    def __init__(
        self,
        on_lines: Callable[[int, bytes], None],
        log_path: str | None = None,
        part_bytes_max: int = log_files.PART_BYTES_MAX,
    ) -> None:
        self._on_lines = on_lines
        self.log_path = log_path
        self._part_bytes_max = part_bytes_max
        self._loop = asyncio.get_running_loop()
        self._fds: dict[int, int] = {}
        self._partial = {STDOUT: b"", STDERR: b""}
        self._timer: asyncio.TimerHandle | None = None
        self._tail = StderrTail()

    def open_pipe(self, stream: int) -> int:
        """Returns the child's end."""
        ours, theirs = os.pipe()
        self.watch(stream, ours)
        return theirs

    def watch(self, stream: int, fd: int) -> None:
        os.set_blocking(fd, False)
        self._fds[stream] = fd
        self._loop.add_reader(fd, self._read, stream)

    def _read(self, stream: int) -> int:
        """Returns how many bytes there were."""
        try:
            data = os.read(self._fds[stream], _READ_BYTES)
        except BlockingIOError:
            return 0
        except OSError:  # A pseudo-terminal ends with EIO.
            data = b""
        if not data:
            self._close_pipe(stream)
            return 0
        if stream == STDERR:
            self._tail.add(data)
        self._append_to_log(data)
        self._pass_on(stream, data)
        return len(data)

    def _pass_on(self, stream: int, data: bytes) -> None:
        lines, newline, self._partial[stream] = (self._partial[stream] + data).rpartition(b"\n")
        if newline:
            self._on_lines(stream, lines + newline)
            if self._timer:  # What is partial now has only just begun.
                self._timer.cancel()
                self._timer = None
        if len(self._partial[stream]) >= _READ_BYTES:
            self._flush_partial_lines()
        elif any(self._partial.values()) and self._timer is None:
            self._timer = self._loop.call_later(_PARTIAL_LINE_S, self._flush_partial_lines)

    def _flush_partial_lines(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        for stream, partial in self._partial.items():
            if partial:
                self._partial[stream] = b""
                self._on_lines(stream, partial + b"\n")

    def _append_to_log(self, data: bytes) -> None:
        if self.log_path is None:
            return
        try:
            log_files.append(self.log_path, data, self._part_bytes_max)
        except OSError as error:
            self._on_lines(STDERR, os.fsencode(f"actorrt stops writing {self.log_path}: {error}\n"))
            self.log_path = None

    def _close_pipe(self, stream: int) -> None:
        fd = self._fds.pop(stream)
        self._loop.remove_reader(fd)
        os.close(fd)

    def drain(self) -> str:
        """Take in all that has been printed so far, and return the last lines of stderr under a heading."""
        for stream in list(self._fds):
            room = _DRAIN_BYTES_MAX
            while room > 0 and (count := self._read(stream)):
                room -= count
        return self._tail.quoted()

    def close(self) -> str:
        """Pass on what is left, and return the last lines of stderr, to append to a cause of death."""
        quoted = self.drain()
        for stream in list(self._fds):
            self._close_pipe(stream)
        self._flush_partial_lines()
        return quoted and f".{quoted}"
