"""Adapts an in-memory Optuna study to a sweep. A resume rebuilds the study from the sweep's journal."""

import math
from collections.abc import Callable, Sequence
from random import Random
from statistics import NormalDist
from typing import Any, NamedTuple

import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from actorrt.tune.errors import TuneError
from actorrt.tune.goal import Goal
from actorrt.tune.search.domains import Choice, Domain, Normal, Quantized, RandInt, Uniform
from actorrt.tune.search.optuna_generators import SamplerGenerators
from actorrt.tune.search.space import Draws, GivenDraws, Pick

_TAIL = 1e-6  # A normal distribution is searched by its quantiles, short of the infinite ends.


def _same(value: Any) -> Any:
    return value


class _Parameter(NamedTuple):
    """A domain as Optuna sees it."""

    kind: str
    suggest: Callable[[optuna.Trial, str], Any]
    to_draw: Callable[[Any], Any] = _same
    from_draw: Callable[[Any], Any] = _same


def _parameter(domain: Domain) -> _Parameter:
    match domain:
        case Uniform(lower, upper, log):
            return _Parameter(
                f"{'log' * log}float", lambda t, name: t.suggest_float(name, lower, upper, log=log)
            )
        case RandInt(low, end, log):
            return _Parameter(f"{'log' * log}int", lambda t, name: t.suggest_int(name, low, end - 1, log=log))
        case Quantized(first, last, step, log):
            return _Parameter(
                f"{'log' * log}multiple of {step}",
                lambda t, name: t.suggest_int(name, first, last, log=log),
                domain.value_of,
                domain.multiple_of,
            )
        case Normal(mean, sd):
            bell = NormalDist(mean, sd)
            return _Parameter(
                "quantile",
                lambda t, name: t.suggest_float(name, _TAIL, 1 - _TAIL),
                lambda quantile: domain.value_at(bell.inv_cdf(quantile)),
                lambda draw: min(max(bell.cdf(domain.point_of(draw)), _TAIL), 1 - _TAIL),
            )
    assert isinstance(domain, Choice)
    indices = range(len(domain.options))
    return _Parameter(f"one of {len(indices)}", lambda t, name: t.suggest_categorical(name, indices))


class _OverridingSampler(BaseSampler):
    """Asks the real sampler for every parameter, so that its state advances, but may override the value."""

    def __init__(self, sampler: BaseSampler) -> None:
        self.override: Callable[[Any], Any] = _same
        self.is_skipped = False  # If so, `override` is given None, and the sampler does no work.
        self._sampler = sampler
        self._joint: dict[tuple[str, BaseDistribution], Any] = {}

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return {} if self.is_skipped else self._sampler.infer_relative_search_space(study, trial)

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        values = {} if self.is_skipped else self._sampler.sample_relative(study, trial, search_space)
        self._joint = {(name, search_space[name]): value for name, value in values.items()}
        return {}  # So that each comes through `sample_independent`.

    def sample_independent(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        value = self._joint.get((param_name, param_distribution))
        if value is None and not self.is_skipped:
            value = self._sampler.sample_independent(study, trial, param_name, param_distribution)
        return self.override(value)

    def before_trial(self, study: optuna.Study, trial: FrozenTrial) -> None:
        self._sampler.before_trial(study, trial)

    def after_trial(
        self, study: optuna.Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        self._sampler.after_trial(study, trial, state, values)


def new_study(goal: Goal, sampler: BaseSampler | None = None, name: str | None = None) -> optuna.Study:
    """An empty study in memory, with the goal's directions."""
    if goal.constraints and not hasattr(optuna.Trial, "set_constraint"):
        raise TuneError("This version of Optuna is too old for constraints. Upgrade to Optuna 5.")
    directions: list[Any] = ["minimize" if mode == "min" else "maximize" for mode in goal.objectives.values()]
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # It announces each study.
    study = optuna.create_study(sampler=sampler, directions=directions, study_name=name)
    optuna.logging.set_verbosity(verbosity)
    return study


class OptunaStudy:
    def __init__(self, sampler: BaseSampler | None, seed: int, goal: Goal) -> None:
        if sampler is None:
            sampler = optuna.samplers.TPESampler(seed=Random(f"{seed}/optuna").getrandbits(32))
        self._sampler = _OverridingSampler(sampler)
        self.generators = SamplerGenerators(sampler)
        self._goal = goal
        self.study = new_study(goal, self._sampler)
        # A sampler that runs out of points calls this, which raises outside `optimize`.
        self.study.stop = lambda: None  # type: ignore[method-assign]
        self._newest: optuna.Trial | None = None
        self._running: dict[str, optuna.Trial] = {}
        self._failed: dict[str, FrozenTrial] = {}

    def ask(self, settled: Draws, *, skips_sampler: bool = False) -> Pick:
        """Begin a trial. Its draws are those in `settled`, and otherwise the sampler's."""
        self._sampler.is_skipped = skips_sampler
        if not skips_sampler:
            self.generators.catch_up()
        trial = self._newest = self.study.ask()
        draws = dict(settled)

        def pick(path: str, domain: Domain) -> Any:
            parameter = _parameter(domain)

            def override(value: Any) -> Any:
                """The study keeps a value that follows from the draw, as that is all that a resume has."""
                if path not in draws:
                    draws[path] = parameter.to_draw(value)
                return parameter.from_draw(draws[path])

            self._sampler.override = override
            # What a `sample_from` returns may differ in kind between trials, which one name may not.
            name = f"{path}: {parameter.kind}" if "()" in path else path
            value = parameter.suggest(trial, name)
            return draws[path] if path in draws else parameter.to_draw(value)

        return GivenDraws({path: draw for path, draw in settled.items() if type(draw) is bytes}, pick)

    def assign(self, trial_id: str) -> None:
        """Name the trial that was last asked for."""
        assert self._newest is not None
        self._running[trial_id] = self._newest

    def tell_failed(self, trial_id: str) -> None:
        if trial := self._running.pop(trial_id, None):
            self._failed[trial_id] = self.study.tell(trial, state=TrialState.FAIL)

    def tell(
        self,
        trial_id: str,
        metrics: dict[str, Any],
        iteration: int,
        *,
        cut_short: bool,
        if_missing: float = math.inf,
    ) -> None:
        """`if_missing` is the excess of a constrained metric that a trial which ran to its end lacks."""
        # Samplers ignore a failed trial, and would go on trying where it diverges. TPE ranks a pruned one
        # by how far it came and then by its value, and last if it has none.
        values = [float(metrics[metric]) for metric in self._goal.objectives]
        has_nan = any(map(math.isnan, values))
        state = TrialState.PRUNED if cut_short or has_nan else TrialState.COMPLETE
        final = values if state is TrialState.COMPLETE else None
        # Optuna takes no intermediate values with several objectives.
        reached = {} if has_nan or self._goal.has_several else {iteration: values[0]}
        excesses = self._goal.excesses(metrics.get, if_missing=0 if cut_short else if_missing)
        if trial := self._running.pop(trial_id, None):
            if reached:
                trial.report(values[0], iteration)
            for metric, excess in excesses.items():
                trial.set_constraint(metric, excess)
            self.study.tell(trial, final, state)
        elif failed := self._failed.pop(trial_id, None):  # Retried: Optuna cannot reopen a trial.
            again = optuna.trial.create_trial(
                state=state,
                values=final,
                params=failed.params,
                distributions=failed.distributions,
                intermediate_values=reached,
            )
            for metric, excess in excesses.items():
                again.set_constraint(metric, excess)
            self.study.add_trial(again)
