"""Following a run of any kind from its folder, at the cost of only what is new."""

import os
from collections.abc import Callable
from typing import Any

from actorrt._util.startup import collector_paused
from actorrt.elastic.ledger import ElasticLedger
from actorrt.elastic.summary import ElasticSummary
from actorrt.jobs.controller import JOB
from actorrt.jobs.summary import JobSummary
from actorrt.launch.errors import LAUNCH
from actorrt.runs import upgrade
from actorrt.runs.kinds import RunKind, describe_run
from actorrt.runs.records import RECORDS, VERSION, Record, Settings
from actorrt.runs.summary import NotFound, Summary
from actorrt.storage.damage import damage_named
from actorrt.storage.journal.tail import JournalTail
from actorrt.storage.run_folder import RunFolderError, journal_path
from actorrt.tasks.map_run.ledger import MAP, MapLedger
from actorrt.tasks.map_run.summary import MapSummary
from actorrt.train.controller import ROLES, TRAINING
from actorrt.tune.kind import SWEEP
from actorrt.tune.ledger import SweepLedger
from actorrt.tune.summary import SweepSummary

# By the name of each kind: the kind, its ledger and its summary.
_KINDS: dict[str, tuple[RunKind, Any, Any]] = {
    kind.name: (kind, ledger, summary)
    for kind, ledger, summary in (
        (SWEEP, SweepLedger, SweepSummary),
        (TRAINING, ElasticLedger, ElasticSummary),
        (ROLES, ElasticLedger, ElasticSummary),
        (LAUNCH, ElasticLedger, ElasticSummary),
        (JOB, ElasticLedger, JobSummary),
        (MAP, MapLedger, MapSummary),
    )
}


class RunReader:
    """It is for one thread."""

    def __init__(self, run: str, kind_name: str, settings: Settings) -> None:
        if kind_name not in _KINDS:
            raise RunFolderError(
                f"{run} holds a {kind_name}, which this actorrt cannot show. Upgrade actorrt."
            )
        self.run, self.settings = run, settings
        self.kind, self._ledger_class, summary_class = _KINDS[kind_name]
        self._tail = JournalTail(journal_path(run), self.kind.schema, VERSION)
        with damage_named(f"{run}/run.json", RunFolderError):
            self.summary: Summary = summary_class(self.kind, self._ledger_class(run, settings))
        self.epoch = os.urandom(4).hex()  # Revisions of another epoch mean nothing.
        self.is_old = False  # Whether release 0.1.0 wrote the last record.
        self._overview: dict[str, Any] | None = None

    def refresh(self, on_record: Callable[[Record], object] = id) -> None:
        """If a new controller has taken the journal, it is read anew, and no record is passed on."""
        with collector_paused():  # A long journal makes many objects and no garbage.
            self._read_on(on_record)

    def _read_on(self, on_record: Callable[[Record], object]) -> None:
        # Asked first, or a run that ends in between would seem to have been cut off.
        is_live = self._tail.has_writer()
        rows, is_whole = self._tail.read()
        if is_whole:
            self.summary.start_over(self._ledger_class(self.run, self.settings))
            self.epoch = os.urandom(4).hex()
        if rows or is_whole or is_live != self.summary.is_live:
            self._overview, self.summary.is_live = None, is_live
        with damage_named(f"The run in {self.run}", RunFolderError):
            for record in map(RECORDS.decode, self.kind.upgraded(self.run, rows)):
                self.summary.ledger.apply(record)
                if not is_whole:
                    on_record(record)
            self.is_old = upgrade.is_old(rows[-1]) if rows else self.is_old
            self.overview()

    def overview(self) -> dict[str, Any]:
        if self._overview is None:
            self._overview = self.summary.overview()
        return self._overview


def read_run(run: str, earlier: RunReader | None = None) -> RunReader:
    """An up-to-date reader. An `earlier` one is carried on, unless another run has taken its folder."""
    if (found := describe_run(run)) is None:
        raise NotFound(f"There is no run in {run}.")
    reader = earlier if earlier and earlier.settings == found[1] else RunReader(run, *found)
    reader.refresh()
    return reader
