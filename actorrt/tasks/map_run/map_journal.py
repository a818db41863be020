"""The caller's hold on a named map's folder: it opens or resumes the run, and writes all of it."""

import os
import time
from collections.abc import Iterable
from typing import cast

from actorrt.actors.serialization.failures import message_of
from actorrt.errors import ActorrtError
from actorrt.runs.formatting.text import tell
from actorrt.runs.inputs.parts import Fingerprint, differences, in_words
from actorrt.runs.kinds import Resume
from actorrt.runs.records import Begun, InputsTaken, Opened, Record, RunEnded
from actorrt.storage.files import is_url
from actorrt.storage.journal.local_journal import LocalJournal
from actorrt.tasks.map_progress import Ending, MapProgress
from actorrt.tasks.map_run import result_files
from actorrt.tasks.map_run.ledger import MAP, Counted, ItemFailed, MapLedger
from actorrt.tasks.map_run.result_files import Entry, ResultReader, ResultWriter
from actorrt.wire.codec import encode

_FAILURES_MAX = 100  # Later ones are only counted.
_TEXT_CHARS_MAX = 8000
_COUNT_S = 0.5
_COUNT_SHARE = 0.002  # Of the time so far, between two counts, so that a long map's journal stays short.


class MapJournal:
    """After it is opened, only one thread may use it."""

    def __init__(self, progress: MapProgress, inputs: Fingerprint, resume: str) -> None:
        self.run, self.call_id = progress.run, os.urandom(8).hex()
        self._progress = progress
        wanted = {"created_by": self.call_id, "function": progress.function}
        settings, self._journal, rows = MAP.open(self.run, wanted, cast(Resume, resume))
        self._writer = ResultWriter(self.run, self.call_id)
        self._failure_count = 0
        self._counted = Counted(*progress.counts())
        self._opened_s = time.time()
        self._is_synced = False
        try:
            ledger = MAP.fold(MapLedger, self.run, settings, rows)
            self._begin(ledger, inputs, resume)
        except BaseException:
            self.close()
            raise
        self.earlier = ResultReader(self.run, ledger.files)
        if settings.get("replaces") and settings["created_by"] == self.call_id:
            tell(f"The run that was in {self.run} is kept as {settings['replaces']}, beside it.")

    def _begin(self, ledger: MapLedger, inputs: Fingerprint, resume: str) -> None:
        records: list[Record] = [*result_files.unfiled(ledger)]
        ledger.fold(records)
        changes = differences(ledger.inputs[-1], inputs) if ledger.inputs else []
        if changes and ledger.files and resume != "changed":
            raise ActorrtError(
                f"Cannot resume the map in {self.run}, as its inputs have changed: {in_words(changes)}. "
                'resume="changed" keeps its results and goes on; resume="restart" begins anew, and keeps '
                "the old map under another name."
            )
        records.append(Opened(self.call_id, time.time()))
        if changes or not ledger.inputs:
            records.append(InputsTaken(inputs, changes))
        self._record([*records, Begun(None, time.time()), self._counted])
        self._sync_journal()  # No result may reach the disk before the inputs that it came from.

    def commit(self, entries: list[Entry], errors: list[tuple[int, BaseException]]) -> None:
        """Once this returns, the results survive a kill of this process."""
        self._writer.write(entries)
        errors = errors[: _FAILURES_MAX - self._failure_count]
        self._failure_count += len(errors)
        self._record(_failure(*it) for it in errors)
        if is_url(self.run):
            self._sync_journal()

    def sync(self) -> None:
        """Make what is committed survive a power cut too, and record how far the map has got."""
        self._writer.sync()
        counted = Counted(*self._progress.counts())
        pause_s = max(_COUNT_S, (counted.time_s - self._opened_s) * _COUNT_SHARE)
        if counted[:3] != self._counted[:3] and counted.time_s - self._counted.time_s >= pause_s:
            self._counted = counted
            self._record([counted])
        self._sync_journal()

    def end(self, ending: Ending) -> None:
        self._writer.finish_file()
        self._record([Counted(*self._progress.counts()), RunEnded(*ending, time.time())])
        self._sync_journal()

    def close(self) -> None:
        self._writer.close()
        self._journal.close()

    def close_in_child(self) -> None:
        if isinstance(self._journal, LocalJournal):
            self._journal.close_in_child()

    def _record(self, records: Iterable[Record]) -> None:
        if rows := [encode(record) for record in (*self._writer.filed, *records)]:
            self._journal.append(rows)
            self._writer.filed.clear()
            self._is_synced = False

    def _sync_journal(self) -> None:
        if not self._is_synced:
            self._journal.sync()
            self._is_synced = True


def _failure(number: int, error: BaseException) -> ItemFailed:
    """A task's error has the worker's traceback as its cause."""
    text = message_of(error.__cause__) if error.__cause__ else ""
    name = type(error).__name__
    message = message_of(error)[:_TEXT_CHARS_MAX]
    return ItemFailed(number, name, message, text.strip()[-_TEXT_CHARS_MAX:], time.time())
