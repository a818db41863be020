"""Which trials are best. Results, tables, plots and the dashboard all rank here."""

import heapq
from collections.abc import Callable, Iterable

from actorrt.runs.formatting.text import printable
from actorrt.storage.metrics import Mode, as_cost, cost_of
from actorrt.tune.goal import Goal, dominates
from actorrt.tune.trial_state import TrialState, TrialStatus

Cost = Callable[[TrialState, str, Mode], float | None]


def trial_cost(trial: TrialState, metric: str, mode: Mode) -> float | None:
    """Its last value of the metric, lower being better. None if it failed, or that is missing or NaN."""
    return None if trial.status is TrialStatus.ERROR else as_cost(trial.last_value(metric), mode)


def lowest_cost(trial: TrialState, metric: str, mode: Mode) -> float | None:
    """Like `trial_cost`, but for its best value in any result."""
    costs = (cost_of(result, metric, mode) for result in trial.history)
    lowest = min((cost for cost in costs if cost is not None), default=None)
    return None if trial.status is TrialStatus.ERROR else lowest


def is_feasible(trial: TrialState, goal: Goal) -> bool:
    """Whether its last values meet every constraint. One that it has not reported is not met."""
    return not goal.violation(trial.last_value)


def best_trials(
    trials: Iterable[TrialState], goal: Goal, count: int, cost_in: Cost = trial_cost
) -> list[TrialState]:
    """Up to `count` feasible trials, best first. The earliest wins a tie. Several objectives have no best.

    One that has only a donor's results loses to that donor, since its own config has trained nothing.
    """
    metric, mode = goal.only_objective
    if metric is None or mode is None:
        return []
    feasible = (trial for trial in trials if is_feasible(trial, goal))
    costs = {trial: cost for trial in feasible if (cost := cost_in(trial, metric, mode)) is not None}
    return heapq.nsmallest(
        count, costs, key=lambda it: (costs[it], it.inherited_count == len(it.history), it.number)
    )


def pareto_front(trials: Iterable[TrialState], goal: Goal) -> list[TrialState]:
    """The feasible trials that no other dominates, best first by the first objective."""
    unfailed = (it for it in trials if it.status is not TrialStatus.ERROR and is_feasible(it, goal))
    costs = {trial: found for trial in unfailed if (found := goal.costs(trial.last_value))}
    front: list[TrialState] = []
    for trial in sorted(costs, key=lambda it: (costs[it], it.number)):
        # Only an earlier one can dominate it. With two objectives, the front's last does if any does.
        rivals = front[-1:] if len(goal.objectives) <= 2 else front
        if not any(dominates(costs[rival], costs[trial]) for rival in rivals):
            front.append(trial)
    return front


def why_no_best(trials: Iterable[TrialState], goal: Goal) -> str:
    """The reason, where the goal has objectives but there is no best trial and no front."""
    unfailed = (trial for trial in trials if trial.status is not TrialStatus.ERROR)
    measured = [trial for trial in unfailed if goal.costs(trial.last_value)] if goal.constraints else []
    if not measured:
        return f"no last report has a number for {' and '.join(map(repr, goal.objectives))}"
    absent = [name for name in goal.constraints if all(it.last_value(name) is None for it in measured)]
    hint = f", and none has reported {' or '.join(absent)}" if absent else ""
    return printable(f"no trial meets {goal.constraints_in_words()}{hint}")
