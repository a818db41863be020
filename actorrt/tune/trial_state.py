"""All that a sweep knows of one trial. Users see it through a `Trial`."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Any

from actorrt.gang.bundles import Bundles
from actorrt.gang.retention import CheckpointManager, Committed
from actorrt.runs.causes import Fault
from actorrt.storage.checkpoint import CheckpointConfig
from actorrt.storage.metrics import find_metric, flatten


class TrialStatus(StrEnum):
    PENDING = "PENDING"
    RUNNING = "RUNNING"
    PAUSED = "PAUSED"
    TERMINATED = "TERMINATED"
    ERROR = "ERROR"


ENDED = (TrialStatus.TERMINATED, TrialStatus.ERROR)


def trial_folder(run: str, number: int) -> str:
    return f"{run}/trials/{number:05d}"


class TrialState:
    # What most trials never change stays on the class, as a sweep may hold very many.
    id = run = ""
    number = generation = -1
    revision = 0  # The number of its last record.
    inputs_version = 1
    matched_draws: dict[str, Any] | None = None  # If it is of an earlier space: its draws in the present one.
    draws: dict[str, Any] | None = None  # Kept while its config is only a description.
    failures = 0
    faults: Sequence[Fault] = ()  # Of all its attempts.
    bad_nodes: tuple[str, ...] = ()  # Its retries keep off these if they can. No journal holds them.
    error: BaseException | None = None
    is_cut_short = False  # Whether its scheduler gave up on it.
    is_cancelled = False
    stop: tuple[int, int] | None = None  # Where it was stopped, and its last round with files.
    pause: tuple[int, Bundles | None] | None = None  # From where it is to pause, and its resources after.
    borrowed: Committed | None = None  # Another trial's checkpoint, until it has one of its own.
    lent: tuple[str, ...] = ()  # Its checkpoints that others start from, once for each of them.
    abandoned: tuple[str, ...] = ()  # Its checkpoints from before it took another's.
    change_resources: Callable[["TrialState", Bundles], None] | None = None
    checkpoints = CheckpointManager(CheckpointConfig())
    # How many results `_earlier_values` has read, the last of them, and what it found.
    _scanned: tuple[int, dict[str, Any], dict[str, Any]] | None = None

    def __init__(self, config: dict[str, Any], resources: Bundles) -> None:
        self.config = config
        self.resources = resources
        self.status = TrialStatus.PENDING
        self.history: list[dict[str, Any]] = []
        self.lineage: list[dict[str, Any]] = []

    def enrol(self, run: str, number: int, retention: CheckpointConfig) -> None:
        self.id, self.run, self.number = f"{number:05d}", run, number
        self.checkpoints = CheckpointManager(retention)

    @property
    def folder(self) -> str:
        return trial_folder(self.run, self.number)

    @property
    def is_only_queued(self) -> bool:
        return self.status is TrialStatus.PENDING and not (self.history or self.faults)

    @property
    def restore_point(self) -> Committed | None:
        return self.checkpoints.latest or self.borrowed

    def holder_of(self, checkpoint: Committed) -> int:
        """The number of the trial in whose folder the checkpoint is."""
        return self.number if checkpoint.lender is None else checkpoint.lender

    @property
    def last_result(self) -> dict[str, Any]:
        return self.history[-1] if self.history else {}

    @property
    def last_values(self) -> dict[str, Any]:
        return {**dict(flatten(self.last_result)), **self._earlier_values()}

    @property
    def inherited_count(self) -> int:
        """How many of its results it took over from another trial."""
        return self.lineage[-1]["donor_iteration"] if self.lineage else 0

    def last_value(self, metric: str) -> Any:
        value = find_metric(self.last_result, metric)
        return self._earlier_values().get(metric) if value is None else value

    def _earlier_values(self) -> dict[str, Any]:
        """The last values of the metrics that the last result lacks. Each result is read only once."""
        history = self.history
        if len(history) < 2 and self._scanned is None:
            return {}
        count, last, earlier = self._scanned or (0, None, {})
        if not (0 < count <= len(history) and history[count - 1] is last):  # Results were dropped since.
            count, earlier = 0, {}
        if count == len(history):
            return earlier
        values: dict[str, Any] = {}
        for result in [*reversed(history[max(0, count - 1) :]), earlier]:
            if not result.keys() <= values.keys():
                values = {name: value for name, value in flatten(result) if value is not None} | values
        earlier = {name: value for name, value in values.items() if find_metric(history[-1], name) is None}
        self._scanned = len(history), history[-1], earlier
        return earlier

    def trim_history(self) -> None:
        """Keep only the last result and `last_values`."""
        earlier = self._earlier_values()
        del self.history[:-1]
        self._scanned = (1, self.history[0], earlier) if earlier else None
