"""The one timing loop behind the rates of systems and floors."""

import time
from collections.abc import Iterator

# Seconds, and least number of steps.
_WARM_UP = (0.25, 2)
_TIMED = (1.0, 3)


class RateTimer:
    """Iterate to get step numbers, first for a warm-up and then for a timed stretch, then read `per_s`.

    A fixed time suits systems whose speeds differ a thousandfold. The least numbers of steps see to it
    that a slow one is still warmed up and averaged.
    """

    per_s: float

    def __iter__(self) -> Iterator[int]:
        step = 0
        for duration_s, steps_min in (_WARM_UP, _TIMED):
            steps, started_at = 0, time.perf_counter()
            while (elapsed_s := time.perf_counter() - started_at) < duration_s or steps < steps_min:
                yield step
                step += 1
                steps += 1
        self.per_s = steps / elapsed_s
