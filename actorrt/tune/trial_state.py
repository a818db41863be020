"""All that a sweep knows of one trial. Users see it through a `Trial`."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from actorrt.gang.bundles import Bundles
from actorrt.gang.retention import CheckpointManager, Committed
from actorrt.runs.causes import Fault
from actorrt.storage.checkpoint import CheckpointConfig
from actorrt.storage.metrics import added_time, find_metric, flatten


class TrialStatus(StrEnum):
    """The state of a trial. Each member is also a string.

    Attributes:
        PENDING: The trial is queued to start.
        RUNNING: The trial is running.
        PAUSED: The trial holds no resources, and can continue later.
        TERMINATED: The trial finished or was stopped.
        ERROR: The trial failed, and has no retry left.
    """

    PENDING = "PENDING"
    RUNNING = "RUNNING"
    PAUSED = "PAUSED"
    TERMINATED = "TERMINATED"
    ERROR = "ERROR"


ENDED = (TrialStatus.TERMINATED, TrialStatus.ERROR)


class FailureCost(NamedTuple):
    """When an attempt failed, and how far it had come. A journal of release 0.1.0 has no times."""

    time: float | None
    seconds: float | None  # How long the attempt had run.
    iteration: int
    saved_iteration: int  # Of the checkpoint that a retry starts from, or 0.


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
    failure_costs: Sequence[FailureCost] = ()  # One for each of the faults.
    started_s: float | None = None  # When its last attempt was placed.
    ended_s: float | None = None  # When that attempt finished or failed.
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

    def note_end(self, time_s: float | None) -> None:
        """Call this before the status changes. A trial that is ended while it waits has used no more time."""
        if self.status is TrialStatus.RUNNING:
            self.ended_s = time_s

    def note_failure(self, fault: Fault) -> None:
        self.note_end(time_s := fault.time_s)
        seconds, saved = None, self.restore_point
        if self.status is TrialStatus.RUNNING and time_s is not None and self.started_s is not None:
            seconds = time_s - self.started_s
        cost = FailureCost(time_s, seconds, len(self.history), saved.iteration if saved else 0)
        self.faults, self.failure_costs = [*self.faults, fault], [*self.failure_costs, cost]

    @property
    def timed_until_s(self) -> float | None:
        """The time up to which its last result counts its seconds, or else the start of its attempt."""
        times = (self.started_s, added_time(self.last_result, "timestamp"))
        return max((it for it in times if it is not None), default=None)

    @property
    def seconds(self) -> float | None:
        """How long it has run: up to its last result or, once its attempt has ended, up to that end."""
        reported_s: float | None = added_time(self.last_result, "time_total_s")
        if self.ended_s is None or (until_s := self.timed_until_s) is None:
            return reported_s
        return (reported_s or 0.0) + max(0.0, self.ended_s - until_s)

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
