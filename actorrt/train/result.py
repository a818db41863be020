"""What a training run returns, and reading it back from its folder."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from actorrt.display import markup
from actorrt.display.notebook import summary_html
from actorrt.elastic.ledger import ElasticLedger
from actorrt.elastic.summary import ElasticSummary
from actorrt.gang.retention import Committed
from actorrt.runs.kinds import RunKind
from actorrt.runs.records import RunEnded, failure_from
from actorrt.storage.checkpoint import Checkpoint
from actorrt.storage.run_folder import as_public, locate
from actorrt.train.controller import TRAINING
from actorrt.train.errors import TrainError


class Result:
    """A training run, as its journal describes it. Callbacks get it in place of a trial."""

    def __init__(self, summary: ElasticSummary) -> None:
        self._summary = summary
        self._ledger = summary.ledger

    @property
    def id(self) -> str:
        """The run's name."""
        return self._ledger.name

    @property
    def path(self) -> Path | str:
        """The run's folder, which `train.load` reads. On remote storage, its URL."""
        return as_public(self._ledger.run)

    @property
    def config(self) -> dict[str, Any]:
        """As it was stored: a value that is not plain data is only described."""
        return self._ledger.config

    @property
    def input_changes(self) -> list[dict[str, Any]]:
        """For each resume with other inputs: the first `iteration` with them, and the `changes` in words."""
        return self._ledger.input_changes

    @property
    def history(self) -> list[dict[str, Any]]:
        """Rank 0's metrics for each iteration, once each, however often it was run."""
        return self._ledger.history

    @property
    def metrics(self) -> dict[str, Any]:
        """The last of `history`; empty if nothing was reported."""
        return self.history[-1] if self.history else {}

    last_result = metrics

    @property
    def checkpoint(self) -> Checkpoint | None:
        """The latest checkpoint."""
        return self._public(self._ledger.checkpoints.latest)

    @property
    def best_checkpoint(self) -> Checkpoint | None:
        """The checkpoint with the best metric, never a NaN. With no metric, the latest."""
        return self._public(self._ledger.checkpoints.best)

    @property
    def restarts(self) -> int:
        """How often a group was started again, for any reason."""
        return self._ledger.restarts

    @property
    def error(self) -> TrainError | None:
        """Why the run failed, if it did."""
        end = self._ledger.end
        return explain_failure(self, self._summary.kind, end) if end and end.state == "failed" else None

    def plot(
        self, metric: str | Sequence[str] | None = None, *, x: str = "training_iteration", log: bool = False
    ) -> Any:
        """A matplotlib figure with a curve for each metric, by default the first six, and restarts marked."""
        from actorrt.train.plot import plot_training

        return plot_training(self._ledger, metric, x, log)

    def __repr__(self) -> str:
        return f"Result(metrics={self.metrics!r}, restarts={self.restarts}, path={self._ledger.run!r})"

    def _repr_html_(self) -> str:
        error = "" if self.error is None else markup.preformatted(str(self.error))
        return summary_html(self._summary, markup.pairs("config", self.config), error)

    def _public(self, checkpoint: Committed | None) -> Checkpoint | None:
        if checkpoint is None:
            return None
        return Checkpoint(
            f"{self._ledger.folder_of(checkpoint)}/{checkpoint.name}", metrics=checkpoint.result
        )


def explain_failure(result: Result, kind: RunKind, end: RunEnded) -> TrainError:
    failure = failure_from(end.failure)
    cause = "." if failure is None else f", first in {failure.place or 'its group'}: {failure.summary}"
    details = f"\n\n{failure.traceback.rstrip()}" if failure and failure.traceback else ""
    advice = f"Its logs are in {result.path}."
    if result.checkpoint is not None and kind.is_resumable:
        place = f"name={result.id!r}, storage={os.path.dirname(result.path)!r}"
        advice = f"To go on from the last checkpoint, call train.run again with {place}."
    error = TrainError(f"Training failed{cause}{details}\n\n{end.reason} {advice}")
    error.result = result
    if failure is not None:
        error.rank, error.node_id = failure.rank, failure.node_id
    return error


def load(path: str | os.PathLike[str]) -> Result:
    """Read a training run, finished or not, from its folder. This needs no cluster, user code or pickle."""
    ledger = TRAINING.load(ElasticLedger, locate(path))
    ledger.withdraw()
    return Result(ElasticSummary(TRAINING, ledger))
