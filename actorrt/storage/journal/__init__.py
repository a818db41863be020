"""An append-only log of msgpack records: the truth of a head, a sweep or a training run.

A journal is a folder of numbered segments. Each writer, and each compaction, starts the next one.

    segment = MAGIC, format version, frame([header]), frame(batch)...
    frame   = MARK, payload length, CRC-32, payload (a msgpack array of records)

A batch is one frame, so it survives whole or not at all. A header says how many bytes of the
previous segment count, which tells that segment's torn tail from damage and shuts out a writer that
should have stopped. A header that names no previous segment makes all earlier ones obsolete.

This module is on the start-up path: keep its imports light.
"""

from __future__ import annotations

import _thread
import fcntl
import os
import struct
import time
from zlib import crc32

import msgpack

from actorrt._util.unpacking import unpack_bounded
from actorrt.errors import ActorrtError
from actorrt.storage.files import is_url, read_file, sync_descriptor, sync_folders_above, sync_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from typing import Any

FORMAT_VERSION = 1

_MAGIC = b"actorrt journal\n"
_PREAMBLE = struct.Struct("<16sI")
_MARK = b"\xc1JRN"  # msgpack never emits 0xc1 as a type byte, so the mark is rare inside payloads.
_FRAME = struct.Struct("<4sQI")
_SUFFIX = ".seg"
_RESCANS_MAX = 16
_LOCK_TRIES = 500
_LOCK_RETRY_S = 0.01


class JournalError(ActorrtError):
    """A journal is damaged, too new, or of another kind."""


class JournalBusy(JournalError):
    """Another live writer holds the journal."""


class Journal:
    """The one writer of a journal. Get it from `Journal.open`.

    `sync` may be called from any thread; everything else belongs to one.
    """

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

    @classmethod
    def open(
        cls, folder: str | os.PathLike[str], *, kind: str, version: int, private: bool = False
    ) -> tuple[Journal, list[Any]]:
        """Create or take over a journal, and return it with the records it holds.

        `kind` and `version` name the caller's record schema. `private` hides the files from other users.
        """
        folder = os.fspath(folder)
        if is_url(folder):
            from actorrt.storage.journal.remote_journal import RemoteJournal

            return RemoteJournal.take(folder, kind, version)
        mode = 0o600 if private else 0o666
        os.makedirs(folder, 0o700 if private else 0o777, exist_ok=True)
        journal = cls(folder, kind, version, mode, _lock(folder, mode))
        try:
            records, last, last_bytes = _read_folder(folder, kind, version)
            if last:
                # The caller will act on these records, which a killed writer may never have synced.
                sync_path(segment_path(folder, last))
                sync_folders_above(segment_path(folder, last))
            journal._start_segment(last + 1, last_bytes if last else None, [])
        except BaseException:
            journal.close()
            raise
        return journal, records

    @property
    def records_at_risk(self) -> int:
        """How many of the last records would be lost if this process were killed now."""
        return 0

    def append(self, records: Sequence[Any]) -> None:
        """Write a batch with one system call. It then survives SIGKILL; after `sync`, a power cut too."""
        if not records:
            return
        frame = _frame(pack_batch(records), self.size_bytes)
        # Writing at an offset lets the next batch cover whatever a failed one (a full disk) left.
        _write_at(self._fd, frame, self.size_bytes)
        self.size_bytes += len(frame)

    def sync(self) -> None:
        """Return once every batch appended before this call is on the disk."""
        with self._fd_guard:
            if self._fd < 0:
                return
            sync_descriptor(self._fd)
            if not self._folder_synced:
                sync_path(self.folder)
                sync_folders_above(self.folder)
                self._folder_synced = True

    def compact(self, records: Iterable[Any]) -> None:
        """Atomically and durably replace everything in the journal with `records`."""
        self._start_segment(self.segment + 1, None, records, durable=True)
        for number in segment_numbers(os.listdir(self.folder)):
            if number < self.segment:
                os.unlink(segment_path(self.folder, number))

    def close(self) -> None:
        """Let go of the journal, without syncing it."""
        with self._fd_guard:
            for fd in (self._fd, self._lock_fd):
                if fd >= 0:
                    os.close(fd)
            self._fd = self._lock_fd = -1

    def _start_segment(
        self, number: int, previous_bytes: int | None, records: Iterable[Any], durable: bool = False
    ) -> None:
        draft = os.path.join(self.folder, "next.tmp")
        fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, self._mode)
        try:
            start = pack_segment({**self._header, "previous_bytes": previous_bytes}, [])
            _write_at(fd, start, 0)
            size = len(start)
            for record in records:  # A frame each, so that a snapshot is never in memory twice.
                frame = _frame(pack_batch([record]), size)
                _write_at(fd, frame, size)
                size += len(frame)
            if durable:
                sync_descriptor(fd)
            os.rename(draft, segment_path(self.folder, number))
        except BaseException:
            os.close(fd)
            os.unlink(draft)
            raise
        with self._fd_guard:
            if self._fd >= 0:
                os.close(self._fd)
            self._fd, self.segment, self.size_bytes = fd, number, size
        if durable:
            sync_path(self.folder)


