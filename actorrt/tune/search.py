"""Searchers: they choose each trial's parameters."""

import math
from abc import ABC, abstractmethod
from random import Random
from typing import Any

from actorrt.storage.metrics import Mode
from actorrt.tune.domains import Domain
from actorrt.tune.space import Draws, Pick, Space
from actorrt.tune.trial import Trial


def trial_seed(seed: int, number: int) -> str:
    """The source of all randomness in a trial's parameters. It depends on no other trial."""
    return f"{seed}/{number}"


class Searcher(ABC):
    """The hooks named `_on_*` are called again when a sweep resumes; state must follow from them alone."""

    _max_pending: int | None = None  # A model should choose as late as it can.
    _compares_trials = False  # Whether it needs the sweep's metric and mode.

    @abstractmethod
    def _count_trials(self, space: Space, num_samples: int) -> int:
        """How many trials the sweep has. Raises if the searcher cannot search this space."""

    @abstractmethod
    def _suggest(self, space: Space, seed: int, number: int) -> Pick:
        """Choose the parameters of trial `number`."""

    def _start(self, space: Space, seed: int, metric: str | None, mode: Mode | None) -> None:
        """Called once, in the controller, before any hook."""
        return None

    def _on_trial_added(self, trial: Trial, draws: Draws) -> None:
        return None

    def _on_trial_result(self, trial: Trial, result: dict[str, Any]) -> None:
        return None

    def _on_trial_end(self, trial: Trial) -> None:
        return None


class BasicVariantGenerator(Searcher):
    """Random and grid search: every combination of the grids, `num_samples` times, with fresh draws."""

    def __repr__(self) -> str:
        return "BasicVariantGenerator()"

    def _count_trials(self, space: Space, num_samples: int) -> int:
        return num_samples * math.prod(space.grids.values())

    def _suggest(self, space: Space, seed: int, number: int) -> Pick:
        """Choose the parameters of trial `number`, without listing the grid."""
        rng = Random(trial_seed(seed, number))
        grid_point = {}
        for path, size in reversed(space.grids.items()):  # The last grid varies fastest.
            number, grid_point[path] = divmod(number, size)

        def pick(path: str, domain: Domain) -> float:
            return grid_point[path] if path in grid_point else domain.sample(rng)

        return pick
