"""A map's committed results. They lie in small files beside its journal, so nothing reads them all at once.

Each file has the format of a journal's segment, and holds entries: `[number, digest, stored result]`.
"""

import io
import os
import sys
import types
from collections.abc import Iterator
from typing import Any

import cloudpickle

from actorrt._util.descriptors import write_at
from actorrt.actors.client.handle import ActorHandle
from actorrt.actors.client.placement_groups import PlacementGroup
from actorrt.actors.serialization import pickling
from actorrt.storage import remote_files
from actorrt.storage.files import is_url, read_file, sync_descriptor, sync_folders_above, sync_path
from actorrt.storage.journal import JournalError
from actorrt.storage.journal.segments import pack_batch, pack_frame, pack_segment, read_segments, segment_path
from actorrt.tasks.map_run.inputs import PLAIN
from actorrt.tasks.map_run.ledger import MapLedger, ResultsFiled
from actorrt.wire.references import Reference

FORMAT_VERSION = 1
FILE_BYTES_MAX = 4 << 20  # A larger result has a file of its own.
FILE_RESULTS_MAX = 10_000

_SCHEMA = "map's results"
_HEADER = {"kind": _SCHEMA, "version": FORMAT_VERSION, "previous_bytes": None}
_PIECE_BYTES = 1 << 30  # msgpack takes no string of 4 GiB.
_ENTRY_BYTES = 24

Entry = list[Any]


class _ResultPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        kind, script = type(obj), vars(sys.modules["__main__"])
        if issubclass(kind, (ActorHandle, Reference, PlacementGroup)):
            raise TypeError(f"it holds {obj!r}, which ends with the cluster")
        is_definition = kind is types.FunctionType or issubclass(kind, type)
        if is_definition and obj.__module__ == "__main__" and script.get(obj.__qualname__) is obj:
            return NotImplemented  # By name, so that a resumed script gets objects of its own classes.
        return super().reducer_override(obj)


def store(value: Any) -> Any:
    """A result as an entry holds it: a plain value as it is, and any other as its pickle, in pieces."""
    kind = type(value)
    if kind is int:
        if -(1 << 63) <= value < 1 << 64:
            return value
    elif kind in PLAIN and not ((kind is str or kind is bytes) and len(value) > FILE_BYTES_MAX):
        return value
    try:
        _ResultPickler(file := io.BytesIO(), 5).dump(value)
    except Exception as error:
        raise TypeError(
            f"A named map cannot keep this result: {error}. Return plain data, or leave out `name`."
        ) from None
    data = file.getvalue()
    return [data[start : start + _PIECE_BYTES] for start in range(0, len(data), _PIECE_BYTES)]


def load(stored: Any) -> Any:
    return pickling.load_stored(b"".join(stored)) if type(stored) is list else stored


def size_of(stored: Any) -> int:
    kind = type(stored)
    return _ENTRY_BYTES + (
        sum(map(len, stored)) if kind is list else len(stored) if kind in (str, bytes) else 0
    )


def _folder_of(run: str, call_id: str) -> str:
    return f"{run}/results/{call_id}"


def _read(run: str, call_id: str, file_number: int) -> list[Entry]:
    return read_segments(_folder_of(run, call_id), [file_number], read_file, _SCHEMA, FORMAT_VERSION)[0]


def _filed(call_id: str, file_number: int, numbers: list[int]) -> ResultsFiled:
    return ResultsFiled(call_id, file_number, len(numbers), min(numbers), max(numbers))


def unfiled(ledger: MapLedger) -> Iterator[ResultsFiled]:
    """The files on a disk that killed calls were still adding to. Their whole batches are committed."""
    last = {file.call_id: file.file_number for file in ledger.files}
    for call_id, _ in () if is_url(ledger.run) else ledger.calls:
        number = last.get(call_id, 0) + 1
        while os.path.exists(path := segment_path(_folder_of(ledger.run, call_id), number)):
            if entries := _read(ledger.run, call_id, number):
                sync_path(path)
                yield _filed(call_id, number, [entry[0] for entry in entries])
            number += 1


class ResultWriter:
    """Writes one call's files. The records in `filed` are for the journal."""

    def __init__(self, run: str, call_id: str) -> None:
        self.filed: list[ResultsFiled] = []
        self._call_id, self._folder = call_id, _folder_of(run, call_id)
        self._file_number = 1
        self._numbers: list[int] = []  # Of the items in the open file.
        self._fd = -1
        self._size_bytes = self._synced_bytes = 0

    def write(self, entries: list[Entry]) -> None:
        """On a disk they survive a kill once this returns, and on remote storage once `filed` is synced."""
        batch: list[Entry] = []
        room_bytes = FILE_BYTES_MAX - self._size_bytes
        for entry in entries:
            size = size_of(entry[2])
            if size > room_bytes or len(self._numbers) + len(batch) >= FILE_RESULTS_MAX:
                self._add(batch)
                self.finish_file()
                batch, room_bytes = [], FILE_BYTES_MAX
            batch.append(entry)
            room_bytes -= size
        self._add(batch)
        if is_url(self._folder):  # An object cannot grow.
            self.finish_file()

    def sync(self) -> None:
        if self._fd >= 0 and self._synced_bytes < self._size_bytes:
            sync_descriptor(self._fd)
            if not self._synced_bytes:
                sync_folders_above(segment_path(self._folder, self._file_number))
            self._synced_bytes = self._size_bytes

    def finish_file(self) -> None:
        if self._numbers:
            self.sync()  # Or a power cut could leave a journal that names results which are gone.
            self.close()
            self.filed.append(_filed(self._call_id, self._file_number, self._numbers))
            self._file_number, self._numbers = self._file_number + 1, []
            self._size_bytes = self._synced_bytes = 0

    def close(self) -> None:
        if self._fd >= 0:
            fd, self._fd = self._fd, -1
            os.close(fd)

    def _add(self, batch: list[Entry]) -> None:
        if not batch:
            return
        path = segment_path(self._folder, self._file_number)
        if is_url(path):
            remote_files.write(path, pack_segment(_HEADER, [pack_batch(batch)]))
        else:
            if self._fd < 0:
                os.makedirs(self._folder, exist_ok=True)
                self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
                self._append(pack_segment(_HEADER, []))
            self._append(pack_frame(pack_batch(batch), self._size_bytes))
        self._numbers += [entry[0] for entry in batch]

    def _append(self, data: bytes) -> None:
        write_at(self._fd, data, self._size_bytes)
        self._size_bytes += len(data)


class ResultReader:
    """Gives the entries of item 0, 1, 2 and so on. It reads a file when its first item's turn has come."""

    def __init__(self, run: str, files: list[ResultsFiled]) -> None:
        self._run = run
        self._files = sorted(files, key=lambda file: file.first, reverse=True)
        self._entries: dict[int, dict[bytes, Any]] = {}

    def take(self, number: int) -> dict[bytes, Any] | None:
        """The stored results in that place, by their item's digest."""
        while self._files and self._files[-1].first <= number:
            file = self._files.pop()
            entries = _read(self._run, file.call_id, file.file_number)
            if len(entries) < file.result_count:
                path = segment_path(_folder_of(self._run, file.call_id), file.file_number)
                raise JournalError(f"{path} has lost some of its results. Restore it from a copy.")
            for place, digest, stored in entries:
                self._entries.setdefault(place, {})[digest] = stored
        return self._entries.pop(number, None)
