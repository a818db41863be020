"""A kind of run, and how its folder is created, taken over and read."""

import os
import time
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeVar

from actorrt._util.startup import collector_paused
from actorrt.errors import ActorrtError
from actorrt.runs import upgrade
from actorrt.runs.ledger import Ledger
from actorrt.runs.records import RECORDS, VERSION, Row, Settings
from actorrt.storage import remote_files
from actorrt.storage.damage import damage_named
from actorrt.storage.faults import FULL_DISK
from actorrt.storage.files import is_url, sync_path
from actorrt.storage.journal import Journal, JournalBusy, JournalError, read_journal
from actorrt.storage.run_folder import (
    RunFolderError,
    check_vacant,
    journal_path,
    read_description,
    write_settings,
)

Resume = Literal["auto", "never", "must", "changed", "restart"]
_Ledger = TypeVar("_Ledger", bound=Ledger)

# By kind: the name of its records in a journal's header. Kinds that share them can open each other's runs.
SCHEMAS = {
    "sweep": "sweep",
    "training": "training run",
    "roles": "training run",
    "launch": "training run",
    "job": "job",
    "map": "map",
}


def describe_run(run: str) -> tuple[str, Settings] | None:
    """The kind and the settings of the run in a folder, or None if there is none."""
    found = read_description(run)
    return found and (upgrade.kind_of(*found), found[1])


