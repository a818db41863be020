"""Deadlines that do not count the time for which any worker of this program is in the debugger.

The whole program's deadlines wait, since any of its workers may be waiting for the one that is stopped.
"""

import asyncio
import time
from collections.abc import Callable

_RECHECK_S = 0.25

# The length of all earlier pauses, and when the present one began. One value, as any thread may read it.
_pauses: tuple[float, float | None] = (0.0, None)


def is_paused() -> bool:
    return _pauses[1] is not None


def set_paused(paused: bool) -> None:
    global _pauses
    _pauses = paused_s(), time.monotonic() if paused else None


def paused_s() -> float:
    """How long all pauses so far have lasted."""
    earlier_s, since_s = _pauses
    return earlier_s if since_s is None else earlier_s + time.monotonic() - since_s


class Deadline:
    """Like `loop.call_later`, but later by as long as the program has been in the debugger meanwhile."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, delay_s: float, callback: Callable[[], object]
    ) -> None:
        self._loop, self._callback = loop, callback
        self._paused_s = paused_s()
        self._timer = loop.call_later(delay_s, self._on_due)

    def cancel(self) -> None:
        self._timer.cancel()

    def _on_due(self) -> None:
        earlier_s, self._paused_s = self._paused_s, paused_s()
        if self._paused_s > earlier_s:
            self._timer = self._loop.call_later(max(self._paused_s - earlier_s, _RECHECK_S), self._on_due)
        else:
            self._callback()
