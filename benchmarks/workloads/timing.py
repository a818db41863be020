"""The one timing loop behind the rates of systems and floors."""

import time
from collections.abc import Iterator

_WARM_UP_S = 0.25
_TIMED_S = 1.0


class RateTimer:
    """Iterate to get step numbers, first for a warm-up and then for a timed stretch, then read `per_s`.

    A fixed time suits systems whose speeds differ a thousandfold. The least numbers of steps see to it
    that a slow one is still warmed up and averaged.
    """

    per_s: float

    def __init__(self, timed_steps_min: int = 3) -> None:
        self._stretches = ((_WARM_UP_S, 1 + timed_steps_min // 10), (_TIMED_S, timed_steps_min))

    def __iter__(self) -> Iterator[int]:
        step = 0
        for duration_s, steps_min in self._stretches:
            steps, started_at = 0, time.perf_counter()
            while (elapsed_s := time.perf_counter() - started_at) < duration_s or steps < steps_min:
                yield step
                step += 1
                steps += 1
        self.per_s = steps / elapsed_s
