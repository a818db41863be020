"""How far each rank's reports lag behind their round's first, by arrival, so that one clock tells all."""

from collections import deque
from dataclasses import dataclass


@dataclass(slots=True)
class _OpenRound:
    first_s: float
    missing: int


class Lags:
    """Of one generation. A report takes constant time, even one that closes a round."""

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
