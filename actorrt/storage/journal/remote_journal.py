"""A journal on remote storage: the same segments, but one for each sync, since objects cannot grow.

Every segment is created exclusively. So once a new holder has written its first, an earlier holder
can add nothing, even if it has not yet noticed the new epoch.
"""

import os
import threading
from collections import deque
from collections.abc import Sequence
from typing import Any, Self

from actorrt.storage import remote_files
from actorrt.storage.journal.lease import Lease
from actorrt.storage.journal.segments import (
    JournalBusy,
    JournalError,
    pack_batch,
    pack_segment,
    read_segments,
    segment_numbers,
    segment_path,
)
from actorrt.storage.remote_files import Superseded

_TAKEOVER_TRIES = 5

_held: list["RemoteJournal"] = []


class RemoteJournal:
    """A `Journal` in which a batch survives SIGKILL only after `sync`."""

    def __init__(self, folder: str, kind: str, version: int, lease: Lease) -> None:
        self.folder = folder
        self.segment = 0
        self.size_bytes = 0
        self._header = {"kind": kind, "version": version, "epoch": lease.epoch}
        self._lease = lease
        self._batches: deque[tuple[bytes, int]] = deque()  # Packed, with their numbers of records.
        self._files: deque[tuple[str, bytes]] = deque()
        self._sync_guard = threading.Lock()
        self._closed = False

    @classmethod
    def open(cls, folder: str | os.PathLike[str], *, kind: str, version: int) -> tuple[Self, list[Any]]:
        lease = Lease.claim(folder := os.fspath(folder))
        if lease is None:
            raise JournalBusy(f"Another process is writing the journal in {folder}. Stop it first.")
        journal = cls(folder, kind, version, lease)
        try:
            for _ in range(_TAKEOVER_TRIES):  # The earlier holder may slip in one more segment.
                records, journal.segment, journal.size_bytes = read_remote(folder, kind, version)
                if lease.is_lost():
                    raise JournalBusy(f"Another process has just taken the journal in {folder}.")
                if journal._add_segment([]):
                    _held.append(journal)
                    return journal, records
            blocked = segment_path(folder, journal.segment + 1)
            raise JournalError(f"The journal segment {blocked} is damaged. Restore it from a copy.")
        except BaseException:
            journal.close()
            raise

    @property
    def records_at_risk(self) -> int:
        return sum(count for _, count in self._batches.copy())

    def append(self, records: Sequence[Any]) -> None:
        if self._lease.known_lost:
            raise Superseded
        if records:
            self._batches.append((pack_batch(records), len(records)))

    def write_with_next_sync(self, url: str, data: bytes) -> None:
        self._files.append((url, data))

    def sync(self) -> None:
        """Upload what was appended, and raise unless this is still the journal's holder."""
        with self._sync_guard:
            if self._closed:
                return
            batches = [batch for batch, _ in self._batches.copy()]
            if self._lease.is_lost():
                raise Superseded
            files = dict(self._files.popleft() for _ in range(len(self._files)))
            remote_files.for_each(lambda url: remote_files.write(url, files[url]), files)
            if batches and not self._add_segment(batches):
                raise Superseded
            for _ in batches:
                self._batches.popleft()

    def close(self) -> None:
        with self._sync_guard:
            self._closed = True
        if self in _held:
            _held.remove(self)
        self._lease.release()

    def _add_segment(self, batches: list[bytes]) -> bool:
        header = {**self._header, "previous_bytes": self.size_bytes if self.segment else None}
        data = pack_segment(header, batches)
        if not remote_files.create(segment_path(self.folder, self.segment + 1), data):
            return False
        self.segment, self.size_bytes = self.segment + 1, len(data)
        return True


def read_remote(folder: str, kind: str, version: int, after: int = 0) -> tuple[list[Any], int, int]:
    numbers = [number for number in segment_numbers(remote_files.names_in(folder)) if number > after]
    urls = [segment_path(folder, number) for number in numbers]
    segments = dict(zip(urls, remote_files.for_each(remote_files.read, urls), strict=True))
    return read_segments(folder, numbers, segments.__getitem__, kind, version, after)


def journal_over(url: str) -> RemoteJournal | None:
    """The journal by which this process holds the run that `url` lies in."""
    inside = (journal for journal in _held[::-1] if url.startswith(journal.folder.rpartition("/")[0] + "/"))
    return next(inside, None)
