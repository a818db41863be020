"""Creating a sweep's folder, or taking over one whose settings match."""

import os
from typing import Any, Literal

from actorrt.storage.faults import FULL_DISK
from actorrt.storage.files import is_url
from actorrt.storage.journal import Journal, JournalBusy, JournalError
from actorrt.storage.run_folder import RunFolderError, journal_path, read_settings, write_settings
from actorrt.tune.errors import TuneError
from actorrt.tune.ledger import RECORDS_VERSION, RUN_KIND, Record

Resume = Literal["auto", "never", "must"]
Settings = dict[str, Any]


def open_run(run: str, wanted: Settings, resume: Resume) -> tuple[Settings, Journal, list[Record]]:
    """Hold the run, and return the settings in force, its journal and the records so far.

    `wanted["created_by"]` names the call to `tune.run`, so a restarted controller knows the run as its own.
    """
    try:
        _settle(run, wanted, resume)  # Refuse before touching anything.
        journal, records = Journal.open(journal_path(run), kind=RUN_KIND, version=RECORDS_VERSION)
        try:
            settings, is_new = _settle(run, wanted, resume)
            if is_new:
                if records:
                    raise TuneError(f"{run} has a journal but has lost its run.json. Restore it from a copy.")
                write_settings(run, RUN_KIND, settings)
        except BaseException:
            journal.close()
            raise
    except JournalBusy:
        lease = " If its machine is lost, try again in a minute." if is_url(run) else ""
        raise TuneError(
            f"The sweep in {run} is still running. Stop it, or choose another name.{lease}"
        ) from None
    except (RunFolderError, JournalError) as error:
        raise TuneError(str(error)) from None
    except OSError as error:
        fix = "Check its bucket, endpoint and credentials" if is_url(run) else "Choose another `storage`"
        if error.errno in FULL_DISK:
            fix = "Free some space there, then run it again"
        raise TuneError(f"Cannot keep the sweep in {run}: {error}. {fix}.") from None
    return settings, journal, records


def _settle(run: str, wanted: Settings, resume: Resume) -> tuple[Settings, bool]:
    found = read_settings(run, RUN_KIND)
    if found is None:
        if resume == "must":
            raise TuneError(f"resume='must', but there is no sweep in {run}. Check `name` and `storage`.")
        seed = int.from_bytes(os.urandom(4)) if wanted["seed"] is None else wanted["seed"]
        return {**wanted, "seed": seed}, True
    check_resumable(run, found, wanted, resume)
    return found, False


def check_resumable(run: str, found: Settings, wanted: Settings, resume: Resume) -> None:
    if resume == "never" and found["created_by"] != wanted["created_by"]:
        raise TuneError(
            f"resume='never', but {run} already holds a sweep. Choose another name, or delete it."
        )
    if changes := _changes(found, wanted):
        raise TuneError(
            f"Cannot resume the sweep in {run}: {'; '.join(changes)}. Undo that, or choose another name."
        )


def _changes(found: Settings, wanted: Settings) -> list[str]:
    names = ["metric", "mode", "checkpoints"] + ["seed"] * (wanted["seed"] is not None)
    changes = [
        f"{name} was {found[name]!r} and is now {wanted[name]!r}"
        for name in names
        if found[name] != wanted[name]
    ]
    old, new = found["space"], wanted["space"]
    for path in {**old, **new}:
        if old.get(path) != new.get(path):
            was, now = (_shorten(space.get(path, "absent")) for space in (old, new))
            changes.append(f"the space's {path!r} was {was} and is now {now}")
    if not changes and found["parameters"] != wanted["parameters"]:  # Their order decides the draws.
        changes.append(f"the space's parameters were in the order {', '.join(found['parameters'])}")
    return changes


def _shorten(text: str) -> str:
    return text if len(text) <= 300 else f"{text[:150]} ... {text[-150:]}"
