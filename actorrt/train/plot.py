"""The figure of a training run: a curve for each metric, with the restarts marked."""

from collections.abc import Sequence
from typing import Any

from actorrt.display.figures import BLUE, RED, curve, finish_panel, new_figure, nothing_to_plot
from actorrt.elastic.ledger import ElasticLedger
from actorrt.runs.formatting.numbers import as_number, number_names
from actorrt.storage.metrics import find_metric

_PANELS_BY_DEFAULT_MAX = 6
_DOTTED_POINTS_MAX = 50


def plot_training(ledger: ElasticLedger, metric: str | Sequence[str] | None, x: str, log: bool) -> Any:
    history = ledger.history
    metrics = [metric] if isinstance(metric, str) else list(metric or ())
    metrics = metrics or [name for name in number_names(history) if name != x][:_PANELS_BY_DEFAULT_MAX]
    if not metrics:
        raise nothing_to_plot(history, ["a metric", x])
    restarts = _restart_positions(ledger, x)
    figure, panels = new_figure(len(metrics))
    for panel, name in zip(panels, metrics, strict=True):
        if not (points := curve(history, x, name)):
            raise nothing_to_plot(history, [name, x])
        marker = "." if len(points) <= _DOTTED_POINTS_MAX else None
        panel.plot(*zip(*points, strict=True), color=BLUE, marker=marker)
        for place, position in enumerate(restarts):
            panel.axvline(position, color=RED, linestyle=":", label=None if place else "restarted from here")
        finish_panel(panel, "", x, name, log)
    return figure


def _restart_positions(ledger: ElasticLedger, x: str) -> list[float]:
    iterations = {attempt.iteration for attempt in ledger.attempts}
    restored = (result for result in ledger.history if result["training_iteration"] in iterations)
    return [number for result in restored if (number := as_number(find_metric(result, x))) is not None]
