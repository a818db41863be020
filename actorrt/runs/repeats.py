"""What a run concludes from failures that repeat: that a node is bad, or that it gets nowhere."""

from collections import deque
from collections.abc import Hashable, Mapping
from typing import Any

from actorrt.gang.control.core import Gang
from actorrt.gang.control.distributed_gang import DistributedGang
from actorrt.gang.messages import Failure, is_echo

FIRST_CAUSES_MAX, RECENT_FAILURES = 3, 5
FRUITLESS_MAX = 10
BAD_NODE = f"was the first cause of {FIRST_CAUSES_MAX} of the last {RECENT_FAILURES} failures"
NO_PROGRESS = f"It failed {FRUITLESS_MAX} times in a row with no progress, so more restarts would not help."
_UNREPORTED_S = 10.0


class FirstCauses:
    """The nodes on which the last failures began."""

    def __init__(self) -> None:
        self._node_ids: deque[str | None] = deque(maxlen=RECENT_FAILURES)

    def blame(self, failure: Failure) -> str | None:
        """Returns the failure's node, if that has now been the first cause too often."""
        self._node_ids.append(node_id := None if is_echo(failure) else failure.node_id)
        return node_id if self._node_ids.count(node_id) >= FIRST_CAUSES_MAX else None


class FailureStreak:
    """Counts the failures of one gang since the last that came at a new point of the run."""

    def __init__(self) -> None:
        self._points: deque[Hashable] = deque(maxlen=FRUITLESS_MAX)
        self._count = self._steps = 0

    def add(self, point: Hashable, steps: int = 0) -> None:
        """`steps` is only heard now and then, so it differs at the same point. Only a new record counts."""
        self._steps = max(self._steps, steps)
        point = point, self._steps
        self._count = self._count + 1 if point in self._points else 1
        self._points.append(point)

    @property
    def is_fruitless(self) -> bool:
        return self._count >= FRUITLESS_MAX


def point_of(gang: Gang, last_result: Mapping[str, Any]) -> tuple[Hashable, ...]:
    """How far an attempt has got.

    Code that keeps its own checkpoints counts iterations from 0 each time, so its own counters are part of
    this. Of ranks that show no progress at all, only the time that they ran is known.
    """
    counters = [repr(last_result.get(name)) for name in ("step", "epoch")]
    if isinstance(gang, DistributedGang):
        return gang.iteration, *counters, 0 if gang.has_advanced else gang.age_s // _UNREPORTED_S
    return gang.iteration, *counters
