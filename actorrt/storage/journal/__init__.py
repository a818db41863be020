"""An append-only log of msgpack records, from which a head or a run rebuilds its state."""

import os
from collections.abc import Sequence
from typing import Any, Protocol

from actorrt.storage.files import is_url
from actorrt.storage.journal.local_journal import LocalJournal, read_local
from actorrt.storage.journal.segments import JournalBusy, JournalError

__all__ = ["Journal", "JournalBusy", "JournalError", "read_journal"]


class Journal(Protocol):
    """The one writer of a journal. Any thread may call `sync`, and only one may call the rest."""

    folder: str

    @staticmethod
    def open(folder: str | os.PathLike[str], *, kind: str, version: int) -> "tuple[Journal, list[Any]]":
        """Create or take over the journal at a path or a URL, and return it with its records.

        `kind` and `version` name the caller's record schema.
        """
        if is_url(folder := os.fspath(folder)):
            from actorrt.storage.journal.remote_journal import RemoteJournal

            return RemoteJournal.open(folder, kind=kind, version=version)
        return LocalJournal.open(folder, kind=kind, version=version)

    @property
    def records_at_risk(self) -> int:
        """How many of the last records would be lost if this process were killed now."""

    def append(self, records: Sequence[Any]) -> None:
        """Add a batch, which survives whole or not at all."""

    def sync(self) -> None:
        """Return once every batch that was appended before this call is durable."""

    def close(self) -> None:
        """Let go of the journal, without syncing it."""


def read_journal(folder: str | os.PathLike[str], *, kind: str, version: int) -> list[Any]:
    """Return a journal's records without changing it. Its writer may be alive."""
    if is_url(folder := os.fspath(folder)):
        from actorrt.storage.journal.remote_journal import read_remote

        return read_remote(folder, kind, version)[0]
    return read_local(folder, kind, version)[0]
