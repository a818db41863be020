"""A sweep's trials as an Optuna study, under the user's names and values, and Optuna's importances.

A loaded sweep has no space, so the distributions come from its description in `run.json` and the configs.
"""

import ast
import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial
from optuna.trial import TrialState as OptunaState

from actorrt.runs.configs import to_plain
from actorrt.runs.formatting.plain_json import cells
from actorrt.storage.metrics import added_time, find_metric
from actorrt.tune.errors import TuneError
from actorrt.tune.goal import Goal
from actorrt.tune.ledger import SweepLedger
from actorrt.tune.search.optuna_study import new_study
from actorrt.tune.search.space import join_path
from actorrt.tune.trial_state import ENDED, TrialState, TrialStatus


def study_of(ledger: SweepLedger, goal: Goal, *, marks_pruned: bool = True) -> optuna.Study:
    declared = _Declared(ledger.settings.get("space", {}), ledger.settings["parameters"])
    trials = ledger.states[: ledger.count_tried]  # Optuna would take a queued trial for a running one.
    configs = [dict(declared.leaves(to_plain(trial.config), "")) for trial in trials]
    seen: defaultdict[str, list[Any]] = defaultdict(list)
    for config in configs:
        for path, value in config.items():
            seen[path].append(value)
    distributions = {
        path: declared.distribution(path, values)
        for path, values in seen.items()
        if path in declared.paths or len(set(map(repr, values))) > 1
    }
    study = new_study(goal, name=ledger.run.rpartition("/")[2] or None)
    for trial, config in zip(trials, configs, strict=True):
        params = {path: value for path, value in config.items() if path in distributions}
        frozen = _frozen(trial, goal, params, {path: distributions[path] for path in params})
        if marks_pruned and trial.is_cut_short and trial.status is TrialStatus.TERMINATED:
            frozen.state = OptunaState.PRUNED
        study.add_trial(frozen)
    return study


def importances(ledger: SweepLedger, goals: list[Goal]) -> dict[str, float]:
    """Each parameter's share, as the mean over the goals, largest first."""
    studies, finished = [], 0
    for goal in goals:
        study = study_of(ledger, goal, marks_pruned=False)  # Most trials of an ASHA sweep are pruned.
        outcomes = [it.value for it in study.get_trials(False, [OptunaState.COMPLETE])]
        finished = max(finished, len(outcomes))
        if len({value for value in outcomes if value is not None and math.isfinite(value)}) > 1:
            studies.append(study)
    if not studies:
        names = dict.fromkeys(repr(name) for goal in goals for name in goal.objectives)
        raise TuneError(
            f"Importances need finished trials that differ in {' or '.join(names)}. "
            f"{finished} of the {len(ledger.states)} trials have finished with a number for it."
        )
    shares: defaultdict[str, float] = defaultdict(float)
    for study in studies:
        for path, share in optuna.importance.get_param_importances(study).items():
            shares[path] += float(share) / len(studies)
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def _frozen(
    trial: TrialState, goal: Goal, params: dict[str, Any], distributions: dict[str, BaseDistribution]
) -> FrozenTrial:
    is_complete = trial.status is TrialStatus.TERMINATED and goal.costs(trial.last_value) is not None
    otherwise = OptunaState.FAIL if trial.status in ENDED else OptunaState.RUNNING
    metric, _ = goal.only_objective
    curve = [find_metric(result, metric) for result in trial.history] if metric else []
    frozen = optuna.trial.create_trial(
        state=OptunaState.COMPLETE if is_complete else otherwise,
        values=[trial.last_value(name) for name in goal.objectives] if is_complete else None,
        params=params,
        distributions=distributions,
        user_attrs=cells(trial.last_values),
        intermediate_values={at: float(it) for at, it in enumerate(curve, 1) if isinstance(it, int | float)},
    )
    for name, excess in goal.excesses(trial.last_value).items():
        frozen.set_constraint(name, excess)
    if last := trial.last_result:
        end_s = added_time(last, "timestamp")
        frozen.datetime_start = datetime.fromtimestamp(end_s - added_time(last, "time_total_s"))
        frozen.datetime_complete = datetime.fromtimestamp(end_s) if trial.status in ENDED else None
    return frozen


class _Declared:
    """The ranges and options that a space's description gives, by the path of the value in a config."""

    def __init__(self, description: dict[str, str], parameters: list[str]) -> None:
        self.paths = set(parameters)
        self._ranges: defaultdict[str, list[tuple[str, list[Any]]]] = defaultdict(list)  # Name and arguments.
        self._options: defaultdict[str, list[Any]] = defaultdict(list)
        for path in parameters:
            with contextlib.suppress(SyntaxError, ValueError):  # Then the configs alone tell.
                self._read(ast.parse(description.get(path, ""), mode="eval").body, path)

    def _read(self, node: ast.expr, path: str) -> None:
        self.paths.add(path)
        match node:
            case ast.Call(ast.Name("choice" | "grid_search"), [ast.List(options)]):
                for option in options:
                    self._read(option, path)
            case ast.Call(ast.Name(name), arguments):
                if name.endswith(("uniform", "randint")):
                    self._ranges[path].append((name, [ast.literal_eval(it) for it in arguments]))
            case ast.Dict(keys, children) if keys:
                for key, child in zip(keys, children, strict=True):
                    self._read(child, join_path(path, key and ast.literal_eval(key)))
            case ast.List(items) | ast.Tuple(items) if any(type(it) is ast.Call for it in ast.walk(node)):
                for index, item in enumerate(items):
                    self._read(item, join_path(path, index))
            case _:
                self._options[path].append(_as_option(ast.literal_eval(node)))

    def leaves(self, node: Any, path: str) -> Iterator[tuple[str, Any]]:
        """A config's values by path. A list is one value, unless the space has a parameter inside it."""
        if isinstance(node, dict) and (node or not path):
            for key, child in node.items():
                yield from self.leaves(child, join_path(path, key))
        elif isinstance(node, list | tuple) and any(it.startswith(f"{path}/") for it in self.paths):
            yield from self.leaves(dict(enumerate(node)), path)
        else:
            yield path, _as_option(node)

    def distribution(self, path: str, values: list[Any]) -> BaseDistribution:
        """What was declared, widened to hold all the values: a resume or a mutation may have left it."""
        ranges, options = self._ranges[path], self._options[path]
        are_numbers = all(type(it) in (int, float) and math.isfinite(it) for it in values)
        if not are_numbers or (options and not ranges):
            return CategoricalDistribution(list(dict.fromkeys([*options, *values])))
        ends = list(values)
        for name, (lower, upper, *_) in ranges:
            ends += [lower, upper - (name in ("randint", "lograndint"))]
        log = bool(ranges) and all("log" in name for name, _ in ranges) and min(ends) > 0
        kind = IntDistribution if all(type(it) is int for it in ends) else FloatDistribution
        return kind(min(ends), max(ends), log=log)


def _as_option(value: Any) -> Any:
    """Optuna stores only scalars, so a container is given as its text."""
    return repr(value) if isinstance(value, list | tuple | dict) else value
