"""Finding a name that a sweep's rules wait for and that no trial reports, such as a misspelt one."""

from collections import Counter
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from actorrt.storage.metrics import ADDED_FIELDS, find_metric, flatten
from actorrt.tune.trial import Trial

TRIALS_MAX = 5  # So many may run to their own end without the name.
RESULTS_MAX = 100  # A trial may never end. So many of its results may hold only a near miss of the name.
_NEAR_MISS = 0.9


class UnreportedNames:
    """Each method that returns a name returns it once it is plain that no trial reports it."""

    def __init__(self) -> None:
        self._reported: set[str] = set()
        self._ended_without: Counter[str] = Counter()
        self._others: dict[str, None] = {}  # What is reported in place of them.

    def on_result(self, names: Iterable[str], trial: Trial, result: dict[str, Any]) -> str | None:
        for name in names:
            if name in self._reported:
                continue
            if find_metric(result, name) is not None or name in dict(flatten(result)):
                self._reported.add(name)
            elif len(trial.history) in (1, RESULTS_MAX):
                self._others.update(dict.fromkeys(trial.last_values))
                meant = ADDED_FIELDS if len(trial.history) == 1 else self._others
                if get_close_matches(name, meant, cutoff=_NEAR_MISS):
                    return name
        return None

    def on_trial_complete(self, names: Iterable[str], trial: Trial) -> None:
        if missing := [name for name in names if name not in self._reported]:
            self._ended_without.update(missing)
            self._others.update(dict.fromkeys(trial.last_values))

    def missing(self, *, is_sweep_over: bool) -> str | None:
        for name, count in self._ended_without.items():
            if name not in self._reported and (is_sweep_over or count >= TRIALS_MAX):
                return name
        return None

    def describe(self, name: str, rule: str) -> str:
        near = get_close_matches(name, self._others, n=1)
        hint = f"Did you mean {near[0]!r}?" if near else f"The reports hold: {', '.join(self._others)}."
        return (
            f"No trial reports {name!r}, which {rule} needs. {hint} "
            "If it is only measured at times, report it as None until then."
        )
