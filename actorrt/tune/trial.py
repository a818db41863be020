"""One trial of a sweep, as its journal describes it."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Any

from actorrt.gang.retention import CheckpointManager, Committed
from actorrt.storage.checkpoint import Checkpoint, CheckpointConfig


class TrialStatus(StrEnum):
    PENDING = "PENDING"
    RUNNING = "RUNNING"
    PAUSED = "PAUSED"
    TERMINATED = "TERMINATED"
    ERROR = "ERROR"


def trial_id(number: int) -> str:
    return f"{number:05d}"


def trial_folder(run: str, number: int) -> str:
    return f"{run}/trials/{trial_id(number)}"


class Trial:
    """One configuration and what came of it. A sweep makes these; treat them as read-only."""

    def __init__(self, *, run: str, number: int, config: dict[str, Any], retention: CheckpointConfig) -> None:
        self.id = trial_id(number)
        self.config = config
        self.status = TrialStatus.PENDING
        self.history: list[dict[str, Any]] = []
        self.error: BaseException | None = None
        self._run = run
        self._number = number
        self._checkpoints = CheckpointManager(retention)
        self._generation = -1
        self._failures = 0
        self._stop: tuple[int, int] | None = None  # Where it was stopped, and its last round with files.

    @property
    def last_result(self) -> dict[str, Any]:
        """The last report with the fields that actorrt adds; empty if there was none."""
        return self.history[-1] if self.history else {}

    @property
    def checkpoint(self) -> Checkpoint | None:
        """The latest checkpoint."""
        return self._public(self._checkpoints.latest)

    @property
    def best_checkpoint(self) -> Checkpoint | None:
        """The checkpoint with the best metric, never a NaN. With no metric, the latest."""
        return self._public(self._checkpoints.best)

    @property
    def path(self) -> Path:
        """The trial's folder."""
        return Path(trial_folder(self._run, self._number))

    def __repr__(self) -> str:
        return f"Trial(id={self.id!r}, status={self.status.value}, config={self.config!r})"

    def _public(self, checkpoint: Committed | None) -> Checkpoint | None:
        if checkpoint is None:
            return None
        return Checkpoint(os.path.join(self.path, checkpoint.name), metrics=checkpoint.result)
