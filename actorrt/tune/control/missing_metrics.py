"""Finding a name that a sweep's rules wait for and that no trial reports, such as a misspelt one."""

from collections import Counter
from collections.abc import Callable
from difflib import get_close_matches
from typing import Any

from actorrt.storage.metrics import ADDED_FIELDS, explain_missing, find_metric, flatten
from actorrt.tune.control.plan import Experiment
from actorrt.tune.ledger import SweepLedger
from actorrt.tune.schedulers import FIFOScheduler
from actorrt.tune.schedulers.timed import TimedScheduler
from actorrt.tune.stopping import StopRule
from actorrt.tune.trial_state import TrialState

TRIALS_MAX = 5  # So many may run to their own end without the name.
RESULTS_MAX = 100  # A trial may never end. So many of its results may hold only a near miss of the name.
_NEAR_MISS = 0.9


class MissingMetrics:
    """Watches for such names. Its methods return a message once it is plain that no trial reports one."""

    def __init__(
        self, ledger: SweepLedger, scheduler: FIFOScheduler, experiment_of: Callable[[TrialState], Experiment]
    ) -> None:
        self._ledger = ledger
        self._scheduler = scheduler
        self._experiment_of = experiment_of
        self._by_stop_rule: dict[StopRule, tuple[list[str], set[str]]] = {}
        self._rules: dict[str, str] = {}  # By name: what needs it.
        self._reported: set[str] = set()
        self._ended_without: Counter[str] = Counter()
        self._others: dict[str, None] = {}  # What is reported in place of them.

    def compared(self, trial: TrialState) -> set[str]:
        """The metrics that must be numbers."""
        return self._names(trial)[1]

    def is_looking(self, trial: TrialState) -> bool:
        """Whether this trial's rules wait for a name that no result has had."""
        return not self._reported.issuperset(self._names(trial)[0])

    def on_result(self, trial: TrialState, result: dict[str, Any]) -> str | None:
        for name in self._names(trial)[0]:
            if name in self._reported:
                continue
            if find_metric(result, name) is not None or name in dict(flatten(result)):
                self._reported.add(name)
            elif len(trial.history) in (1, RESULTS_MAX):
                self._others.update(dict.fromkeys(trial.last_values))
                meant = ADDED_FIELDS if len(trial.history) == 1 else self._others
                if get_close_matches(name, meant, cutoff=_NEAR_MISS):
                    return explain_missing(name, self._rules[name], self._others)
        return None

    def on_trial_complete(self, trial: TrialState) -> None:
        if missing := [name for name in self._names(trial)[0] if name not in self._reported]:
            self._ended_without.update(missing)
            self._others.update(dict.fromkeys(trial.last_values))

    def find_missing(self, *, is_sweep_over: bool) -> str | None:
        for name, count in self._ended_without.items():
            if name not in self._reported and (is_sweep_over or count >= TRIALS_MAX):
                message = explain_missing(name, self._rules[name], self._others)
                if name in self._ledger.goal.constraints and hasattr(self._scheduler, "max_t"):
                    message += " A trial is stopped at the scheduler's `max_t`, so report it by then."
                return message
        return None

    def _names(self, trial: TrialState) -> tuple[list[str], set[str]]:
        """The metrics that its rules wait for, and all that are compared."""
        stop, kept, metric = self._experiment_of(trial).stop, self._ledger.retention, self._ledger.metric
        if stop not in self._by_stop_rule:
            needed = dict.fromkeys(stop.metrics, "`stop`")
            needed |= dict.fromkeys(self._ledger.goal.constraints, "`constraints`")
            if isinstance(self._scheduler, TimedScheduler):
                needed[self._scheduler.time_attr] = "the scheduler's `time_attr`"
            if kept.metric not in (None, metric) and (kept.num_to_keep or kept.num_to_keep_in_all):
                needed[str(kept.metric)] = "`checkpoints`"
            needed.pop("training_iteration", None)
            self._rules |= needed
            compared = [*needed, *self._ledger.goal.objectives, kept.metric]
            self._by_stop_rule[stop] = list(needed), set(filter(None, compared))
        return self._by_stop_rule[stop]
