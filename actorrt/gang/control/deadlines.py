"""How long ranks have gone without progress, and how long they may."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from actorrt.gang.control.stragglers import TICK_S
from actorrt.gang.topology import DistributedConfig

NOTICE_S = 10.0
# With no deadline of the user's, how long a rank may keep others waiting in actorrt's own calls.
AWAITED_S_MAX = 1800.0
FAR_BEHIND_S_MAX = 60.0

LONGER_BY = 5
UNKNOWN_S_MAX = 1800.0  # For a wait whose usual length the run has not shown.
RETRY_LONGER_BY = 10
RETRY_S_MAX = 7200.0
_SLOW_STEPS = 2  # The first ones may compile, so their time says nothing about the rest.
_START_STEPS = 5
_IDLE_S_MIN = 15.0  # Output is looked for only every few seconds.


@dataclass
class Pace:
    """The longest times without progress that a run has come through, and those that it has not."""

    start_s: float = 0.0  # In the first steps of an attempt.
    step_s: float = 0.0  # After those. It is 0 until one attempt has got that far.
    missed: dict[int, tuple[int, float]] = field(default_factory=dict)  # By gang: its position, the deadline.


class ProgressWatch:
    """Counts each rank's silence in ticks, so that a pause of the controller is not held against a rank."""

    def __init__(self, distributed: DistributedConfig, ranks: int) -> None:
        self.seen = Pace()  # In this attempt.
        self._distributed = distributed
        self._steps = [0] * ranks
        self._heard: set[int] = set()  # Since the last tick.
        self._silent_ticks: Counter[int] = Counter()
        self._idle_ticks = 0  # Since any rank was seen at work, with or without progress.
        self._longest_step_s = 0.0
        self._has_started = False

    def hear(self, rank: int, steps: int = 1) -> None:
        """Take note of a rank's progress. With no `steps`, its silence is over but teaches nothing."""
        if steps and rank < len(self._steps) and self._distributed.has_deadline:
            gap_s = (self._silent_ticks[rank] * (rank not in self._heard) + 1) * TICK_S
            if self._steps[rank] < _SLOW_STEPS:
                self.seen.start_s = max(self.seen.start_s, gap_s)
            else:
                self._longest_step_s = max(self._longest_step_s, gap_s)
            self._steps[rank] += steps
            self._has_started |= self._steps[rank] >= _START_STEPS and self._longest_step_s > 0
            self.seen.step_s = self._longest_step_s * self._has_started
        self._heard.add(rank)
        self._idle_ticks = 0

    def note_activity(self) -> None:
        self._idle_ticks = 0

    def tick(self, expected: Iterable[int]) -> None:
        """Only the ranks that are `expected` to make progress can be silent."""
        earlier, heard, self._heard = self._silent_ticks, self._heard, set()
        self._silent_ticks = Counter({rank: earlier[rank] + 1 for rank in expected if rank not in heard})
        self._idle_ticks += 1

    def silent_for(self, duration_s: float) -> list[int]:
        return sorted(rank for rank, ticks in self._silent_ticks.items() if ticks * TICK_S > duration_s)

    def overdue(self, duration_s: float) -> list[int]:
        """The ranks that are past the gang's deadline. Where that is a guess, other activity defers it."""
        distributed, idle_s = self._distributed, self._idle_ticks * TICK_S
        if distributed.counts_collectives and not self._has_started:  # It may never show any progress.
            return self.silent_for(duration_s) if idle_s > max(duration_s, _IDLE_S_MIN) else []
        if distributed.learned_timeout_s_min and idle_s <= duration_s:  # It may be in its first evaluation.
            return self.silent_for(max(duration_s, UNKNOWN_S_MAX))
        return self.silent_for(duration_s)

    def learned_limit(self, pace: Pace, gang: int, position: int, *, is_restart: bool) -> tuple[float, str]:
        """The deadline for `progress_timeout="auto"`, and in words where it comes from.

        A missed deadline may have been a false alarm. So the next attempt gets much longer, but only until
        it is past that position. By then it has either shown the true gap, or shown that there was none.
        """
        least_s = self._distributed.learned_timeout_s_min
        assert least_s is not None
        if not (pace.step_s and (self._has_started or is_restart)):
            limit_s, source = UNKNOWN_S_MAX, "the run has made too few steps, so this is the default"
        else:
            gap_s = pace.step_s if self._has_started else max(pace.start_s, pace.step_s)
            limit_s = max(least_s, LONGER_BY * gap_s)
            source = f"{LONGER_BY} times its longest gap of {gap_s:g} s, and at least {least_s:g} s"
        missed_at, missed_s = pace.missed.get(gang, (-1, 0.0))
        if position <= missed_at and (retry_s := min(RETRY_LONGER_BY * missed_s, RETRY_S_MAX)) > limit_s:
            limit_s, source = retry_s, f"it was raised after the run missed a deadline of {missed_s:g} s"
        return limit_s, f"That deadline was learned from the run: {source}."
