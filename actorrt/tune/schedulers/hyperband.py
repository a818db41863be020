"""HyperBand (Li et al., 2018): synchronous successive halving, in brackets of falling aggressiveness."""

import math
from dataclasses import dataclass, field
from typing import Any

from actorrt.tune.schedulers.base import ControllerView, Decision
from actorrt.tune.schedulers.timed import Standing, TimedScheduler, measured_standing
from actorrt.tune.trial import Trial


@dataclass(eq=False)
class _Bracket:
    times: list[float]  # Of its rungs. The last is `max_t`.
    vacancies: int
    rung: int = 0  # The one that is to be judged next.
    members: dict[str, "_BracketTrial"] = field(default_factory=dict)
    awaited: set[str] = field(default_factory=set)  # The members that have yet to reach that rung.

    def ranking(self) -> list["_BracketTrial"]:
        return sorted(self.members.values(), key=lambda member: member.costs[self.rung])


@dataclass(eq=False)
class _BracketTrial:
    trial: Trial
    bracket: _Bracket
    costs: list[Standing] = field(default_factory=list)  # At each rung that it has reached.
    paused: bool = False

    @property
    def must_wait(self) -> bool:
        return len(self.costs) > self.bracket.rung


class HyperBand(TimedScheduler):
    """Synchronous successive halving: a scheduler that pauses trials to compare them. It needs checkpoints.

    Trials are assigned to brackets in order. At each rung, the `n` trials of a bracket wait for one another,
    and the best `max(1, n // reduction_factor)` continue. The first bracket has the most rungs, and the last
    runs a few trials straight to `max_t`. With the defaults, the brackets start with 81, 34, 15, 8 and 5
    trials, and then repeat. A bracket that `num_samples` does not fill runs with the trials that it has.

    Args:
        max_t: The time at which every trial stops.
        reduction_factor: One in this many trials passes each rung.
        time_attr: The reported number that measures time, such as `"time_total_s"`. It must grow.

    Example:
        ```python
        scheduler = tune.HyperBand(max_t=27)
        ```
    """

    def __init__(
        self, max_t: float = 81, reduction_factor: float = 3, *, time_attr: str = "training_iteration"
    ) -> None:
        self.max_t = self._checked_above(0, "max_t", max_t)
        self.reduction_factor = self._checked_above(1, "reduction_factor", reduction_factor)
        super().__init__(time_attr)
        self._most_halvings = 0
        while reduction_factor ** (self._most_halvings + 1) <= max_t:  # A logarithm could round down.
            self._most_halvings += 1
            self._check_rung_count(self._most_halvings + 1)
        self._newest: _Bracket | None = None
        self._members: dict[str, _BracketTrial] = {}
        self._losers: set[str] = set()  # Trials that were cut, and have yet to end.
        self._ready: dict[str, Trial] = {}  # Paused, and free to go on.

    def on_trial_add(self, controller: ControllerView, trial: Trial) -> None:
        if self._newest is None or not self._newest.vacancies:
            self._newest = self._next_bracket()
        bracket = self._newest
        bracket.vacancies -= 1
        bracket.members[trial.id] = self._members[trial.id] = _BracketTrial(trial, bracket)
        bracket.awaited.add(trial.id)

    def on_trial_pause(self, controller: ControllerView, trial: Trial) -> None:
        member = self._members.get(trial.id)
        if member is not None:
            member.paused = True
        if trial.id not in self._losers and (member is None or not member.must_wait):
            self._ready[trial.id] = trial

    def on_trial_resume(self, controller: ControllerView, trial: Trial) -> None:
        self._ready.pop(trial.id, None)
        if member := self._members.get(trial.id):
            member.paused = False
            if member.must_wait:  # It was chosen because its bracket could not be filled.
                member.bracket.vacancies = 0
                self._halve(controller, member.bracket)

    def on_trial_end(self, controller: ControllerView, trial: Trial) -> None:
        self._losers.discard(trial.id)
        if trial.id in self._members:
            self._halve(controller, self._remove(trial))

    def choose_trial_to_run(self, controller: ControllerView) -> Trial | None:
        if self._ready:
            return next(iter(self._ready.values()))
        last = self._newest
        if last is None or not last.vacancies or last.awaited or controller.has_more_trials:
            return None
        return next((member.trial for member in last.ranking()[:1] if member.paused), None)

    def _due(self, trial: Trial) -> float:
        if member := self._members.get(trial.id):
            return member.bracket.times[len(member.costs)]
        return 0 if trial.id in self._losers else self.max_t  # A retried trial is in no bracket.

    def _completes(self, result: dict[str, Any]) -> bool:
        return (self._time_of(result) or 0) >= self.max_t

    def _decide(
        self, controller: ControllerView, trial: Trial, result: dict[str, Any], time: float
    ) -> Decision:
        member = self._members.get(trial.id)
        if member is None or time >= self.max_t:
            return Decision.STOP
        cost = measured_standing(controller, trial, result)
        if cost is None:
            return Decision.CONTINUE  # Judge its next report instead.
        while time >= member.bracket.times[len(member.costs)]:
            member.costs.append(cost)
        member.bracket.awaited.discard(trial.id)
        self._halve(controller, member.bracket, reporting=trial)
        if trial.id not in self._members:
            return Decision.STOP
        return Decision.PAUSE if member.must_wait else Decision.CONTINUE

    def _next_bracket(self) -> _Bracket:
        most, factor = self._most_halvings, self.reduction_factor
        halvings = most if self._newest is None else (len(self._newest.times) - 2) % (most + 1)
        return _Bracket(
            times=[self.max_t / factor**left for left in range(halvings, -1, -1)],
            vacancies=math.ceil((most + 1) * factor**halvings / (halvings + 1)),
        )

    def _halve(self, controller: ControllerView, bracket: _Bracket, reporting: Trial | None = None) -> None:
        """At each rung that the whole bracket has reached, keep the best trials and stop the rest."""
        losers: list[Trial] = []
        while bracket.members and not bracket.vacancies and not bracket.awaited:
            ranking = bracket.ranking()
            places = max(1, int(len(ranking) / self.reduction_factor))
            bracket.rung += 1
            for member in ranking[places:]:
                self._remove(member.trial)
                self._losers.add(member.trial.id)
                losers.append(member.trial)
            for member in ranking[:places]:
                if not member.must_wait:
                    bracket.awaited.add(member.trial.id)
                    if member.paused:
                        self._ready[member.trial.id] = member.trial
        for trial in losers:  # Last, because stopping a trial may call the hooks.
            if trial is not reporting:
                controller.stop_trial(trial)

    def _remove(self, trial: Trial) -> _Bracket:
        bracket = self._members.pop(trial.id).bracket
        del bracket.members[trial.id]
        bracket.awaited.discard(trial.id)
        self._ready.pop(trial.id, None)
        return bracket
