"""The files of a journal, and how they are read.

A journal is a folder of numbered segments. Each writer, and each compaction, starts the next one.

    segment = MAGIC, format version, frame([header]), frame(batch)...
    frame   = MARK, payload length, CRC-32, payload (a msgpack array of records)

A batch is one frame, so it survives whole or not at all. A header says how many bytes of the
previous segment count, which tells that segment's torn tail from damage and shuts out a writer that
should have stopped. A header that names no previous segment makes all earlier ones obsolete.
"""

import os
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from zlib import crc32

import msgpack

from actorrt._util.unpacking import unpack_bounded
from actorrt.errors import ActorrtError

FORMAT_VERSION = 1

_MAGIC = b"actorrt journal\n"
_PREAMBLE = struct.Struct("<16sI")
_MARK = b"\xc1JRN"  # msgpack never emits 0xc1 as a type byte, so the mark is rare inside payloads.
_FRAME = struct.Struct("<4sQI")
_SUFFIX = ".seg"
_RESCANS_MAX = 16


class JournalError(ActorrtError):
    """A journal is damaged, too new, or of another kind."""


class JournalBusy(JournalError):
    """Another live writer holds the journal."""


def pack_batch(records: Sequence[Any]) -> bytes:
    payload: bytes = msgpack.packb(records, unicode_errors="surrogatepass")
    return payload


def pack_segment(header: dict[str, Any], batches: Iterable[bytes]) -> bytes:
    data = bytearray(_PREAMBLE.pack(_MAGIC, FORMAT_VERSION))
    for payload in (pack_batch([header]), *batches):
        data += pack_frame(payload, len(data))
    return bytes(data)


def pack_frame(payload: bytes, offset: int) -> bytes:
    return _FRAME.pack(_MARK, len(payload), _checksum(payload, offset)) + payload


def _checksum(payload: bytes | memoryview, offset: int) -> int:
    # Seeded with the offset, so that a frame is valid only where it was written.
    return crc32(payload, offset & 0xFFFFFFFF)


def segment_path(folder: str, number: int) -> str:
    return os.path.join(folder, f"{number:08d}{_SUFFIX}")


def segment_numbers(names: Iterable[str]) -> list[int]:
    stems = (name.removesuffix(_SUFFIX) for name in names if name.endswith(_SUFFIX))
    return sorted(int(stem) for stem in stems if stem.isdecimal() and stem == f"{int(stem) or 1:08d}")


def read_segments(
    folder: str, numbers: list[int], read: Callable[[str], bytes], kind: str, version: int, after: int = 0
) -> tuple[list[Any], int, int]:
    """Return the records, the last segment's number (0 if there is none) and its valid length.

    The segments up to `after` have been read before, and are not among `numbers`.
    """
    present = set(numbers)
    last = _Segment(folder, numbers[-1], read) if numbers else None
    if last is not None and last.has_no_header():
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

    def has_no_header(self) -> bool:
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