def read_journal(folder: str | os.PathLike[str], *, kind: str, version: int) -> list[Any]:
    """Return a journal's records without changing it. Its writer may be alive."""
    if is_url(folder := os.fspath(folder)):
        from actorrt.storage.journal.remote_journal import read_remote

        return read_remote(folder, kind, version)[0]
    return _read_folder(folder, kind, version)[0]


def _lock(folder: str, mode: int) -> int:
    fd = os.open(os.path.join(folder, "lock"), os.O_RDWR | os.O_CREAT, mode)
    for _ in range(_LOCK_TRIES):
        if _try_lock(fd, fcntl.LOCK_EX):
            return fd
        if not _try_lock(fd, fcntl.LOCK_SH):
            break
        fcntl.flock(fd, fcntl.LOCK_UN)  # It was only a glance from `is_locked`.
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


def pack_batch(records: Sequence[Any]) -> bytes:
    payload: bytes = msgpack.packb(records, unicode_errors="surrogatepass")
    return payload


def pack_segment(header: dict[str, Any], batches: Iterable[bytes]) -> bytes:
    data = bytearray(_PREAMBLE.pack(_MAGIC, FORMAT_VERSION))
    for payload in (pack_batch([header]), *batches):
        data += _frame(payload, len(data))
    return bytes(data)


def _frame(payload: bytes, offset: int) -> bytes:
    return _FRAME.pack(_MARK, len(payload), _checksum(payload, offset)) + payload


def _checksum(payload: bytes | memoryview, offset: int) -> int:
    # Seeded with the offset, so that a frame is valid only where it was written.
    return crc32(payload, offset & 0xFFFFFFFF)


def _write_at(fd: int, data: bytes, offset: int) -> None:
    written = os.pwrite(fd, data, offset)
    while written < len(data):
        written += os.pwrite(fd, memoryview(data)[written:], offset + written)


def segment_path(folder: str, number: int) -> str:
    return os.path.join(folder, f"{number:08d}{_SUFFIX}")


def segment_numbers(names: Iterable[str]) -> list[int]:
    stems = (name.removesuffix(_SUFFIX) for name in names if name.endswith(_SUFFIX))
    return sorted(int(stem) for stem in stems if stem.isdecimal() and stem == f"{int(stem) or 1:08d}")


def _read_folder(folder: str, kind: str, version: int) -> tuple[list[Any], int, int]:
    return read_segments(folder, segment_numbers(os.listdir(folder)), read_file, kind, version)


def read_segments(
    folder: str, numbers: list[int], read: Callable[[str], bytes], kind: str, version: int, after: int = 0
) -> tuple[list[Any], int, int]:
    """Return the records, the last segment's number (0 if there is none) and its valid length.

    The segments up to `after` have been read before, and are not among `numbers`.
    """
    present = set(numbers)
    last = _Segment(folder, numbers[-1], read) if numbers else None
    if last is not None and last.is_stillborn():
        numbers.pop()
        last = _Segment(folder, numbers[-1], read) if numbers else None
    if last is None:
        return [], 0, 0
    previous_bytes = last.read_header(kind, version)
    parts = [last.read_records(None)]
    number = numbers[-1]
    while previous_bytes is not None and not (after and number == after + 1):
        number -= 1
        if number not in present:
            raise JournalError(f"The journal segment {segment_path(folder, number)} is missing.")
        segment, length = _Segment(folder, number, read), previous_bytes
        previous_bytes = segment.read_header(kind, version)
        parts.append(segment.read_records(length))
    return [record for part in reversed(parts) for record in part], numbers[-1], last.offset


