"""Model-based search with Optuna's samplers. Optuna is imported only where the sweep runs."""

import _thread
import importlib.util
import io
import pickle
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import cloudpickle

from actorrt.storage.metrics import find_metric
from actorrt.tune.goal import Goal
from actorrt.tune.search.domains import Numeric
from actorrt.tune.search.earlier_trials import read_earlier
from actorrt.tune.search.matching import searched_domains
from actorrt.tune.search.points import Points
from actorrt.tune.search.searchers import Searcher, trial_seed
from actorrt.tune.search.space import Draws, Pick, Space
from actorrt.tune.trial_state import TrialState, TrialStatus

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

    from actorrt.tune.search.optuna_study import OptunaStudy

# The sampler draws for so many earlier trials. With their sweep's seed it would else repeat its first ones.
_EARLIER_TRIALS_DRAWN = 20


class _SamplerPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles a sampler with new locks in place of its own, which pickle would refuse."""

    def reducer_override(self, part: object) -> Any:
        return (
            (_thread.allocate_lock, ()) if type(part) is _thread.LockType else super().reducer_override(part)
        )


def _pack(sampler: object) -> bytes:
    packed = io.BytesIO()
    try:
        _SamplerPickler(packed).dump(sampler)
    except (TypeError, pickle.PicklingError) as error:
        raise TypeError(f"The sampler runs in the sweep's controller, so it must pickle: {error}.") from None
    return packed.getvalue()


class OptunaSearch(Searcher):
    """A searcher that asks an Optuna sampler for each trial's parameters.

    It needs Optuna, and the sweep's `metric` and `mode`. It takes every distribution but `grid_search`.
    The sampler sees each parameter by its path, such as `optimizer[0]/momentum`. It sees a `choice` as an
    index, a quantised value as a count of steps, and a `normal` as a quantile.

    A trial that ends normally is `COMPLETE` for the sampler, with its last value of the metric. A trial is
    `PRUNED` if the scheduler stopped it early or its last value is NaN. It is `FAIL` if it failed or never
    reported the metric.

    A seeded sampler continues after a resume exactly as it would have without one. To get there, a resume
    repeats every earlier draw, unless the sampler is `RandomSampler` or `TPESampler` without `group=True`.

    Args:
        sampler: An Optuna sampler, which you seed yourself. The default is TPE with the sweep's seed.
        points_to_evaluate: Configs to run first, as in `BasicVariantGenerator`.
        learn_from: Finished trials for the sampler to start from: a sweep's results, a sweep's folder, an
            Optuna study, or a list of these. They do not run again or count towards `num_samples`.
            Parameters are matched by name, with `/` or `.` between nested names. Trials outside the space
            are ignored. A study's directions must match `mode`, and its constrained metrics are read from
            user attributes. A trial without a constrained metric counts as meeting that bound, unless it
            broke its own study's constraints.

    Example:
        ```python
        searcher = tune.OptunaSearch(points_to_evaluate=[{"lr": 0.01}])
        ```
    """

    _max_pending = 1
    _compares_trials = True
    _study: "OptunaStudy"

    def __init__(
        self,
        sampler: "BaseSampler | None" = None,
        *,
        points_to_evaluate: Sequence[Mapping[str, Any]] | None = None,
        learn_from: object = None,
    ) -> None:
        if importlib.util.find_spec("optuna") is None:
            raise ImportError("OptunaSearch needs Optuna: pip install optuna.")
        if sampler is not None and (isinstance(sampler, type) or not hasattr(sampler, "sample_independent")):
            raise TypeError(
                f"sampler must be an object such as optuna.samplers.TPESampler(), not {sampler!r}."
            )
        self._packed_sampler = _pack(sampler)
        self._sampler_name = "" if sampler is None else f"{type(sampler).__name__}()"
        self._points = Points(points_to_evaluate)
        self._earlier = read_earlier(learn_from)

    def __repr__(self) -> str:
        return f"OptunaSearch({', '.join(filter(None, [self._sampler_name, self._points.as_argument()]))})"

    def _count_trials(self, space: Space, num_samples: int) -> int:
        if space.grids:
            raise ValueError(
                f"OptunaSearch cannot run the grid_search at {next(iter(space.grids))!r}. Use choice() there."
            )
        return max(num_samples, len(self._points.draws_in(space)))

    def _check(self, space: Space, goal: Goal) -> None:
        for source in self._earlier:
            source.check(space, goal)

    def _start(self, space: Space, seed: int, goal: Goal) -> None:
        from actorrt.tune.search.optuna_study import OptunaStudy

        self._study = OptunaStudy(pickle.loads(self._packed_sampler), seed, goal)
        self._space, self._seed, self._goal = space, seed, goal
        self._has_asked = False
        # For each live trial: its last iteration with an objective, and the last values that the goal reads.
        self._measured: dict[str, tuple[int, dict[str, Any]]] = {}
        self._learn()

    def _learn(self) -> None:
        matched = (pair for source in self._earlier for pair in source.matched(self._space, self._goal))
        for index, (draws, trial) in enumerate(matched):
            skips_sampler = self._study.generators.are_known and index >= _EARLIER_TRIALS_DRAWN
            self._recall(name := f"earlier {index}", 0, draws, skips_sampler=skips_sampler)
            # If lacking a new constraint's metric made them infeasible, the sampler would shun the best.
            self._study.tell(
                name, trial.metrics, trial.iteration, cut_short=trial.is_pruned, if_missing=trial.violation
            )

    def _suggest(self, space: Space, seed: int, number: int, position: int | None = None) -> Pick:
        points = self._points.draws_in(space)
        self._has_asked = True
        position = number if position is None else position
        return self._study.ask(points[position] if position < len(points) else {})

    def _generators(self) -> list[Any] | None:
        return self._study.generators.positions()

    def _on_trial_added(self, trial: TrialState, draws: Draws, generators: list[Any] | None = None) -> None:
        if self._has_asked:
            self._has_asked = False
            self._study.assign(trial.id)
            return
        # In a replay, asking again brings the sampler to the state that it had, unless that can be set.
        is_set = self._study.generators.move_to(generators)
        if trial.matched_draws is not None:
            self._recall(trial.id, trial.number, trial.matched_draws, skips_sampler=is_set)
        else:
            self._space.draw(
                self._study.ask(draws, skips_sampler=is_set), trial_seed(self._seed, trial.number)
            )
            self._study.assign(trial.id)

    def _recall(self, trial_id: str, number: int, draws: Draws, *, skips_sampler: bool) -> None:
        """Give the study a trial of another space, if it lies within this one."""
        if domains := searched_domains(self._space, draws, trial_seed(self._seed, number)):
            settled = {
                p: it.nearest(draws[p]) if isinstance(it, Numeric) else draws[p] for p, it in domains.items()
            }
            pick = self._study.ask(settled, skips_sampler=skips_sampler)
            for path, domain in domains.items():
                pick(path, domain)
            self._study.assign(trial_id)

    def _on_trial_result(self, trial: TrialState, result: dict[str, Any]) -> None:
        iteration, values = self._measured.get(trial.id, (0, {}))
        for metric in (*self._goal.objectives, *self._goal.constraints):
            if (value := find_metric(result, metric)) is not None:
                values[metric] = value
                if metric in self._goal.objectives:
                    iteration = result["training_iteration"]
        self._measured[trial.id] = (iteration, values)

    def _on_trial_end(self, trial: TrialState) -> None:
        if trial.status is TrialStatus.ERROR:  # A retry may end with no further result, so the last is kept.
            self._study.tell_failed(trial.id)
            return
        iteration, values = self._measured.pop(trial.id, (0, {}))
        if all(isinstance(values.get(metric), int | float) for metric in self._goal.objectives):
            self._study.tell(trial.id, values, iteration, cut_short=trial.is_cut_short)
        else:
            self._study.tell_failed(trial.id)