class RunKind(NamedTuple):
    name: str  # In run.json and in lists of runs.
    noun: str  # In messages.
    error: type[ActorrtError]
    changes: Callable[[Settings, Settings], list[str]] = lambda found, wanted: []  # These forbid a resume.
    is_resumable: bool = True  # Whether its caller can name it, and so take it up again.

    @property
    def schema(self) -> str:
        return SCHEMAS[self.name]

    @property
    def rerun_advice(self) -> str:
        return f"Run it again{' with that name and storage to resume it' * self.is_resumable}."

    def open(self, run: str, wanted: Settings, resume: Resume) -> tuple[Settings, Journal, list[Row]]:
        """Hold the run, and return the settings in force, its journal and the rows so far.

        `wanted["created_by"]` names the user's call, so a restarted controller knows the run as its own.
        """
        try:
            if resume == "restart":
                wanted = self._make_way(run, wanted)
            self._settle(run, wanted, resume)  # Refuse before touching anything.
            journal, rows = Journal.open(journal_path(run), kind=self.schema, version=VERSION)
            try:
                settings, is_new = self._settle(run, wanted, resume)
                if is_new and rows:
                    raise self.error(
                        f"{run} has a journal but has lost its run.json. Restore it from a copy."
                    )
                if is_new:
                    write_settings(run, self.name, settings)
                return settings, journal, self.upgraded(run, rows)
            except BaseException:
                journal.close()
                raise
        except JournalBusy:
            lease = " If its machine is lost, try again in a minute." if is_url(run) else ""
            raise self.error(
                f"The {self.noun} in {run} is still running. Stop it, or choose another name.{lease}"
            ) from None
        except (RunFolderError, JournalError) as error:
            raise self.error(str(error)) from None
        except OSError as error:
            fix = "Check its bucket, endpoint and credentials" if is_url(run) else "Choose another `storage`"
            if error.errno in FULL_DISK:
                fix = "Free some space there, then run it again"
            raise self.error(f"Cannot store the {self.noun} in {run}: {error}. {fix}.") from None

    def load(self, cls: type[_Ledger], run: str) -> _Ledger:
        """Read a run without holding it."""
        try:
            if (settings := self._read_settings(run)) is None:
                raise self.error(
                    f"There is no {self.noun} in {run}. Give the run's own folder: <storage>/<name>."
                )
            with collector_paused():  # A long journal makes many objects and no garbage.
                return self.fold(cls, run, settings, self.read_rows(run))
        except (RunFolderError, JournalError, OSError) as error:
            raise self.error(str(error)) from None

    def fold(self, cls: type[_Ledger], run: str, settings: Settings, rows: list[Row]) -> _Ledger:
        with damage_named(f"{run}/run.json", self.error):
            ledger = cls(run, settings)
        with damage_named(f"The journal of {run}", self.error):
            return ledger.fold(map(RECORDS.decode, rows))

    def read_rows(self, run: str) -> list[Row]:
        return self.upgraded(run, read_journal(journal_path(run), kind=self.schema, version=VERSION))

    def upgraded(self, run: str, rows: list[Row]) -> list[Row]:
        with damage_named(f"The journal of {run}", self.error):
            return upgrade.rows_of(run, self.schema, rows)

    def check_resumable(self, run: str, found: Settings, wanted: Settings, resume: Resume) -> None:
        with damage_named(f"{run}/run.json", self.error):
            is_own, changes = found["created_by"] == wanted["created_by"], self.changes(found, wanted)
        if resume == "never" and not is_own:
            raise self.error(
                f"resume='never', but {run} already holds a {self.noun}. Choose another name, or delete it."
            )
        if changes:
            raise self.error(
                f"Cannot resume the {self.noun} in {run}: {'; '.join(changes)}. "
                'Undo that, or start again with resume="restart", which keeps the old run under another name.'
            )

    def explain_halt(self, run: str, error: Exception) -> Exception:
        if not isinstance(error, OSError):
            return error
        if isinstance(error, remote_files.Superseded):
            return self.error(f"The {self.noun} in {run} stops here: {error.strerror}.")
        return self.error(f"Cannot write to {run}: {error}. Fix that first. {self.rerun_advice}")

    def _read_settings(self, run: str) -> Settings | None:
        """Read the settings of a run of this kind. None means that a new run may be made there."""
        if (found := describe_run(run)) is None:
            check_vacant(run)
            return None
        if (schema := SCHEMAS.get(found[0], found[0])) != self.schema:
            raise RunFolderError(f"{run} holds a {schema}, not a {self.noun}.")
        return found[1]

    def _make_way(self, run: str, wanted: Settings) -> Settings:
        found = self._read_settings(run)
        if found is None or found.get("created_by") == wanted["created_by"]:
            return wanted
        journal, _ = Journal.open(journal_path(run), kind=self.schema, version=VERSION)
        journal.close()  # Opening it has shown that no controller holds it.
        return {**wanted, "replaces": _move_aside(run)}

    def _settle(self, run: str, wanted: Settings, resume: Resume) -> tuple[Settings, bool]:
        found = self._read_settings(run)
        if found is None:
            if resume == "must":
                raise self.error(
                    f"resume='must', but there is no {self.noun} in {run}. Check `name` and `storage`."
                )
            drawn = {"seed": int.from_bytes(os.urandom(4))} if wanted.get("seed", 0) is None else {}
            return {**wanted, **drawn}, True
        self.check_resumable(run, found, wanted, resume)
        return found, False


def changed(found: Settings, wanted: Settings, names: list[str]) -> list[str]:
    return [f"{n} was {found[n]!r} and is now {wanted[n]!r}" for n in names if found[n] != wanted[n]]


def _move_aside(run: str) -> str:
    """Rename a run so that another can take its name, and return the new name."""
    target = f"{run}-replaced-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    if is_url(run):
        # Until all is copied nothing is deleted, and the folder is a run until `run.json` goes, last.
        paths = remote_files.files_under(run)
        remote_files.for_each(lambda path: remote_files.copy(f"{run}/{path}", f"{target}/{path}"), paths)
        remote_files.for_each(lambda path: remote_files.delete(f"{run}/{path}"), set(paths) - {"run.json"})
        remote_files.delete(f"{run}/run.json")
    else:
        os.rename(run, target)
        sync_path(os.path.dirname(run))
    return target.rpartition("/")[2]
