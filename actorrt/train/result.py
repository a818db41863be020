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
    """The metrics and checkpoints of a training run. `train.run` and `train.load` return one.

    Callbacks receive it in place of a trial. `last_result` is another name for `metrics`.
    """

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
        """The run's config, as stored. A value that is not plain data is replaced by a description."""
        return self._ledger.config

    @property
    def input_changes(self) -> list[dict[str, Any]]:
        """One entry for each resume with changed inputs.

        `iteration` is the first iteration that used the new inputs, and `changes` describes them.
        """
        return self._ledger.input_changes

    @property
    def history(self) -> list[dict[str, Any]]:
        """Rank 0's metrics for each iteration. An iteration that a restart repeated appears once."""
        return self._ledger.history

    @property
    def metrics(self) -> dict[str, Any]:
        """The last reported metrics, or an empty dict if nothing was reported."""
        return self.history[-1] if self.history else {}

    last_result = metrics

    @property
    def checkpoint(self) -> Checkpoint | None:
        """The latest checkpoint, or None."""
        return self._public(self._ledger.checkpoints.latest)

    @property
    def best_checkpoint(self) -> Checkpoint | None:
        """The best checkpoint by the metric of `CheckpointConfig`, or the latest if it names no metric."""
        return self._public(self._ledger.checkpoints.best)

    @property
    def restarts(self) -> int:
        """How many times a replica group was restarted, for any reason."""
        return self._ledger.restarts

    @property
    def error(self) -> TrainError | None:
        """The error that ended the run, or None if it has not failed."""
        end = self._ledger.end
        return explain_failure(self, self._summary.kind, end) if end and end.state == "failed" else None

    def plot(
        self, metric: str | Sequence[str] | None = None, *, x: str = "training_iteration", log: bool = False
    ) -> Any:
        """Return a matplotlib figure with a curve for each metric, and a mark at each restart.

        Args:
            metric: The metric or metrics to plot. The default is the first six.
            x: The metric on the x axis.
            log: Whether the y axis is logarithmic.
        """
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
    """Read a training run from its folder, whether or not it has finished.

    This needs no cluster, and neither imports your code nor unpickles anything.

    Args:
        path: The run's folder or URL, as in `Result.path`.

    Example:
        ```python
        result = await train.run(lambda config: actorrt.report({"loss": 0.5}), num_workers=1)
        print(train.load(result.path).metrics["loss"])
        ```
    """
    ledger = TRAINING.load(ElasticLedger, locate(path))
    ledger.withdraw()
    return Result(ElasticSummary(TRAINING, ledger))
