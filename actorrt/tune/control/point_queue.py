"""Which of `points_to_evaluate` have yet to run, also when a resumed sweep is given other points."""

from actorrt.tune.search.space import Draws

POINT_KEY = ""  # In a trial's recorded draws: those of its point, or None. No parameter has this path.


class PointQueue:
    """A searcher orders its trials: those of each point, then its samples. This picks the next of them."""

    def __init__(self, points: list[tuple[Draws, int]]) -> None:
        """Each point comes with its number of trials, as it is crossed with the grids that it leaves open."""
        self._points = points
        self._left = [count for _, count in points]
        self._point_trial_count = self.points_left = sum(self._left)
        self._sample_count = 0

    def upcoming(self) -> tuple[int, Draws | None]:
        """The next trial's position in the searcher's order, and its point if it has one."""
        end = 0
        for (point, count), left in zip(self._points, self._left, strict=True):
            end += count
            if left:
                return end - left, point
        return self._point_trial_count + self._sample_count, None

    def on_trial_added(self, draws: Draws) -> None:
        for index, (point, _) in enumerate(self._points if self.points_left else ()):
            if self._left[index] and self._came_from(point, draws):
                self._left[index] -= 1
                self.points_left -= 1
                return
        self._sample_count += draws.get(POINT_KEY) is None

    def _came_from(self, point: Draws, draws: Draws) -> bool:
        if POINT_KEY in draws:
            return bool(draws[POINT_KEY] == point)
        # Release 0.1.0 did not record points, and ran them before any sample.
        return not self._sample_count and point.items() <= draws.items()
