"""Finds the rank that is steadily slower than its peers, by the time that each takes for its own work."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import NamedTuple

TICK_S = 0.1
COMPARE_TICKS = 10
SLOWER_BY = 1.25
STEADY_SHARE = 0.8
COMPARISONS_MIN, COMPARISONS_MAX = 10, 30

# What own time is measured by, the most telling last, each with the least difference that matters.
_LAGS_S_MIN = {"report": 0.005, "second": 0.1, "part": 0.001}
_UNITS = list(_LAGS_S_MIN)


class SlowRank(NamedTuple):
    rank: int
    lag_s: float  # How much longer its own work takes than the median rank's, for each `unit`.
    share: float  # Of its recent comparisons, those in which it was clearly slower.
    unit: str
    is_steady: bool


@dataclass(slots=True)
class _Times:
    fresh_s: float = 0.0  # Since the last comparison.
    fresh_count: int = 0
    means_s: deque[float] = field(default_factory=lambda: deque(maxlen=COMPARISONS_MAX))
    was_slower: deque[bool] = field(default_factory=lambda: deque(maxlen=COMPARISONS_MAX))

    @property
    def mean_s(self) -> float:
        return sum(self.means_s) / len(self.means_s)


class OwnTimes:
    """The time that ranks work, without their waits for each other. It may span several groups.

    Each comparison counts once, however long it covers. So a rank that now and then evaluates or saves
    alone is not steadily slower.
    """

    def __init__(self) -> None:
        self._unit = _UNITS[0]
        self._groups: defaultdict[int, defaultdict[int, _Times]] = defaultdict(lambda: defaultdict(_Times))

    def add(self, group: int, rank: int, own_s: float, unit: str) -> None:
        if unit != self._unit:
            if _UNITS.index(unit) < _UNITS.index(self._unit):
                return
            self._unit = unit
            self._groups.clear()
        times = self._groups[group][rank]
        times.fresh_s += max(0.0, own_s)  # The clock may be set back.
        times.fresh_count += 1

    def forget(self, group: int) -> None:
        self._groups.pop(group, None)

    def compare(self, group: int) -> None:
        """Compare the group's ranks that have new times with the latest times of all."""
        fresh = [times for times in self._groups[group].values() if times.fresh_count]
        for times in fresh:
            times.means_s.append(times.fresh_s / times.fresh_count)
            times.fresh_s, times.fresh_count = 0.0, 0
        if fresh and len(measured := self._measured()) > 1:
            usual_s = _median([times.means_s[-1] for times in measured])
            limit_s = max(usual_s * SLOWER_BY, usual_s + _LAGS_S_MIN[self._unit])
            for times in fresh:
                times.was_slower.append(times.means_s[-1] > limit_s)

    def slowest(self, group: int) -> SlowRank | None:
        """The group's rank that takes longest, of those that are steadily slower if there are any."""
        ranks = []
        for rank, lag_s in self.lags_s(group).items():
            times = self._groups[group][rank]
            share = sum(times.was_slower) / len(times.was_slower)
            is_steady = len(times.was_slower) >= COMPARISONS_MIN and share >= STEADY_SHARE
            ranks.append(SlowRank(rank, lag_s, share, self._unit, is_steady))
        slowest = max(ranks, key=lambda it: (it.is_steady, it.lag_s), default=None)
        return slowest if slowest and slowest.lag_s > 0 else None

    def lags_s(self, group: int) -> dict[int, float]:
        """By rank, for those that have been compared: how much longer it works than the median rank."""
        compared = {rank: times for rank, times in self._groups[group].items() if times.was_slower}
        if not compared:
            return {}
        usual_s = _median([times.mean_s for times in self._measured()])
        return {rank: times.mean_s - usual_s for rank, times in compared.items()}

    def _measured(self) -> list[_Times]:
        return [times for ranks in self._groups.values() for times in ranks.values() if times.means_s]


def _median(values: list[float]) -> float:
    """Of two in the middle, the lower, so that one rank of two can be the slow one."""
    return sorted(values)[(len(values) - 1) // 2]