def read_rest(folder: str, number: int, offset: int) -> tuple[list[Any], int]:
    """The records that the last segment on a disk has gained past `offset`, and its valid length."""

    def read(path: str) -> bytes:
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read()

    segment = _Segment(folder, number, read, offset)
    return segment.read_records(None), segment.offset


class _Segment:
    """A cursor over the bytes of one segment, of which `read` gives those from `start` on."""

    def __init__(self, folder: str, number: int, read: Callable[[str], bytes], start: int = 0) -> None:
        self.path = segment_path(folder, number)
        self.data = read(self.path)
        self.offset = start or _PREAMBLE.size
        self._start = start
        self._checked_bytes = 0

    def is_stillborn(self) -> bool:
        """Whether a power cut came before the header reached the disk."""
        preamble = _PREAMBLE.pack(_MAGIC, FORMAT_VERSION)
        written = self.data[: len(preamble)].rstrip(b"\0")  # The file's length may have got there first.
        return preamble.startswith(written) and not self._has_frame_from(self.offset)

    def read_header(self, kind: str, version: int) -> int | None:
        """Check that we understand this segment, and return how much of the previous one counts."""
        if len(self.data) < _PREAMBLE.size or not self.data.startswith(_MAGIC):
            raise self._damage(0)
        self._check_version("journal format", _PREAMBLE.unpack_from(self.data)[1], FORMAT_VERSION)
        match self._next_batch():
            case [{"kind": str(found_kind), "version": int(found_version)} as header]:
                if found_kind != kind:
                    raise JournalError(f"{self.path} is the journal of a {found_kind}, not of a {kind}.")
                self._check_version(f"{kind} format", found_version, version)
                if isinstance(previous_bytes := header.get("previous_bytes", ""), int | None):
                    return previous_bytes
        raise self._damage(_PREAMBLE.size)

    def read_records(self, length: int | None) -> list[Any]:
        """Read exactly `length` bytes or, for the last segment, up to its torn tail."""
        records: list[Any] = []
        while self.offset < (self._start + len(self.data) if length is None else length):
            batch = self._next_batch()
            if batch is None:
                if length is not None or self._has_frame_from(self.offset):
                    raise self._damage(self.offset)
                break
            records += batch
        if length not in (None, self.offset):
            raise self._damage(length)
        return records

    def _next_batch(self) -> list[Any] | None:
        payload = self._payload_at(self.offset)
        if payload is None:
            return None
        try:
            batch = unpack_bounded(payload, strict_map_key=False)
        except ValueError:
            batch = None
        if not isinstance(batch, list):
            raise self._damage(self.offset)
        self.offset += _FRAME.size + len(payload)
        return batch

    def _payload_at(self, offset: int) -> memoryview | None:
        start = offset - self._start + _FRAME.size
        if start > len(self.data):
            return None
        mark, length, checksum = _FRAME.unpack_from(self.data, start - _FRAME.size)
        if mark != _MARK or not 0 < length <= len(self.data) - start:
            return None
        payload = memoryview(self.data)[start : start + length]
        self._checked_bytes += length
        return payload if _checksum(payload, offset) == checksum else None

    def _has_frame_from(self, offset: int) -> bool:
        index = offset - self._start
        while (index := self.data.find(_MARK, index)) >= 0:
            if self._payload_at(self._start + index) is not None:
                return True
            if self._checked_bytes > _RESCANS_MAX * len(self.data):
                raise self._damage(offset)  # False frames that overlap would cost quadratic time.
            index += 1
        return False

    def _check_version(self, what: str, found: int, known: int) -> None:
        if found > known:
            raise JournalError(
                f"{self.path} is in {what} {found}, but this actorrt reads up to {known}. Upgrade actorrt."
            )

    def _damage(self, offset: int) -> JournalError:
        return JournalError(
            f"The journal segment {self.path} is damaged at byte {offset}. Restore it from a copy."
        )
