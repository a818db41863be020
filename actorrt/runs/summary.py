"""What a run amounts to, as plain data and words.

The terminal, the notebook, the command line and the dashboard draw a summary, and work out nothing of their
own. docs/reference/dashboard-api.md describes the data.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from actorrt.errors import ActorrtError
from actorrt.gang.retention import CheckpointManager, Committed
from actorrt.runs.causes import Fault, describe_cause, group_by_cause
from actorrt.runs.formatting.numbers import number_names
from actorrt.runs.formatting.plain_json import cells
from actorrt.runs.kinds import RunKind
from actorrt.runs.ledger import Ledger
from actorrt.runs.logs import log_names
from actorrt.runs.records import Record, failure_from
from actorrt.storage.files import is_url
from actorrt.storage.metrics import added_names

_NO_END = "Its controller was killed or lost before it could record an end."


class NotFound(ActorrtError):
    """There is no such run, or the run has no such part."""


class TextTable(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    first_is_best: bool = False


class Summary(ABC):
    """A live view of a run's ledger. An `owner` is a trial's id or a replica group's number."""

    def __init__(self, kind: RunKind, ledger: Ledger) -> None:
        self.kind = kind
        self.ledger = ledger
        self.is_live = True  # Whether a controller holds the run. A reader of its folder finds that out.

    def start_over(self, ledger: Ledger) -> None:
        self.ledger = ledger

    # Data

    def overview(self) -> dict[str, Any]:
        """The run's entry in a list of runs."""
        ledger, end = self.ledger, self.ledger.end
        state, reason = ("running", None) if self.is_live else end[:2] if end else ("interrupted", _NO_END)
        times = [call.time_s for call in ledger.calls]
        return {
            "name": ledger.name,
            "path": ledger.run,
            "kind": self.kind.name,
            "state": state,
            "reason": reason,
            "started": min(times, default=None),
            "updated": max([*times, *self._last_times(), *([end.time_s] if end else [])], default=None),
            **self._figures(),
        }

    def details(self) -> dict[str, Any]:
        errors = [describe_cause(alike) for alike in self.causes()]
        metric_names = number_names(self.ledger.result_samples.values(), with_step=True)
        failure = failure_from(end.failure) if (end := self.ledger.end) else None
        cause = failure and failure.summary.partition("\n")[0]
        return {**self.overview(), "metric_names": metric_names, "errors": errors, "first_cause": cause}

    def causes(self) -> list[list[Fault]]:
        return group_by_cause(self._faults())

    def logs_of(self, owner: str) -> list[str]:
        folder, run = self.folder_of(owner), self.ledger.run
        is_inside = is_url(folder) or os.path.realpath(folder).startswith(f"{os.path.realpath(run)}/")
        return log_names(folder) if is_inside else []

    @abstractmethod
    def folder_of(self, owner: str) -> str: ...

    @abstractmethod
    def history_of(self, owner: str) -> Sequence[dict[str, Any]]: ...

    @abstractmethod
    def rows(self) -> list[dict[str, Any]]:
        """A flat row for each trial, or for each iteration."""

    @abstractmethod
    def _figures(self) -> dict[str, Any]: ...

    @abstractmethod
    def _last_times(self) -> Iterable[float]: ...

    @abstractmethod
    def _faults(self) -> Iterable[Fault]: ...

    # Words

    @property
    def heading(self) -> str:
        return f"{self.kind.noun.capitalize()} in {self.ledger.run}"

    @abstractmethod
    def status_line(self) -> str:
        """The run's progress in one line. It is empty if this kind of run has none to show."""

    @abstractmethod
    def table(self, rows_max: int, *, is_narrow: bool = False) -> TextTable: ...

    @abstractmethod
    def describe(self, record: Record) -> str | None:
        """What to tell the user of a record that the ledger has just taken, if anything."""

    def done_and_total(self) -> tuple[int, int] | None:
        return None

    def waiting_for(self) -> str | None:
        """What the run needs to go on, if nothing of it is running."""
        return None

    def conclusion(self) -> str | None:
        return None


def describe_checkpoints(
    manager: CheckpointManager, folder_of: Callable[[Committed], str]
) -> list[dict[str, Any]]:
    best, latest = manager.best if manager.config.metric else None, manager.latest
    return [
        {
            "name": checkpoint.name,
            "path": f"{folder_of(checkpoint)}/{checkpoint.name}",
            "iteration": checkpoint.iteration,
            "metrics": cells(checkpoint.result, without=added_names(checkpoint.result)),
            "best": checkpoint is best,
            "latest": checkpoint is latest,
        }
        for checkpoint in manager.kept.values()
    ]
