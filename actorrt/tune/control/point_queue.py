"""Which points and grid points have yet to run, also when a resumed sweep has other points or grids."""

import math
from collections import Counter, defaultdict

from actorrt.runs.configs import is_plain
from actorrt.tune.search.searchers import grid_point_at, open_grids
from actorrt.tune.search.space import Draws, Space

POINT_KEY = ""  # In a trial's recorded draws: those of its point, or None. No parameter has this path.

_GridKey = tuple[int | None, ...]


class _GridWalk:
    """Goes through a grid in order, round after round, and skips the points that trials have taken."""

    def __init__(self, space: Space, point: Draws) -> None:
        self.position = 0  # Of the first grid point that no trial has taken.
        self._grids = open_grids(space, point)
        self.size = math.prod(self._grids.values())
        self._constants = space.description.keys() - space.parameters
        self._ahead: Counter[_GridKey] = Counter()  # The trials that have taken a later position.
        self._first_index: dict[str, dict[int, int]] = {}  # A grid may list one value twice.
        for path, leaf in space.leaves():
            if path in self._grids:
                seen: dict[object, int] = {}
                self._first_index[path] = {
                    index: seen.setdefault(repr(it) if is_plain(it) else id(it), index)
                    for index, it in enumerate(leaf.options)
                }

    def take(self, draws: Draws) -> None:
        if not self._grids:
            self.position += 1
        elif None not in (key := self._key(draws)) and not self._breaks_a_pin(draws):
            self._ahead[key] += 1
            while self._ahead and self._ahead[key := self._key(grid_point_at(self._grids, self.position))]:
                self._ahead[key] -= 1
                if not self._ahead[key]:
                    del self._ahead[key]
                self.position += 1

    def count_open(self, end: int) -> int:
        """How many positions before `end`, which ends a round, no trial has taken."""
        if self.position >= end:
            return 0
        rounds_left, offset = end // self.size - self.position // self.size, self.position % self.size
        alike: defaultdict[tuple[str, int | None], list[int]] = defaultdict(list)
        for path, firsts in self._first_index.items() if self._ahead else ():
            for index, first_index in firsts.items():
                alike[path, first_index].append(index)
        taken = 0
        for key, count in self._ahead.items():
            places = [0]  # Where it is within a round.
            for (path, size), first in zip(self._grids.items(), key, strict=True):
                places = [place * size + index for place in places for index in alike[path, first]]
            taken += min(count, sum(rounds_left - (place < offset) for place in places))
        return end - self.position - taken

    def _breaks_a_pin(self, draws: Draws) -> bool:
        """Whether the trial had another value for a parameter that is now a constant."""
        return not self._constants.isdisjoint(draws)

    def _key(self, draws: Draws) -> _GridKey:
        return tuple(firsts.get(draws.get(path, -1)) for path, firsts in self._first_index.items())


class PointQueue:
    """A searcher orders its trials: those of each point, then its samples. This picks the next of them."""

    def __init__(self, space: Space, points: list[Draws]) -> None:
        """Each point is crossed with the grids that it leaves open."""
        self._points = [(point, _GridWalk(space, point)) for point in points]
        self._open_points = list(self._points)
        self._point_trial_count = sum(walk.size for _, walk in self._points)
        self._samples = _GridWalk(space, {})

    def has_more(self, trial_count: int) -> bool:
        return bool(self._open_points) or self._point_trial_count + self._samples.position < trial_count

    def count_left(self, trial_count: int) -> int:
        of_points = sum(walk.count_open(walk.size) for _, walk in self._open_points)
        return of_points + self._samples.count_open(trial_count - self._point_trial_count)

    def upcoming(self) -> tuple[int, Draws | None]:
        """The next trial's position in the searcher's order, and its point if it has one."""
        start = 0
        for point, walk in self._points if self._open_points else ():
            if walk.position < walk.size:
                return start + walk.position, point
            start += walk.size
        return self._point_trial_count + self._samples.position, None

    def on_trial_added(self, draws: Draws, matched: Draws | None = None) -> None:
        """A trial of an earlier space also has `matched` draws, which stand for its config in this one."""
        present = draws if matched is None else matched
        for index, (point, walk) in enumerate(self._open_points):
            if self._came_from(point, draws, matched):
                walk.take(present)
                if walk.position >= walk.size:
                    del self._open_points[index]
                return
        self._samples.take(present)

    def _came_from(self, point: Draws, draws: Draws, matched: Draws | None) -> bool:
        if matched is not None:
            return draws.get(POINT_KEY) is not None and point.items() <= matched.items()
        if POINT_KEY in draws:
            return bool(draws[POINT_KEY] == point)
        # Release 0.1.0 did not record points, and ran them before any sample.
        return not self._samples.position and point.items() <= draws.items()
