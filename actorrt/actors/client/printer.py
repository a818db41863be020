"""Shows workers' output in their caller, on a thread of its own, as a terminal or a pipe may be slow."""

import contextlib
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from actorrt.wire import messages as m

BACKLOG_BYTES_MAX = 16 << 20
_ENTRY_BYTES = 300  # Besides its text.
_WAIT_S_MAX = 0.25
_WAIT_SHARE = 0.25
_FLUSH_S_MAX = 2.0


class Printer:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._backlog: deque[tuple[m.Output, Any]] = deque()
        self._backlog_bytes = self._dropped_bytes = 0
        self._patience_s, self._asked_s = _WAIT_S_MAX, time.monotonic()
        self._is_running = self._is_closed = self._is_held = False

    def show(self, output: m.Output) -> None:
        """Queue output, and wait briefly until it is written.

        Output then appears before the result that follows it. A slow terminal gets only a share of the time.
        """
        with self._changed:
            if self._dropped_bytes or self._backlog_bytes > BACKLOG_BYTES_MAX:
                self._dropped_bytes += len(output.text)
                return
            self._queue(output)
            earned_s, self._asked_s = (time.monotonic() - self._asked_s) * _WAIT_SHARE, time.monotonic()
            self._patience_s = min(self._patience_s + earned_s, _WAIT_S_MAX)
            if self._is_held:
                self._start()
            elif self._start():
                self._changed.wait_for(lambda: not self._backlog, self._patience_s)
                self._patience_s -= time.monotonic() - self._asked_s
            else:
                self._write_next()

    @contextlib.contextmanager
    def holding(self) -> Iterator[None]:
        """Write what has been queued, and then nothing until the block ends."""
        with self._changed:
            self._changed.wait_for(lambda: not self._backlog, _FLUSH_S_MAX)
            self._is_held = True
        try:
            yield
        finally:
            with self._changed:
                self._is_held = False
                self._changed.notify_all()

    def close(self) -> None:
        """Returns once everything is written."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._is_running)

    def _start(self) -> bool:
        if not self._is_running:
            with contextlib.suppress(RuntimeError):  # The interpreter is ending.
                threading.Thread(target=self._write_all, name="actorrt output", daemon=True).start()
                self._is_running = True
        return self._is_running

    def _queue(self, output: m.Output) -> None:
        self._backlog.append((output, sys.stdout if output.stream == 1 else sys.stderr))
        self._backlog_bytes += len(output.text) + _ENTRY_BYTES
        self._changed.notify_all()

    def _write_all(self) -> None:
        with self._changed:
            while self._changed.wait_for(self._has_work) and self._backlog:
                self._write_next()
            self._is_running = False
            self._changed.notify_all()

    def _has_work(self) -> bool:
        return self._is_closed or bool(self._backlog and not self._is_held)

    def _write_next(self) -> None:
        output, file = self._backlog[0]
        self._changed.release()
        try:
            _write(output, file)
        finally:
            self._changed.acquire()
        self._backlog.popleft()
        self._backlog_bytes -= len(output.text) + _ENTRY_BYTES
        if self._dropped_bytes and self._backlog_bytes < BACKLOG_BYTES_MAX // 2:
            self._queue(m.dropped_output(output.session_id, self._dropped_bytes))
            self._dropped_bytes = 0
        self._changed.notify_all()


def _write(output: m.Output, file: Any) -> None:
    # Of a line that redraws itself with carriage returns, only the last state is shown.
    whole_lines = output.text.decode(errors="replace").split("\n")[:-1]
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in whole_lines)
    shown = "".join(f"({output.source}) {line}\n" for line in lines)
    with contextlib.suppress(Exception):  # The stream is closed, absent, or an object of the user's.
        try:
            file.write(shown)
        except UnicodeEncodeError:
            file.write(shown.encode("ascii", "backslashreplace").decode())
        file.flush()
