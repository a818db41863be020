"""A running tally of a sweep, and the words for it. Its cost for each record does not grow."""

import time
from bisect import insort
from typing import Any

from actorrt.runs.opening import Record
from actorrt.runs.text import format_value, printable
from actorrt.storage.metrics import find_metric
from actorrt.tune.ledger import Ledger
from actorrt.tune.ranking import best_trials, trial_cost
from actorrt.tune.trial import Trial

LEADERS_MAX = 8


def parameter_value(config: dict[str, Any], path: str) -> str:
    """The value at a path of the space, as text."""
    node: Any = find_metric(config, path)
    if node is None:
        node = config
        for key in path.split("/"):
            children = node.items() if isinstance(node, dict) else enumerate(node or ())
            node = next((child for name, child in children if str(name) == key), None)
    return format_value(node)


class Summary:
    def __init__(self, ledger: Ledger, parameters: list[str], trial_count: int) -> None:
        self.ledger = ledger
        self.parameters = parameters
        self.running: dict[str, Trial] = {}
        self.finished_count = 0
        self.failed_count = 0
        self._trial_count = trial_count
        self._leaders: list[tuple[float, int]] = []  # Of the finished trials: cost and number, best first.
        self._began_s = time.monotonic()

    @property
    def leaders(self) -> list[Trial]:
        """The best finished trials or, with no metric, the latest."""
        return [self.ledger.trials[number] for _, number in self._leaders]

    @property
    def total(self) -> int:
        return max(self._trial_count, len(self.ledger.trials))

    def note(self, record: Record, trial: Trial) -> None:
        kind = record[0]
        if kind == "running":
            self.running[trial.id] = trial
        elif kind in ("terminated", "error", "retry", "interrupted", "paused", "exploit"):
            self.running.pop(trial.id, None)
            self.failed_count += kind == "error"
            if kind == "terminated":
                self.finished_count += 1
                self._rank(trial)
        elif kind == "revived":
            self.failed_count -= 1

    def conclude(self) -> None:
        """Rank the trials that did not finish too, as `Results.best` does."""
        if best := best_trials(self.ledger.trials, self.ledger.metric, self.ledger.mode, LEADERS_MAX):
            self._leaders = []
            for trial in best:
                self._rank(trial)

    def status_line(self) -> str:
        parts = [f"{self.finished_count + self.failed_count}/{self.total} trials done"]
        if self.running:
            parts.append(f"{len(self.running)} running")
        if self.failed_count:
            parts.append(f"{self.failed_count} failed")
        metric = self.ledger.metric
        if metric is not None and self._leaders:
            best = self.leaders[0]._last_value(metric)
            parts.append(f"best {printable(metric)} {format_value(best)}")
        return f"{', '.join(parts)} ({time.monotonic() - self._began_s:.1f} s)"

    def best_line(self) -> str | None:
        metric = self.ledger.metric
        if metric is None or not (self.finished_count or self._leaders):
            return None
        if not self._leaders:
            return f"No best trial: no last report has a number for {printable(metric)}."
        best = self.leaders[0]
        values = [f"{printable(path)}={parameter_value(best.config, path)}" for path in self.parameters]
        return f"Best is trial {best.id}" + (f": {', '.join(values)}" if values else "")

    def _rank(self, trial: Trial) -> None:
        metric, mode = self.ledger.metric, self.ledger.mode
        cost = -trial._number if metric is None or mode is None else trial_cost(trial, metric, mode)
        if cost is not None:
            insort(self._leaders, (cost, trial._number))
            del self._leaders[LEADERS_MAX:]
