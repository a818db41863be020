"""Which trials are best. Results, tables, plots and the dashboard all rank here."""

import heapq
from collections.abc import Iterable

from actorrt.storage.metrics import Mode, as_cost
from actorrt.tune.trial_state import TrialState, TrialStatus


def trial_cost(trial: TrialState, metric: str, mode: Mode) -> float | None:
    """Its last value of the metric, lower being better. None if it failed, or that is missing or NaN."""
    return None if trial.status is TrialStatus.ERROR else as_cost(trial.last_value(metric), mode)


def best_trials(
    trials: Iterable[TrialState], metric: str | None, mode: Mode | None, count: int
) -> list[TrialState]:
    """Up to `count` trials, best first. The earliest wins a tie.

    One that has only a donor's results loses to that donor, since its own config has trained nothing.
    """
    if metric is None or mode is None:
        return []
    costs = {trial: cost for trial in trials if (cost := trial_cost(trial, metric, mode)) is not None}
    return heapq.nsmallest(
        count, costs, key=lambda it: (costs[it], it.inherited_count == len(it.history), it.number)
    )
