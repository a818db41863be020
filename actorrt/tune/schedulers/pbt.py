"""Population-based training (Jaderberg et al., 2017), with truncation selection."""

import math
from bisect import bisect_left, insort
from collections.abc import Mapping
from random import Random
from typing import Any

from actorrt.tune.schedulers.base import ControllerView, Decision
from actorrt.tune.schedulers.mutations import Mutations
from actorrt.tune.schedulers.timed import Standing, TimedScheduler, measured_standing, next_multiple
from actorrt.tune.trial import Trial

_CostAndId = tuple[Standing, str]  # A cost and a trial's id.


class PopulationBasedTraining(TimedScheduler):
    """A scheduler that replaces the worst trials with mutated copies of the best. It needs checkpoints.

    At each interval, a trial is ranked against the latest results of the unfinished trials. One of the worst
    takes the config and latest checkpoint of one of the best, its donor, if that checkpoint is better than
    its own result. It also takes the donor's `history` up to the checkpoint. `Trial.lineage` records each
    copy. While other trials wait to run, a trial pauses at each interval so that they take turns.

    Args:
        interval: The time between rankings.
        mutations: The parameters to change in a copy, which must also be in the space. Each maps to a
            distribution, a list of options or a function with no arguments. A number is perturbed by a
            factor of 0.8 or 1.2, within its distribution's bounds. An option moves to one next to it.
        quantile: The share of trials that count as the worst, and as the best. It is at most 0.5.
        resample_probability: The chance that a parameter is sampled again instead of perturbed.
        time_attr: The reported number that measures time, such as `"time_total_s"`. It must grow.

    Example:
        ```python
        scheduler = tune.PopulationBasedTraining(5, {"lr": tune.loguniform(1e-4, 1)})
        ```
    """

    def __init__(
        self,
        interval: float,
        mutations: Mapping[str, Any],
        *,
        quantile: float = 0.25,
        resample_probability: float = 0.25,
        time_attr: str = "training_iteration",
    ) -> None:
        self.interval = self._checked_above(0, "interval", interval)
        self.mutations = Mutations(mutations)
        if self._checked_above(0, "quantile", quantile) > 0.5:
            raise ValueError(
                f"quantile cannot exceed 0.5, where the best and worst meet; it is {quantile!r}."
            )
        if not hasattr(resample_probability, "__float__") or not 0 <= resample_probability <= 1:
            raise ValueError(f"resample_probability must be from 0 to 1, not {resample_probability!r}.")
        self.quantile = quantile
        self.resample_probability = resample_probability
        super().__init__(time_attr)
        self._ranking: list[_CostAndId] = []  # Of the unfinished trials that have been measured, best first.
        self._ranked: dict[str, tuple[Standing, Trial]] = {}
        self._due_at: dict[str, float] = {}

    def on_trial_add(self, controller: ControllerView, trial: Trial) -> None:
        self.mutations.check(trial.config)

    def on_trial_exploit(self, controller: ControllerView, trial: Trial, donor: Trial) -> None:
        self._unrank(trial)  # Until its new parameters have been measured.
        self._due_at[trial.id] = (self._time_of(trial.last_result) or 0) + self.interval

    def on_trial_end(self, controller: ControllerView, trial: Trial) -> None:
        self._unrank(trial)

    def _due(self, trial: Trial) -> float:
        return self._due_at.get(trial.id, self.interval)

    def _decide(
        self, controller: ControllerView, trial: Trial, result: dict[str, Any], time: float
    ) -> Decision:
        cost = measured_standing(controller, trial, result)
        if cost is None:
            return Decision.CONTINUE  # Judge its next report instead.
        self._due_at[trial.id] = next_multiple(time, self.interval)
        self._unrank(trial)
        self._ranked[trial.id] = (cost, trial)
        insort(self._ranking, (cost, trial.id))
        rng = Random(f"{controller.seed}/pbt/{trial.id}/{result['training_iteration']}/{len(trial.lineage)}")
        if donor := self._choose_donor(controller, (cost, trial.id), rng):
            changes = self.mutations.explore(donor.config, rng, self.resample_probability)
            controller.exploit(trial, donor, changes)
            return Decision.CONTINUE
        controller.request_checkpoint(trial)
        # A population larger than the cluster takes turns.
        return Decision.PAUSE if controller.has_waiting else Decision.CONTINUE

    def _choose_donor(self, controller: ControllerView, standing: _CostAndId, rng: Random) -> Trial | None:
        count = len(self._ranking)
        share = min(math.ceil(count * self.quantile), count // 2)
        if bisect_left(self._ranking, standing) < count - share:
            return None
        first = rng.randrange(share)
        for offset in range(share):
            donor = self._ranked[self._ranking[(first + offset) % share][1]][1]
            # A donor that has been stopped has nothing left to run, and one's checkpoint may lag its rank.
            if not controller.is_stopping(donor) and (checkpoint := donor.checkpoint):
                cost = measured_standing(controller, donor, dict(checkpoint.metrics or {}))
                if (self._ranked[donor.id][0] if cost is None else cost) < standing[0]:
                    return donor
        return None

    def _unrank(self, trial: Trial) -> None:
        if trial.id in self._ranked:
            cost, _ = self._ranked.pop(trial.id)
            del self._ranking[bisect_left(self._ranking, (cost, trial.id))]
