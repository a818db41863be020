"""Asynchronous successive halving (Li et al., 2020)."""

import math
from bisect import bisect_left, insort
from typing import Any

from actorrt.tune.schedulers.base import ControllerView, Decision
from actorrt.tune.schedulers.rungs import Entry, ParetoRung, Rung
from actorrt.tune.schedulers.timed import TimedScheduler, measured_standing
from actorrt.tune.trial import Trial


class ASHA(TimedScheduler):
    """Asynchronous successive halving: a scheduler that stops the worst trials early.

    Trials are compared at rungs, which are the times `grace_period * reduction_factor ** k`. A trial passes
    a rung if it is among the best `max(1, n // reduction_factor)` of the `n` trials that have reached that
    rung, ties included. With several objectives, the best trials are those that the fewest others dominate.

    Args:
        max_t: The time at which every trial stops.
        grace_period: The time of the first rung. No trial is stopped before it.
        reduction_factor: One in this many trials passes each rung.
        promote: Whether to pause trials instead of stopping them, which needs checkpoints. A rung then
            has `n // reduction_factor` places, and the earlier trial wins a tie. A paused trial continues
            when it gains a place. When nothing else can run, each rung has at least one place. Trials that
            are still paused at the end become `TERMINATED`.
        time_attr: The reported number that measures time, such as `"time_total_s"`. It must grow.

    Example:
        ```python
        scheduler = tune.ASHA(max_t=27, reduction_factor=3)
        ```
    """

    def __init__(
        self,
        max_t: float = 100,
        grace_period: float = 1,
        reduction_factor: float = 4,
        *,
        promote: bool = False,
        time_attr: str = "training_iteration",
    ) -> None:
        self.max_t = self._checked_above(0, "max_t", max_t)
        self.grace_period = self._checked_above(0, "grace_period", grace_period)
        self.reduction_factor = self._checked_above(1, "reduction_factor", reduction_factor)
        if grace_period > max_t:
            raise ValueError(f"ASHA's grace_period ({grace_period}) cannot exceed its max_t ({max_t}).")
        if not isinstance(promote, bool):
            raise TypeError(f"ASHA's promote must be True or False, not {promote!r}.")
        self.promote = promote
        super().__init__(time_attr)
        self._rungs = [Rung(grace_period)]
        while self._rungs[-1].time < max_t:
            self._rungs.append(Rung(min(self._rungs[-1].time * reduction_factor, max_t)))
            self._check_rung_count(len(self._rungs))
        self._rungs_passed: dict[str, int] = {}  # A trial that is retried meets no rung twice.
        self._held: dict[str, tuple[Rung, Entry]] = {}  # Told to pause, and not promoted since.
        self._active: set[str] = set()  # Queued or running.

    def on_trial_add(self, controller: ControllerView, trial: Trial) -> None:
        self._active.add(trial.id)

    def on_trial_pause(self, controller: ControllerView, trial: Trial) -> None:
        self._active.discard(trial.id)
        if trial.id in self._held:
            rung, entry = self._held[trial.id]
            insort(rung.paused, (entry, trial))

    def on_trial_resume(self, controller: ControllerView, trial: Trial) -> None:
        self._active.add(trial.id)
        self._release(trial)

    def on_trial_end(self, controller: ControllerView, trial: Trial) -> None:
        self._active.discard(trial.id)
        self._release(trial)

    def choose_trial_to_run(self, controller: ControllerView) -> Trial | None:
        if not self.promote:
            return super().choose_trial_to_run(controller)
        # A rung with few entries promotes no trial. Once no more can arrive, its best is promoted anyway.
        at_least = 0 if controller.has_more_trials or self._active else 1
        for rung in reversed(self._rungs):
            if rung.paused and self._is_promotable(rung, rung.paused[0][0], at_least):
                return rung.paused[0][1]
        return None

    def _due(self, trial: Trial) -> float:
        return self._rungs[self._rungs_passed.get(trial.id, 0)].time

    def _part_with_one_objective(self) -> None:
        return None

    def _completes(self, result: dict[str, Any]) -> bool:
        return (self._time_of(result) or 0) >= self.max_t

    def _decide(
        self, controller: ControllerView, trial: Trial, result: dict[str, Any], time: float
    ) -> Decision:
        if time >= self.max_t:
            return Decision.STOP
        standing = measured_standing(controller, trial, result)
        if standing is None:
            return Decision.CONTINUE  # Judge its next report instead.
        index = self._rungs_passed.get(trial.id, 0)
        while time >= self._rungs[index + 1].time:
            index += 1
        self._rungs_passed[trial.id] = index + 1
        rung = self._rungs[index]
        if controller.goal.has_several and not rung.entries:
            rung = self._rungs[index] = ParetoRung(rung.time)
        entry = rung.add(*standing)
        if not self.promote:
            return Decision.CONTINUE if self._passes(rung, entry) else Decision.STOP
        # A trial that was told to pause but had no checkpoint stays held, and pauses at its next one.
        if trial.id not in self._held and self._is_promotable(rung, entry, 0):
            return Decision.CONTINUE
        self._held[trial.id] = (rung, entry)
        return Decision.PAUSE

    def _places(self, rung: Rung, at_least: int) -> int:
        return max(at_least, int(len(rung.entries) / self.reduction_factor))

    def _passes(self, rung: Rung, entry: Entry) -> bool:
        better = rung.count_better(entry)
        # A NaN passes only while the rung has seen no number.
        return better == 0 if entry[1] == math.inf else better < self._places(rung, 1)

    def _is_promotable(self, rung: Rung, entry: Entry, at_least: int) -> bool:
        return entry[1] < math.inf and rung.place_of(entry) < self._places(rung, at_least)

    def _release(self, trial: Trial) -> None:
        if trial.id in self._held:
            rung, entry = self._held.pop(trial.id)
            index = bisect_left(rung.paused, (entry,))
            if rung.paused[index : index + 1] == [(entry, trial)]:
                del rung.paused[index]
