"""Limits what one stream of a worker sends to its caller, so that a flood stops at its own node."""

import asyncio
from collections.abc import Callable

BURST_BYTES_MAX = 16 << 20
BYTES_PER_S_MAX = 1 << 20
_PREFIX_BYTES = 32  # The caller adds about this to each line.
_NOTICE_S = 1.0


class Throttle:
    """A token bucket of bytes. `on_dropped` is told how many were dropped, at most once a second."""

    def __init__(self, on_dropped: Callable[[int], None]) -> None:
        self._on_dropped = on_dropped
        self._loop = asyncio.get_running_loop()
        self._allowance_bytes: float = BURST_BYTES_MAX
        self._allowed_s = self._loop.time()
        self._dropped_bytes = 0
        self._timer: asyncio.TimerHandle | None = None

    def admits(self, lines: bytes) -> bool:
        if self._timer is None:  # Once it drops, it does so until the notice, which then marks the gap.
            now_s = self._loop.time()
            earned_bytes, self._allowed_s = (now_s - self._allowed_s) * BYTES_PER_S_MAX, now_s
            self._allowance_bytes = min(self._allowance_bytes + earned_bytes, BURST_BYTES_MAX)
            if self._allowance_bytes > 0:
                self._allowance_bytes -= len(lines) + _PREFIX_BYTES * lines.count(b"\n")
                return True
            self._timer = self._loop.call_later(_NOTICE_S, self.flush)
        self._dropped_bytes += len(lines)
        return False

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
            dropped_bytes, self._dropped_bytes, self._timer = self._dropped_bytes, 0, None
            self._on_dropped(dropped_bytes)
