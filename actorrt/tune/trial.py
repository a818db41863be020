"""One trial of a sweep, as its journal describes it."""

from collections.abc import Callable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any

from actorrt.gang.bundles import Bundles, BundlesArgument, trial_bundles
from actorrt.gang.retention import CheckpointManager, Committed
from actorrt.storage.checkpoint import Checkpoint, CheckpointConfig
from actorrt.storage.metrics import find_metric, flatten
from actorrt.storage.run_folder import as_public


class TrialStatus(StrEnum):
    PENDING = "PENDING"
    RUNNING = "RUNNING"
    PAUSED = "PAUSED"
    TERMINATED = "TERMINATED"
    ERROR = "ERROR"


ENDED = (TrialStatus.TERMINATED, TrialStatus.ERROR)


def trial_id(number: int) -> str:
    return f"{number:05d}"


def trial_folder(run: str, number: int) -> str:
    return f"{run}/trials/{trial_id(number)}"


class Trial:
    """One configuration and what came of it.

    A sweep makes these. To run one of your own, give it to `TuneController.add_trial`.
    """

    # What most trials never change stays on the class, as a sweep may hold very many.
    inputs_version = 1  # Of the sweep's inputs when it last ran. Each `resume="changed"` adds a version.
    _is_of_another_space = False
    _draws: dict[str, Any] | None = None  # Kept while its config is only a description.
    _trainable: Any = None
    _stop_argument: Any = None
    _run = ""
    _number = -1
    _generation = -1
    _failures = 0
    _cut_short = False  # Whether its scheduler gave up on it.
    _stop: tuple[int, int] | None = None  # Where it was stopped, and its last round with files.
    _pause: tuple[int, Bundles | None] | None = None  # From where it is to pause, and its resources after.
    _borrowed: Committed | None = None  # Another trial's checkpoint, until it has one of its own.
    _lent: tuple[str, ...] = ()  # Its checkpoints that others start from, once for each of them.
    _abandoned: tuple[str, ...] = ()  # Its checkpoints from before it took another's.
    _change_resources: Callable[["Trial", Bundles], None] | None = None
    _checkpoints = CheckpointManager(CheckpointConfig())
    # How many results `_earlier_values` has read, the last of them, and what it found.
    _scanned: tuple[int, dict[str, Any], dict[str, Any]] | None = None

    def __init__(
        self,
        trainable: Any,
        *,
        config: Mapping[str, Any] | None = None,
        resources: BundlesArgument = None,
        stop: Mapping[str, float] | Callable[["Trial", dict[str, Any]], bool] | None = None,
    ) -> None:
        if not isinstance(config, Mapping | None):
            raise TypeError(f"config must be a dict, not {config!r}.")
        self._trainable, self._stop_argument = trainable, stop
        self._fill(dict(config or {}), trial_bundles(None, None, resources))

    @classmethod
    def _plain(cls, config: dict[str, Any], resources: Bundles) -> "Trial":
        trial = cls.__new__(cls)
        trial._fill(config, resources)
        return trial

    def _fill(self, config: dict[str, Any], resources: Bundles) -> None:
        self.id = ""
        self.config = config
        self.resources = resources
        self.status = TrialStatus.PENDING
        self.history: list[dict[str, Any]] = []
        self.lineage: list[dict[str, Any]] = []
        self.error: BaseException | None = None

    def _enrol(self, run: str, number: int, retention: CheckpointConfig) -> None:
        self.id, self._run, self._number = trial_id(number), run, number
        self._checkpoints = CheckpointManager(retention)

    def update_resources(self, bundles: BundlesArgument) -> None:
        """Set what it reserves from its next start. A scheduler may do so together with a PAUSE."""
        checked = trial_bundles(None, None, bundles)
        if self._change_resources is not None:
            self._change_resources(self, checked)
        elif self._run:
            raise ValueError(
                f"Trial {self.id} is a copy that follows its sweep. Its resources can be changed by a "
                "scheduler, or under a TuneController."
            )
        else:
            self.resources = checked

    @property
    def _restore_point(self) -> Committed | None:
        return self._checkpoints.latest or self._borrowed

    @property
    def last_result(self) -> dict[str, Any]:
        """The last report with the fields that actorrt adds; empty if there was none."""
        return self.history[-1] if self.history else {}

    @property
    def last_values(self) -> dict[str, Any]:
        """The last value of each metric, from whichever report. Nested ones are named like `val/loss`."""
        return {**dict(flatten(self.last_result)), **self._earlier_values()}

    def _last_value(self, metric: str) -> Any:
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

    def _trim_history(self) -> None:
        """Keep only the last result and `last_values`."""
        earlier = self._earlier_values()
        del self.history[:-1]
        self._scanned = (1, self.history[0], earlier) if earlier else None

    @property
    def checkpoint(self) -> Checkpoint | None:
        """The latest checkpoint."""
        return self._public(self._restore_point)

    @property
    def best_checkpoint(self) -> Checkpoint | None:
        """The checkpoint with the best metric, never a NaN. With no metric, the latest."""
        return self._public(self._checkpoints.best)

    @property
    def path(self) -> Path | str:
        """The trial's folder. On remote storage, its URL."""
        return as_public(trial_folder(self._run, self._number))

    def __repr__(self) -> str:
        return f"Trial(id={self.id!r}, status={self.status.value}, config={self.config!r})"

    def _repr_html_(self) -> str:
        from actorrt.tune.display import trial_html  # It imports this module.

        return trial_html(self)

    def _public(self, checkpoint: Committed | None) -> Checkpoint | None:
        if checkpoint is None:
            return None
        folder = trial_folder(self._run, self._number if checkpoint.lender is None else checkpoint.lender)
        return Checkpoint(f"{folder}/{checkpoint.name}", metrics=checkpoint.result)
