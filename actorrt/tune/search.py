"""Searchers: they choose each trial's parameters."""

import math
from random import Random

from actorrt.tune.domains import Domain
from actorrt.tune.space import Pick, Space


def trial_seed(seed: int, number: int) -> str:
    """The source of all randomness in a trial's parameters. It depends on no other trial."""
    return f"{seed}/{number}"


class BasicVariantGenerator:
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
