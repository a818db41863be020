"""`learn_from`: the finished trials of other sweeps and of Optuna studies, as plain data."""

import os
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from actorrt._util.user_warnings import warn
from actorrt.runs.configs import to_plain
from actorrt.storage.metrics import Mode
from actorrt.tune.goal import Goal
from actorrt.tune.results import Results, load
from actorrt.tune.search.matching import Matcher, searched_domains
from actorrt.tune.search.space import Draws, Space
from actorrt.tune.trial import state_of
from actorrt.tune.trial_state import TrialStatus


class EarlierTrial(NamedTuple):
    config: dict[str, Any]
    metrics: dict[str, Any]
    iteration: int
    is_pruned: bool = False
    values: tuple[float, ...] = ()  # Of an Optuna trial: its objectives, which have no names.
    violation: float = 0.0  # Of its study's constraints. It stands in for a metric that it lacks.


class EarlierTrials(NamedTuple):
    """Those of one sweep or study."""

    name: str
    trials: list[EarlierTrial]
    modes: list[Mode] | None = None  # Of an Optuna study.

    def check(self, space: Space, goal: Goal) -> None:
        """Refuse trials from which nothing could be learned, or the wrong thing."""
        wanted = list(goal.objectives.values())
        if self.modes is not None and self.modes != wanted:
            raise ValueError(
                f"learn_from: {self.name} has the directions {self.modes}, and this sweep has {wanted}. "
                "They must be the same, in the same order."
            )
        if not self.trials:  # No error, as the first of a series of studies has nothing before it.
            warn(f"learn_from: {self.name} has no finished trial to learn from.")
            return
        if (first := next(self.matched(space, goal), None)) is None:
            lacking = [repr(it) for it in goal.objectives if it not in self.trials[0].metrics]
            raise ValueError(
                f"learn_from: no trial of {self.name} has reported {' and '.join(lacking)}"
                f"{' beside the other objectives' if len(lacking) < len(wanted) else ''}. "
                f"They have: {', '.join(self.trials[0].metrics)}."
            )
        if not (first[0] or any(draws for draws, _ in self.matched(space, goal))):
            raise ValueError(
                f"learn_from: {self.name} has none of this space's parameters {space.parameters}. "
                f"It has: {', '.join(map(str, self.trials[0].config))}."
            )
        if not any(searched_domains(space, draws, "") for draws, _ in self.matched(space, goal)):
            raise ValueError(
                f"learn_from: no trial of {self.name} lies within this space. Its first had "
                f"{first[1].config}. Widen the space, or leave that out of learn_from."
            )

    def matched(self, space: Space, goal: Goal) -> Iterator[tuple[Draws, EarlierTrial]]:
        """Each trial that has the objectives, with its draws in this space."""
        matcher = Matcher(space, {}, {})
        for trial in self.trials:
            metrics = trial.metrics | dict(zip(goal.objectives, trial.values, strict=False))
            if metrics.keys() >= goal.objectives.keys():
                yield matcher.draws_of(trial.config, {}), trial._replace(metrics=metrics)


def read_earlier(learn_from: object) -> list[EarlierTrials]:
    sources = (
        learn_from if isinstance(learn_from, list | tuple) else [] if learn_from is None else [learn_from]
    )
    return [_read(source) for source in sources]


def _read(source: object) -> EarlierTrials:
    if isinstance(source, str | os.PathLike):
        source = load(source)
    if isinstance(source, Results):
        trials = [
            EarlierTrial(to_plain(it.config), _numbers(it.last_values), len(it.history), it.is_cut_short)
            for it in map(state_of, source)
            if it.status is TrialStatus.TERMINATED and it.history
        ]
        return EarlierTrials(f"the sweep in {source.path}", trials)
    if (optuna := sys.modules.get("optuna")) and isinstance(source, optuna.Study):
        return _read_study(source)
    raise TypeError(
        f"learn_from takes results, a sweep's folder, an Optuna study, or a list of these, not {source!r}."
    )


def _read_study(study: Any) -> EarlierTrials:
    trials = []
    for trial in study.get_trials(deepcopy=False):
        step, is_pruned = trial.last_step, trial.state.name == "PRUNED"
        if trial.state.name == "COMPLETE" or (is_pruned and step is not None):
            values = (trial.intermediate_values[step],) if is_pruned else tuple(trial.values)
            config = _nested(to_plain(trial.params))
            violation = sum(max(0.0, it) for it in getattr(trial, "constraints", {}).values())
            metrics = _numbers(trial.user_attrs)
            trials.append(EarlierTrial(config, metrics, step or 0, is_pruned, values, violation))
    modes: list[Mode] = ["min" if it.name == "MINIMIZE" else "max" for it in study.directions]
    return EarlierTrials(f"the study {study.study_name!r}", trials, modes)


def _numbers(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if isinstance(value, int | float)}


def _nested(params: dict[str, Any]) -> dict[str, Any]:
    """A name like `optimizer/lr` or `optimizer.lr` may be one key or a path, so the config has both."""
    config = dict(params)
    for name, value in params.items():
        *parents, last = re.split(r"[/.]", name)
        node: Any = config
        for key in parents:
            node = node.setdefault(key, {}) if isinstance(node, dict) else None
        if isinstance(node, dict):
            node.setdefault(last, value)
    return config
