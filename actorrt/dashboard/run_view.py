"""What the views of all kinds of run share: following the journal, and reading logs."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from actorrt.dashboard.curves import Curves
from actorrt.dashboard.plain import cells
from actorrt.errors import ActorrtError
from actorrt.gang.retention import CheckpointManager, Committed
from actorrt.runs.logs import log_names, read_log
from actorrt.runs.numbers import reported_numbers
from actorrt.runs.opening import Record, RunKind, Settings
from actorrt.storage.files import is_url
from actorrt.storage.journal.tail import JournalTail
from actorrt.storage.metrics import added_names
from actorrt.storage.run_folder import journal_path

LOG_BYTES_MAX = 256 << 10


class NotFound(ActorrtError):
    """There is no such run, or the run has no such part."""


class RunView(ABC):
    """A run as plain data, as docs/dashboard.md describes it. It is for one thread."""

    kind: ClassVar[RunKind]
    kind_name: ClassVar[str]

    def __init__(self, run: str, settings: Settings) -> None:
        self.run, self.settings = run, settings
        self.is_live = False
        self.revision = 0  # Counts the refreshes that changed something.
        self._tail = JournalTail(journal_path(run), self.kind.name, self.kind.version)
        self._curves = Curves()
        self._summary: dict[str, Any] | None = None
        self._call_times: list[float] = []

    def refresh(self) -> None:
        # Asked first, or a run that ends in between would seem to have been cut off.
        is_live = self._tail.has_writer()
        records, is_whole = self._tail.read()
        if not (records or is_whole or is_live != self.is_live):
            return
        self.is_live, self.revision, self._summary = is_live, self.revision + 1, None
        if is_whole:
            self._call_times = []
            self._start_over()
        self._call_times += (record[2] for record in records if record[0] == "open")
        self._fold(records)

    def summary(self) -> dict[str, Any]:
        """For a list of runs."""
        if self._summary is None:
            self._summary = {
                "name": self.run.rpartition("/")[2],
                "path": self.run,
                "kind": self.kind_name,
                "state": "running" if self.is_live else self._outcome(),
                "started": min(self._call_times, default=None),
                "updated": max([*self._call_times, *self._last_times()], default=None),
                **self._describe(),
            }
        return self._summary

    def log(self, owner: str, name: str, start: int | None) -> dict[str, Any]:
        """`owner` is a trial's id or a group's number."""
        if name not in self._logs_of(owner):
            raise NotFound(f"There is no log {name!r} for {owner!r} in this run.")
        part = read_log(self._folder_of(owner), name, start=start, bytes_max=LOG_BYTES_MAX)
        return {"text": part.text, "end": part.end, "skipped": part.skipped}

    @abstractmethod
    def details(self) -> dict[str, Any]: ...

    @abstractmethod
    def curves(self, metric: str, trial_ids: list[str]) -> dict[str, Any]: ...

    @abstractmethod
    def csv_rows(self) -> list[dict[str, Any]]: ...

    @abstractmethod
    def _start_over(self) -> None: ...

    @abstractmethod
    def _fold(self, records: list[Record]) -> None: ...

    @abstractmethod
    def _outcome(self) -> str:
        """Once it has no controller: finished, failed, cancelled or interrupted."""

    @abstractmethod
    def _last_times(self) -> list[float]: ...

    @abstractmethod
    def _describe(self) -> dict[str, Any]: ...

    @abstractmethod
    def _folder_of(self, owner: str) -> str: ...

    def _logs_of(self, owner: str) -> list[str]:
        folder = self._folder_of(owner)
        if not is_url(folder) and not os.path.realpath(folder).startswith(os.path.realpath(self.run) + "/"):
            return []
        return log_names(folder)


def metric_names(history: Sequence[dict[str, Any]]) -> list[str]:
    """Those with numbers, in the order in which they were first reported."""
    one_of_each = {tuple(result): result for result in history}
    names = (name for result in one_of_each.values() for name, _ in reported_numbers(result))
    return list(dict.fromkeys(names))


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
