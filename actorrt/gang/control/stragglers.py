"""Finds the ranks that lag behind their peers, and those that have stopped making progress."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass

TICK_S = 0.1
NOTICE_S = 10.0
# With no deadline of the user's, how long a rank may keep others waiting in actorrt's own calls.
AWAITED_S_MAX = 1800.0
FAR_BEHIND_S_MAX = 60.0


class ProgressWatch:
    """Counts each rank's silence in ticks, so that a pause of the controller is not held against a rank."""

    def __init__(self) -> None:
        self.heard: set[int] = set()  # Since the last tick.
        self._silent_ticks: Counter[int] = Counter()

    def tick(self, expected: Iterable[int]) -> None:
        """Only the ranks that are `expected` to make progress can be silent."""
        earlier, heard, self.heard = self._silent_ticks, self.heard, set()
        self._silent_ticks = Counter({rank: earlier[rank] + 1 for rank in expected if rank not in heard})

    def silent_for(self, duration_s: float) -> list[int]:
        return sorted(rank for rank, ticks in self._silent_ticks.items() if ticks * TICK_S > duration_s)


@dataclass(slots=True)
class _OpenRound:
    first_s: float
    missing: int


class Lags:
    """How long after the first of their round each rank's reports arrive, in one generation.

    Arrival times need only the controller's clock. A report takes constant time, even if it closes a round.
    """

    def __init__(self, ranks: int) -> None:
        self._closed = 0
        self._open: deque[_OpenRound] = deque()
        self._reports = [0] * ranks
        self._lags_s = [0.0] * ranks
        self._times_last = [0] * ranks

    def on_report(self, rank: int, now_s: float) -> None:
        position = self._reports[rank] - self._closed
        if position == len(self._open):
            self._open.append(_OpenRound(now_s, len(self._reports)))
        joined = self._open[position]
        joined.missing -= 1
        self._reports[rank] += 1
        self._lags_s[rank] += max(0.0, now_s - joined.first_s)  # The clock may be set back.
        if not joined.missing:
            self._open.popleft()
            self._closed += 1
            self._times_last[rank] += 1

    def slowest(self) -> tuple[int, float, float] | None:
        """The rank with the highest mean lag, that lag, and the share of the rounds in which it was last."""
        if len(self._reports) < 2 or not self._closed:
            return None
        means_s = [lag_s / count for lag_s, count in zip(self._lags_s, self._reports, strict=True)]
        rank = max(range(len(means_s)), key=means_s.__getitem__)
        return rank, means_s[rank], self._times_last[rank] / self._closed
