"""Who computes which parts of a step. Every rank works this out for itself, from the same numbers."""

import functools
import heapq
import itertools
import statistics
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

_SLOW = 1.25  # A rank within this factor of the typical one counts as equal, so that noise moves no part.
_WINDOW_STEPS = 8
_WINDOW_S = 1.0


@functools.lru_cache(maxsize=4)
def share_out(count: int, costs: tuple[float, ...]) -> list[range]:
    """Split `range(count)` so that all finish soonest. `costs` is how long each takes for one item."""
    # Each gets one if there are enough, since only that shows when a slow one has recovered.
    counts = [int(count >= len(costs))] * len(costs)
    finishing = [((counts[place] + 1) * cost, place) for place, cost in enumerate(costs)]
    heapq.heapify(finishing)
    for _ in range(count - sum(counts)):
        place = finishing[0][1]
        counts[place] += 1
        heapq.heapreplace(finishing, ((counts[place] + 1) * costs[place], place))
    return [range(*bounds) for bounds in itertools.pairwise(itertools.accumulate(counts, initial=0))]


def relative_costs(seconds: Sequence[float]) -> tuple[float, ...]:
    """How much slower than the typical rank each is. A rank that has yet to be measured gives 0."""
    typical = statistics.median_low([value for value in seconds if value] or [1.0])
    return tuple(value / typical if value > _SLOW * typical else 1.0 for value in seconds)


class Pace:
    """How long this rank takes for one part: its own work, without any wait for its peers."""

    def __init__(self, device: Any) -> None:
        self.seconds = 0.0  # It changes at the end of each window.
        self._device = device
        self._window: list[float] = []
        self._window_ends_s = time.monotonic() + _WINDOW_S
        self._started: Any = None
        self._timings: deque[tuple[Any, Any, int]] = deque()  # A GPU may have yet to get to their end.

    def start(self) -> None:
        self._started = self._now()

    def stop(self, parts: int) -> None:
        if parts:
            self._timings.append((self._started, self._now(), parts))
        is_on_gpu = self._device.type == "cuda"
        while self._timings and (not is_on_gpu or self._timings[0][1].query()):
            started, stopped, count = self._timings.popleft()
            self._window.append(
                (started.elapsed_time(stopped) / 1000 if is_on_gpu else stopped - started) / count
            )
        if len(self._window) >= _WINDOW_STEPS and (now_s := time.monotonic()) >= self._window_ends_s:
            self.seconds = sorted(self._window)[len(self._window) // 4]  # High only if nearly all steps were.
            self._window, self._window_ends_s = [], now_s + _WINDOW_S

    def _now(self) -> Any:
        if self._device.type != "cuda":
            return time.perf_counter()
        import torch

        return torch.cuda.current_stream(self._device).record_event(torch.cuda.Event(enable_timing=True))
