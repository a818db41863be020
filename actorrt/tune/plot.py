"""The figure of a sweep: its learning curves, and the best so far."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from actorrt.display.figures import BLUE, ORANGE, RED, Point, curve, finish_panel, new_figure, nothing_to_plot
from actorrt.storage.metrics import Mode
from actorrt.tune.goal import Goal
from actorrt.tune.ranking import is_feasible, pareto_front, trial_cost
from actorrt.tune.trial_state import TrialState, TrialStatus


def plot_sweep(
    trials: Sequence[TrialState],
    goal: Goal,
    best: TrialState | None,
    metric: str,
    mode: Mode | None,
    x: str,
    log: bool,
) -> Any:
    """With several objectives and no `mode` to rank by, the right panel is the front."""
    curves = {trial: points for trial in trials if (points := curve(trial.history, x, metric))}
    if not curves:
        raise nothing_to_plot((result for trial in trials for result in trial.history), [metric, x])
    figure, (left, right) = new_figure(2)
    _draw_curves(left, curves, best)
    finish_panel(left, "Curves", x, metric, log)
    if mode is None and goal.has_several and metric in goal.objectives:
        other = next(name for name in goal.objectives if name != metric)
        _draw_front(right, trials, goal, other, metric)
        finish_panel(right, "Last values", other, metric, log)
    else:
        _draw_outcomes(right, [it for it in trials if is_feasible(it, goal)], best, metric, mode)
        finish_panel(right, "Last values", "trial", metric, log)
    return figure


def _draw_curves(panel: Any, curves: dict[TrialState, list[Point]], best: TrialState | None) -> None:
    from matplotlib.collections import LineCollection  # One artist, however many trials there are.

    for has_failed, colour in ((False, BLUE), (True, RED)):
        lines = [
            points for trial, points in curves.items() if (trial.status is TrialStatus.ERROR) == has_failed
        ]
        if lines:
            alpha = _opacity(len(lines))
            panel.add_collection(LineCollection(lines, colors=colour, linewidths=1, alpha=alpha))
            # The dots show where trials stopped, and those that reported only once.
            ends = zip(*(points[-1] for points in lines), strict=True)
            panel.plot(*ends, ".", color=colour, alpha=alpha, label="failed" if has_failed else None)
    if best is not None and best in curves:
        style = {"color": ORANGE, "linewidth": 2.2, "marker": "o", "markevery": [-1]}
        panel.plot(*zip(*curves[best], strict=True), label=f"best: trial {best.id}", **style)


def _draw_outcomes(
    panel: Any, trials: Sequence[TrialState], best: TrialState | None, metric: str, mode: Mode | None
) -> None:
    values = {
        trial.number: float(trial.last_value(metric))
        for trial in trials
        if trial_cost(trial, metric, "min") is not None
    }
    panel.plot(list(values), list(values.values()), ".", color=BLUE, alpha=_opacity(len(values) / 10))
    if mode is not None and values:
        so_far = list(accumulate(values.values(), min if mode == "min" else max))
        panel.step(list(values), so_far, where="post", color=ORANGE, linewidth=2.2, label="best so far")
    if best is not None and best.number in values:
        panel.plot(best.number, values[best.number], "o", color=ORANGE)


def _draw_front(panel: Any, trials: Sequence[TrialState], goal: Goal, x: str, y: str) -> None:
    def points(some: Sequence[TrialState]) -> list[list[float]]:
        return [[float(trial.last_value(name)) for trial in some] for name in (x, y)]

    measured = [it for it in trials if it.status is not TrialStatus.ERROR and goal.costs(it.last_value)]
    panel.plot(*points(measured), ".", color=BLUE, alpha=_opacity(len(measured) / 10))
    panel.plot(*points(pareto_front(measured, goal)), "o", color=ORANGE, label="Pareto front")


def _opacity(count: float) -> float:
    return max(0.03, min(0.7, 2.5 / math.sqrt(count + 1)))
