"""The attempts of a run of replica groups, and how much of their time led to results that still count."""

from array import array
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from actorrt.elastic.records import GroupEnding, StallSuspected
from actorrt.gang.messages import Failure

# A quiet run records that it lives after this share of its time so far, within these bounds.
_SIGN_OF_LIFE_SHARE = 0.05
_SIGN_OF_LIFE_S_MIN, _SIGN_OF_LIFE_S_MAX = 5.0, 300.0


class Slowest(NamedTuple):
    """The rank whose own work took longest."""

    rank: int
    node_id: str
    lag_s: float  # How much longer than the median rank's, for each `unit`.
    share: float  # Of its recent comparisons, those in which it was clearly slower.
    unit: str  # "report", "second" or "part".
    is_steady: bool


@dataclass
class Attempt:
    """One generation of one replica group."""

    group: int
    generation: int
    node_ids: list[str]  # By rank.
    iteration: int  # That of the checkpoint which it started from.
    started_s: float
    ended_s: float | None = None
    ending: GroupEnding | None = None
    failure: Failure | None = None
    running_s: float | None = None  # When its ranks had all started and met.
    last_result_time: float | None = None  # Even if that result was undone later.
    useful_s: float = 0.0  # From `running_s`, or else `started_s`, to its last result that still counts.
    useful_iteration: int | None = None  # That of the result up to which it is useful.
    last_iteration: int | None = None
    saving_s: float = 0.0  # How long checkpoints held it up, until its last result.
    useful_saving_s: float = 0.0  # The part of that which is within `useful_s`.
    has_shared_last_step: bool = False  # Whether other groups got some of its work after its last result.
    slowest: Slowest | None = None
    lags_us: list[int | None] | None = None  # By rank, for each of the slowest rank's `unit`.
    stall: StallSuspected | None = None  # It stays if the attempt ends meanwhile.


@dataclass
class Span:
    """A stretch in which a controller worked on the run."""

    started_s: float
    seen_s: float  # The time of its last record.
    active_s: float  # Of its last record that was more than a sign of life.
    finished_s: dict[int, float] = field(default_factory=dict)  # By group, which then needs no more time.


class _Rounds:
    """The rounds of one attempt that still count."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.averaged_through = 0
        self._iterations, self._times_s, self._savings_s = array("q"), array("d"), array("d")

    def add(self, iteration: int, time_s: float) -> None:
        self._iterations.append(iteration)
        self._times_s.append(time_s)
        self._savings_s.append(self.attempt.saving_s)
        self.attempt.last_result_time, self.attempt.last_iteration = time_s, iteration
        self.attempt.stall = None
        self._update()

    def undo_after(self, iteration: int) -> None:
        kept = bisect_right(self._iterations, iteration)
        del self._iterations[kept:], self._times_s[kept:], self._savings_s[kept:]
        self._update()

    def _update(self) -> None:
        attempt = self.attempt
        since_s = attempt.started_s if attempt.running_s is None else attempt.running_s
        attempt.useful_s = max(0.0, self._times_s[-1] - since_s) if self._times_s else 0.0
        attempt.useful_iteration = self._iterations[-1] if self._iterations else None
        attempt.useful_saving_s = self._savings_s[-1] if self._savings_s else 0.0


class Timeline:
    """Keeps the attempts' times up to date, as the ledger tells it of each record."""

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self._span: Span | None = None  # The last one, until another call takes up the run.
        self._has_stopped = False
        self._rounds: defaultdict[int, list[_Rounds]] = defaultdict(list)  # By group, then attempt.

    def on_open(self) -> None:
        self._span = None

    def on_work(self, time_s: float) -> Span:
        if self._span is None:
            self._span = Span(time_s, time_s, time_s)
            self.spans.append(self._span)
        self._span.seen_s = self._span.active_s = time_s
        self._has_stopped = False
        return self._span

    def on_alive(self, time_s: float) -> None:
        if self._span is not None:
            self._span.seen_s = time_s

    def is_sign_of_life_due(self, now_s: float) -> bool:
        if (span := self._span) is None:
            return False
        interval_s = _SIGN_OF_LIFE_SHARE * (span.seen_s - span.started_s)
        return now_s - span.seen_s >= min(max(interval_s, _SIGN_OF_LIFE_S_MIN), _SIGN_OF_LIFE_S_MAX)

    def on_attempt(self, attempt: Attempt) -> None:
        self.on_work(attempt.started_s).finished_s.pop(attempt.group, None)
        if earlier := self._rounds[attempt.group]:
            earlier[-1].undo_after(max(attempt.iteration, earlier[-1].averaged_through))
        earlier.append(_Rounds(attempt))

    def on_round(self, group: int, iteration: int, time_s: float) -> None:
        self.on_work(time_s)
        self._rounds[group][-1].add(iteration, time_s)

    def on_averaged(self, group: int, iteration: int) -> None:
        """Count a group's work up to `iteration` as useful, since the other groups now have it too."""
        rounds = self._rounds[group][-1]
        rounds.averaged_through, attempt = iteration, rounds.attempt
        attempt.has_shared_last_step = iteration > (attempt.last_iteration or attempt.iteration)

    def on_rewind(self, iteration: int) -> None:
        for attempts in self._rounds.values():
            for rounds in attempts:
                rounds.undo_after(iteration)

    def on_ended(self, attempt: Attempt, time_s: float) -> None:
        if attempt.ending == "interrupted":
            self.on_stop(time_s)
        elif attempt.ending == "finished":
            self.on_work(time_s).finished_s[attempt.group] = time_s
        else:
            self.on_work(time_s)

    def on_stop(self, time_s: float) -> None:
        if self._span is not None:  # Otherwise this is a later call, which closes what a dead one left.
            self._span.seen_s = self._span.active_s = time_s
            self._has_stopped = True

    def end_of(self, span: Span, now_s: float) -> float:
        is_going = span is self._span and not self._has_stopped
        return max(now_s, span.seen_s) if is_going else span.seen_s

    def useful_share(self, group: int, now_s: float) -> float | None:
        attempts = [rounds.attempt for rounds in self._rounds.get(group, ())]
        if all(attempt.last_result_time is None for attempt in attempts):
            return None
        total_s = self.seconds_of(group, now_s)
        useful_s = sum(max(0.0, attempt.useful_s - attempt.useful_saving_s) for attempt in attempts)
        return min(1.0, useful_s / total_s) if total_s > 0 else None

    def seconds_of(self, group: int, now_s: float) -> float:
        """All the time that a call was at work on this group."""
        return sum(it.finished_s.get(group, self.end_of(it, now_s)) - it.started_s for it in self.spans)
