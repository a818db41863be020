"""How much disk runs take, and removing them or their surplus checkpoints."""

import asyncio
import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from typing import NamedTuple

from actorrt.catalog.control import RESTART_S_MAX, follow, may_be_live
from actorrt.catalog.reader import RunReader, read_run
from actorrt.elastic.ledger import ElasticLedger
from actorrt.elastic.records import CheckpointsDiscarded
from actorrt.errors import ActorrtError
from actorrt.gang.retention import CheckpointManager
from actorrt.runs.cancel_requests import request_prefix
from actorrt.runs.records import VERSION, Record
from actorrt.storage import remote_files
from actorrt.storage.checkpoint import checkpoint_store
from actorrt.storage.files import is_url
from actorrt.storage.journal import Journal, JournalBusy
from actorrt.storage.run_folder import journal_path, names_in
from actorrt.tune.ledger import SweepLedger
from actorrt.tune.records import TrialCheckpointsDiscarded
from actorrt.wire.codec import encode

# What actorrt puts in a run's folder. The journal and run.json go last, so a removal can be repeated.
_OWN_NAMES = ("trials", "groups", "results", "source", "tensorboard", "nonce")


class Surplus(NamedTuple):
    """Checkpoints in one folder that are neither the latest nor the best, and that no trial starts from."""

    folder: str
    names: list[str]
    record: Record  # Which gives them up.


def size_of(location: str) -> int:
    """In bytes. Links are not followed."""
    if is_url(location):
        paths = remote_files.files_under(location)
        return sum(remote_files.for_each(lambda path: remote_files.size(f"{location}/{path}"), paths))
    total = 0
    for folder, _, names in os.walk(location):
        for name in names:
            with contextlib.suppress(FileNotFoundError):  # A live run has just deleted it.
                total += os.lstat(os.path.join(folder, name)).st_size
    return total


def is_live(reader: RunReader) -> bool:
    """A run that has only just lost its controller is watched, until one could have come back."""
    deadline_s = time.monotonic() + RESTART_S_MAX
    asyncio.run(follow(reader, until=lambda: reader.summary.is_live or time.monotonic() > deadline_s))
    return may_be_live(reader)


def why_to_keep(reader: RunReader) -> str | None:
    if os.path.islink(reader.run):  # Such as `latest`. The run is removed only under its own name.
        return "a link"
    return "live" if is_live(reader) else None


def surplus_of(reader: RunReader) -> list[Surplus]:
    ledger, found = reader.summary.ledger, []
    if isinstance(ledger, SweepLedger):
        for trial in ledger.states:
            if names := [name for name in _spare(trial.checkpoints) if name not in trial.lent]:
                found.append(Surplus(trial.folder, names, TrialCheckpointsDiscarded(trial.number, names)))
    elif isinstance(ledger, ElasticLedger):
        for name in _spare(ledger.checkpoints):
            folder = ledger.folder_of(ledger.checkpoints.kept[name])
            found.append(Surplus(folder, [name], CheckpointsDiscarded([name])))
    return found


def remove_surplus(listed: RunReader) -> None:
    with _held(listed) as (reader, journal):
        surplus = surplus_of(reader)
        journal.append([encode(it.record) for it in surplus])
        journal.sync()  # Or a power cut could leave a journal that names files which are gone.
        for it in surplus:
            checkpoint_store.delete(it.folder, it.names)


def remove_run(listed: RunReader) -> list[str]:
    """Returns the names in its folder that are not the run's, which are left."""
    run = listed.run
    requests = tuple(request_prefix(call.call_id) for call in listed.summary.ledger.calls)
    with _held(listed):
        for name in names_in(run):
            if name in _OWN_NAMES or name.startswith(requests):
                _delete(f"{run}/{name}")
    # In this order the folder stays a run that can be read, and removed again, if this is cut short.
    for name in sorted(names_in(journal_path(run)), reverse=True):
        _delete(f"{journal_path(run)}/{name}")
    _delete(f"{run}/run.json")
    _delete(journal_path(run))
    if not (others := names_in(run)) and not is_url(run):
        os.rmdir(run)
    return others


def _spare(checkpoints: CheckpointManager) -> list[str]:
    needed = (checkpoints.latest, checkpoints.best)
    return [name for name, checkpoint in checkpoints.kept.items() if checkpoint not in needed]


@contextlib.contextmanager
def _held(listed: RunReader) -> Iterator[tuple[RunReader, Journal]]:
    """Hold the run as a controller would, unless it has been taken up or replaced since it was listed."""
    reader = read_run(listed.run)
    is_same = reader.summary.ledger.calls == listed.summary.ledger.calls
    with contextlib.suppress(JournalBusy):
        if is_same and not is_live(reader):
            journal, _ = Journal.open(journal_path(reader.run), kind=reader.kind.schema, version=VERSION)
            with contextlib.closing(journal):
                yield reader, journal
                return
    raise ActorrtError(f"The run in {listed.run} has been resumed, so nothing was removed from it.")


def _delete(location: str) -> None:
    if is_url(location):
        remote_files.delete_under(location)
        remote_files.delete(location)
    elif os.path.isdir(location) and not os.path.islink(location):
        shutil.rmtree(location)
    else:
        os.unlink(location)
