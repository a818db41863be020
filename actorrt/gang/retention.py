"""Which committed checkpoints a gang has, which is best, and which may go."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

from actorrt.storage.checkpoint import CheckpointConfig
from actorrt.storage.metrics import cost_of, explain_missing, flatten

_NEAR_MISS = 0.85


class Committed(NamedTuple):
    name: str
    iteration: int
    result: dict[str, Any]
    lender: int | None = None  # The key of the gang in whose folder it is, if that is another.


class CheckpointManager:
    """The committed checkpoints of one gang, oldest first. It only advises: it touches no file."""

    def __init__(self, config: CheckpointConfig) -> None:
        if config.metric is not None and config.mode is None:
            raise ValueError(f"Keeping checkpoints by {config.metric!r} needs mode='min' or mode='max'.")
        self.config = config
        self.kept: dict[str, Committed] = {}
        self.has_had_any = self._has_seen_metric = False

    def register(self, checkpoint: Committed) -> None:
        self.kept[checkpoint.name] = checkpoint
        self.has_had_any = True

    def forget(self, name: str) -> None:
        del self.kept[name]

    @property
    def latest(self) -> Committed | None:
        return next(reversed(self.kept.values()), None)

    @property
    def best(self) -> Committed | None:
        """The best by the metric, never a NaN; with no metric, the latest."""
        best = min(self.kept.values(), key=self.rank, default=None)
        return None if best is None or self._cost(best) is None else best

    def surplus(self, in_use: Collection[str | None] = ()) -> list[str]:
        """Those that are neither among the best, nor the latest, nor `in_use` by a restore."""
        keep, latest = self.config.num_to_keep, self.latest
        if keep is None or len(self.kept) <= keep:
            return []
        losers = sorted(self.kept.values(), key=self.rank)[keep:]
        return [loser.name for loser in losers if loser is not latest and loser.name not in in_use]

    def is_among_best(self, checkpoint: Committed, rivals: Sequence[Committed]) -> bool:
        """Whether a metric would keep it, or make it the best, if it and its `rivals` were committed."""
        if self.config.metric is None or self._cost(checkpoint) is None:
            return False
        better = sum(self.rank(other) < self.rank(checkpoint) for other in (*self.kept.values(), *rivals))
        return better < (self.config.num_to_keep or 1)

    def misspelling(self, history: Sequence[dict[str, Any]]) -> str | None:
        """An error message if no result has the metric, and the last has a name like it."""
        metric = self.config.metric
        if metric is None or self.best is not None or self._has_seen_metric or not history:
            return None
        reported = dict(flatten(history[-1]))
        if not get_close_matches(metric, reported, cutoff=_NEAR_MISS):
            return None
        self._has_seen_metric = any(metric in dict(flatten(it)) for it in reversed(history))
        return None if self._has_seen_metric else explain_missing(metric, "`checkpoints`", reported)

    def _cost(self, checkpoint: Committed) -> float | None:
        metric, mode = self.config.metric, self.config.mode
        return 0.0 if metric is None or mode is None else cost_of(checkpoint.result, metric, mode)

    def rank(self, checkpoint: Committed) -> tuple[bool, float, int]:
        """Best first: a missing or NaN score ranks last, and the newer wins a tie."""
        cost = self._cost(checkpoint)
        return cost is None, cost or 0.0, -checkpoint.iteration
