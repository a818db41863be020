"""Creating a run's folder, or taking over one whose settings match."""

import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from actorrt.errors import ActorrtError
from actorrt.runs.replacing import move_aside
from actorrt.storage.damage import damage_named
from actorrt.storage.faults import FULL_DISK
from actorrt.storage.files import is_url
from actorrt.storage.journal import Journal, JournalBusy, JournalError, read_journal
from actorrt.storage.remote_files import Superseded
from actorrt.storage.run_folder import RunFolderError, journal_path, read_settings, write_settings

Resume = Literal["auto", "never", "must", "changed", "restart"]
Settings = dict[str, Any]
Record = list[Any]


class _Foldable(Protocol):
    def apply(self, record: Record) -> object: ...


_Ledger = TypeVar("_Ledger", bound=_Foldable)


class RunKind(NamedTuple):
    name: str  # In its files, and in messages.
    version: int  # Of its records.
    error: type[ActorrtError]
    changes: Callable[[Settings, Settings], list[str]]  # From the stored settings, which forbid a resume.
    is_resumable: bool = True  # Whether its caller can name it, and so take it up again.

    @property
    def rerun_advice(self) -> str:
        return f"Run it again{' with that name and storage to resume it' * self.is_resumable}."

    def open(self, run: str, wanted: Settings, resume: Resume) -> tuple[Settings, Journal, list[Record]]:
        """Hold the run, and return the settings in force, its journal and the records so far.

        `wanted["created_by"]` names the user's call, so a restarted controller knows the run as its own.
        """
        try:
            if resume == "restart":
                wanted = self._make_way(run, wanted)
            self._settle(run, wanted, resume)  # Refuse before touching anything.
            journal, records = Journal.open(journal_path(run), kind=self.name, version=self.version)
            try:
                settings, is_new = self._settle(run, wanted, resume)
                if is_new:
                    if records:
                        raise self.error(
                            f"{run} has a journal but has lost its run.json. Restore it from a copy."
                        )
                    write_settings(run, self.name, settings)
            except BaseException:
                journal.close()
                raise
        except JournalBusy:
            lease = " If its machine is lost, try again in a minute." if is_url(run) else ""
            raise self.error(
                f"The {self.name} in {run} is still running. Stop it, or choose another name.{lease}"
            ) from None
        except (RunFolderError, JournalError) as error:
            raise self.error(str(error)) from None
        except OSError as error:
            fix = "Check its bucket, endpoint and credentials" if is_url(run) else "Choose another `storage`"
            if error.errno in FULL_DISK:
                fix = "Free some space there, then run it again"
            raise self.error(f"Cannot keep the {self.name} in {run}: {error}. {fix}.") from None
        return settings, journal, records

    def read(self, run: str) -> tuple[Settings, list[Record]]:
        """Without holding it."""
        try:
            if (settings := read_settings(run, self.name)) is None:
                raise self.error(
                    f"There is no {self.name} in {run}. Give the run's own folder: <storage>/<name>."
                )
            return settings, self.read_records(run)
        except (RunFolderError, JournalError, OSError) as error:
            raise self.error(str(error)) from None

    def fold(
        self,
        make: Callable[[str, Settings], _Ledger],
        run: str,
        settings: Settings,
        records: Iterable[Record],
    ) -> _Ledger:
        """The ledger that stored settings and records give."""
        with damage_named(f"{run}/run.json", self.error):
            ledger = make(run, settings)
        with damage_named(f"The journal of {run}", self.error):
            for record in records:
                ledger.apply(record)
        return ledger

    def read_records(self, run: str) -> list[Record]:
        return read_journal(journal_path(run), kind=self.name, version=self.version)

    def check_resumable(self, run: str, found: Settings, wanted: Settings, resume: Resume) -> None:
        with damage_named(f"{run}/run.json", self.error):
            is_own, changes = found["created_by"] == wanted["created_by"], self.changes(found, wanted)
        if resume == "never" and not is_own:
            raise self.error(
                f"resume='never', but {run} already holds a {self.name}. Choose another name, or delete it."
            )
        if changes:
            raise self.error(
                f"Cannot resume the {self.name} in {run}: {'; '.join(changes)}. "
                'Undo that, or begin anew with resume="restart", which keeps the old run under another name.'
            )

    def explain_halt(self, run: str, error: Exception) -> Exception:
        if not isinstance(error, OSError):
            return error
        if isinstance(error, Superseded):
            return self.error(f"The {self.name} in {run} stops here: {error.strerror}.")
        return self.error(f"Cannot write to {run}: {error}. Fix that first. {self.rerun_advice}")

    def _make_way(self, run: str, wanted: Settings) -> Settings:
        found = read_settings(run, self.name)
        if found is None or found.get("created_by") == wanted["created_by"]:
            return wanted
        journal, _ = Journal.open(journal_path(run), kind=self.name, version=self.version)
        journal.close()  # Opening it has shown that no controller holds it.
        return {**wanted, "replaces": move_aside(run)}

    def _settle(self, run: str, wanted: Settings, resume: Resume) -> tuple[Settings, bool]:
        found = read_settings(run, self.name)
        if found is None:
            if resume == "must":
                raise self.error(
                    f"resume='must', but there is no {self.name} in {run}. Check `name` and `storage`."
                )
            drawn = {"seed": int.from_bytes(os.urandom(4))} if wanted.get("seed", 0) is None else {}
            return {**wanted, **drawn}, True
        self.check_resumable(run, found, wanted, resume)
        return found, False


def announce_replacement(run: str, found: Settings, wanted: Settings) -> None:
    if found.get("replaces") and found["created_by"] == wanted["created_by"]:
        print(f"The run that was in {run} is kept as {found['replaces']}, beside it.", file=sys.stderr)


def changed(found: Settings, wanted: Settings, names: list[str]) -> list[str]:
    return [f"{n} was {found[n]!r} and is now {wanted[n]!r}" for n in names if found[n] != wanted[n]]
