"""W&B's rules for ending trials and sweeps, on top of ASHA and the built-in searchers."""

from typing import Any

from actorrt.storage.metrics import Mode, cost_of
from actorrt.tune.schedulers import ASHA
from actorrt.tune.search.optuna_search import OptunaSearch
from actorrt.tune.search.searchers import BasicVariantGenerator, Searcher
from actorrt.tune.search.space import Space
from actorrt.tune.trial import Trial
from actorrt.tune.trial_state import TrialState

ITERATIONS_MAX = 10**9


class Brackets(ASHA):
    """ASHA that judges trials up to `last` only. One that has passed every bracket runs to its own end."""

    def __init__(self, first: float, last: float, eta: float) -> None:
        super().__init__(ITERATIONS_MAX, first, eta)
        self.last = last

    def _due(self, trial: Trial) -> float:
        due = super()._due(trial)
        return due if round(due, 6) <= round(self.last, 6) else self.max_t


class Limited(Searcher):
    """Makes no more trials once there are `run_cap`, or once a result has reached `target`."""

    run_cap: int | None = None
    target: tuple[str, Mode, float] | None = None

    def _count_trials(self, space: Space, num_samples: int) -> int:
        count: int = super()._count_trials(space, num_samples)  # type: ignore[safe-super]
        return min(count, self.run_cap or count)

    def _on_trial_result(self, trial: TrialState, result: dict[str, Any]) -> None:
        if self.target is not None:
            metric, mode, target = self.target
            cost = cost_of(result, metric, mode)
            self._is_done |= cost is not None and cost <= (target if mode == "min" else -target)
        super()._on_trial_result(trial, result)


class GridOrRandom(Limited, BasicVariantGenerator):
    _max_pending = 1  # A trial that was queued before the target was reached still runs.


class Bayes(Limited, OptunaSearch):
    pass
