"""A journal on a disk. A file lock shows who writes it."""

import _thread
import fcntl
import os
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, Self

from actorrt._util.descriptors import write_at
from actorrt.storage.files import read_file, sync_descriptor, sync_folders_above, sync_path
from actorrt.storage.journal.draft import Draft
from actorrt.storage.journal.segments import (
    JournalBusy,
    pack_batch,
    pack_frame,
    read_segments,
    segment_numbers,
    segment_path,
)

_LOCK_TRIES = 500
_LOCK_RETRY_S = 0.01


class LocalJournal:
    """A `Journal` that can also be compacted."""

    def __init__(self, folder: str, kind: str, version: int, mode: int, lock_fd: int) -> None:
        self.folder = folder
        self.segment = 0
        self.size_bytes = 0  # Of the current segment; compact when it has grown too much.
        self._header = {"kind": kind, "version": version}
        self._mode = mode
        self._lock_fd = lock_fd
        self._fd = -1
        self._fd_guard = _thread.allocate_lock()
        self._folder_synced = False
        self._compacted: Draft | None = None  # While a compaction is under way.

    @classmethod
    def open(
        cls, folder: str | os.PathLike[str], *, kind: str, version: int, private: bool = False
    ) -> tuple[Self, list[Any]]:
        """As `Journal.open`. `private` hides the files from other users."""
        folder = os.fspath(folder)
        mode = 0o600 if private else 0o666
        os.makedirs(folder, 0o700 if private else 0o777, exist_ok=True)
        journal = cls(folder, kind, version, mode, _lock(folder, mode))
        try:
            records, last, last_bytes = read_local(folder, kind, version)
            if last:
                # The caller will act on these records, which a killed writer may never have synced.
                sync_path(segment_path(folder, last))
                sync_folders_above(segment_path(folder, last))
            with journal._draft(last_bytes if last else None) as draft:
                journal._switch_to(draft, last + 1)
        except BaseException:
            journal.close()
            raise
        return journal, records

    @property
    def records_at_risk(self) -> int:
        return 0

    def append(self, records: Sequence[Any]) -> None:
        """Write a batch with one system call. It then survives SIGKILL; after `sync`, a power cut too."""
        if not records:
            return
        frame = pack_frame(batch := pack_batch(records), self.size_bytes)
        # Writing at an offset lets the next batch cover whatever a failed one (a full disk) left.
        write_at(self._fd, frame, self.size_bytes)
        self.size_bytes += len(frame)
        if self._compacted:
            self._compacted.backlog.append(batch)

    def sync(self) -> None:
        with self._fd_guard:
            if self._fd < 0:
                return
            sync_descriptor(self._fd)
            if not self._folder_synced:
                sync_path(self.folder)
                sync_folders_above(self.folder)
                self._folder_synced = True

    def compact(self, records: Iterable[Any]) -> Generator[Callable[[], None] | None, None, None]:
        """Atomically and durably replace all that the journal holds at the first step with `records`.

        It works in short steps, between which the caller may append. A step that yields a function needs it
        called before the next. That waits for the disk, and may run on another thread.
        """
        with self._draft(None) as draft:
            self._compacted = draft
            try:
                batches = (pack_batch([record]) for record in records)
                while draft.write_piece(batches):
                    yield None
                yield draft.sync
                yield draft.sync  # What was appended during the long first wait.
                draft.sync()
                self._switch_to(draft, self.segment + 1)
            finally:
                self._compacted = None
        sync_path(self.folder)
        yield self._remove_obsolete_segments

    def _remove_obsolete_segments(self) -> None:
        for number in segment_numbers(os.listdir(self.folder)):
            if number < self.segment:
                os.unlink(segment_path(self.folder, number))

    def close(self) -> None:
        with self._fd_guard:
            for fd in (self._fd, self._lock_fd):
                if fd >= 0:
                    os.close(fd)
            self._fd = self._lock_fd = -1

    def close_in_child(self) -> None:
        """After a fork: leave the lock to the parent alone."""
        self._fd_guard = _thread.allocate_lock()  # Another thread of the parent may have held it.
        self.close()

    def _draft(self, previous_bytes: int | None) -> Draft:
        return Draft(self.folder, {**self._header, "previous_bytes": previous_bytes}, self._mode)

    def _switch_to(self, draft: Draft, number: int) -> None:
        fd = draft.publish(segment_path(self.folder, number))
        with self._fd_guard:
            former, self._fd, self.segment, self.size_bytes = self._fd, fd, number, draft.size_bytes
            if former >= 0:
                os.close(former)


def _lock(folder: str, mode: int) -> int:
    fd = os.open(os.path.join(folder, "lock"), os.O_RDWR | os.O_CREAT, mode)
    for _ in range(_LOCK_TRIES):
        if _try_lock(fd, fcntl.LOCK_EX):
            return fd
        if not _try_lock(fd, fcntl.LOCK_SH):
            break
        fcntl.flock(fd, fcntl.LOCK_UN)  # The lock was held only briefly, by `is_locked`.
        time.sleep(_LOCK_RETRY_S)
    os.close(fd)
    raise JournalBusy(f"Another process is writing the journal in {folder}. Stop it first.")


def is_locked(folder: str) -> bool:
    """Whether a journal on a disk has a live writer."""
    try:
        with open(os.path.join(folder, "lock"), "rb") as file:
            return not _try_lock(file.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _try_lock(fd: int, operation: int) -> bool:
    try:
        fcntl.flock(fd, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # Some cluster file systems have no locks. The headers still shut out an older writer.
    return True


def read_local(folder: str, kind: str, version: int) -> tuple[list[Any], int, int]:
    return read_segments(folder, segment_numbers(os.listdir(folder)), read_file, kind, version)
