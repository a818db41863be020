"""Searchers: they choose each trial's parameters."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

from actorrt.tune.goal import Goal
from actorrt.tune.search.domains import Domain
from actorrt.tune.search.points import Points
from actorrt.tune.search.space import Draws, GivenDraws, Pick, Space
from actorrt.tune.trial_state import TrialState


def trial_seed(seed: int, number: int) -> str:
    """The seed of all random draws in a trial's parameters. It depends on no other trial."""
    return f"{seed}/{number}"


class Searcher(ABC):
    """The base of all searchers. A resume replays the `_on_*` hooks, so state must follow from them alone."""

    _max_pending: int | None = None  # A model-based searcher sets this, to choose as late as it can.
    _compares_trials = False  # Whether it needs the sweep's metric and mode.
    _is_done = False  # Set to make no more trials, whatever their count.

    _points: Points

    def _point_trials(self, space: Space) -> list[tuple[Draws, int]]:
        """Each of `points_to_evaluate`, with its number of trials."""
        points = self._points.draws_in(space)
        return [(point, math.prod(open_grids(space, point).values())) for point in points]

    @abstractmethod
    def _count_trials(self, space: Space, num_samples: int) -> int:
        """How many trials the sweep has. Raises if the searcher cannot search this space."""

    @abstractmethod
    def _suggest(self, space: Space, seed: int, number: int, position: int | None = None) -> Pick:
        """Choose the parameters of trial `number`.

        `position` counts through the trials of the points, and then the samples. It is `number` unless
        points were added on a resume.
        """

    def _check(self, space: Space, goal: Goal) -> None:
        """Called in the caller. Raises if it was set up for another space or goal."""
        return

    def _start(self, space: Space, seed: int, goal: Goal) -> None:
        """Called once, in the controller, before any hook."""
        return

    def _generators(self) -> list[Any] | None:
        """Where its random generators stand after a suggestion, if that spares a resume from repeating it."""
        return None

    def _on_trial_added(self, trial: TrialState, draws: Draws, generators: list[Any] | None = None) -> None:
        return None

    def _on_trial_result(self, trial: TrialState, result: dict[str, Any]) -> None:
        return None

    def _on_trial_end(self, trial: TrialState) -> None:
        return None


class BasicVariantGenerator(Searcher):
    """Random and grid search, which is the default searcher.

    It runs each combination of the grids `num_samples` times, and samples the other parameters for every
    trial. A trial's config depends only on the seed and the trial's number.

    Args:
        points_to_evaluate: Configs to run first. Each counts as one of `num_samples`, but all of them run
            even if there are more. Parameters that a config leaves out are searched as usual, grids
            included. A resumed sweep runs the configs that it has not run before.

    Example:
        ```python
        searcher = tune.BasicVariantGenerator(points_to_evaluate=[{"lr": 0.01}])
        ```
    """

    def __init__(self, *, points_to_evaluate: Sequence[Mapping[str, Any]] | None = None) -> None:
        self._points = Points(points_to_evaluate)

    def __repr__(self) -> str:
        return f"BasicVariantGenerator({self._points.as_argument()})"

    def _count_trials(self, space: Space, num_samples: int) -> int:
        points = self._point_trials(space)
        from_points = sum(count for _, count in points)
        return from_points + max(0, num_samples - len(points)) * math.prod(space.grids.values())

    def _suggest(self, space: Space, seed: int, number: int, position: int | None = None) -> Pick:
        """Choose the parameters of trial `number`, without listing the grid."""
        rng = Random(trial_seed(seed, number))
        given: Draws = {}
        position = number if position is None else position
        for point, count in self._point_trials(space):
            if position < count:
                given = dict(point)
                break
            position -= count
        grid_point = grid_point_at(open_grids(space, given), position)

        def pick(path: str, domain: Domain) -> float:
            return grid_point[path] if path in grid_point else domain.sample(rng)

        return GivenDraws(given, pick)


def grid_point_at(grids: dict[str, int], position: int) -> dict[str, int]:
    """The index in each grid. The last grid varies fastest, and after the last point comes the first."""
    indices = {}
    for path, size in reversed(grids.items()):
        position, indices[path] = divmod(position, size)
    return indices


def open_grids(space: Space, point: Draws) -> dict[str, int]:
    return {path: size for path, size in space.grids.items() if path not in point}
