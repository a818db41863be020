"""Carries rows from Spark to the tasks, and their results back.

A shuffle distributes the rows. The barrier stage is its reducer, so feeding takes no task slot of its own.
Each executor keeps its share in a file, which its task reads at its own pace. The files have no name, so
nothing is left of them however the executor ends.
"""

import io
import itertools
import os
import pickle
import struct
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import cloudpickle

from actorrt._util import linux

_ROUND_BYTES = 4 << 20  # The size of one round of pieces, for all tasks together.
_PIECE_ROWS_MAX = 4096
_TRAILER = struct.Struct("!Q")  # Where the index begins.


class Piece(NamedTuple):
    """Some rows of one partition: `first_row` and every Nth after it, where N tasks receive rows."""

    partition: int
    first_row: int
    rows: int
    start_byte: int = 0
    size_bytes: int = 0


class ShareIndex(NamedTuple):
    pieces: list[Piece]
    most_rows: int  # In any task's share.
    results_path: str


def partition_rows(
    receivers: Sequence[int], partition: int, rows: Iterable[Any]
) -> Iterator[tuple[int, tuple[Piece, bytes]]]:
    """Pieces with their pickled rows, each under the number of the executor that takes it."""
    rows, first_row, each = iter(rows), 0, 1
    while dealt := list(itertools.islice(rows, each * len(receivers))):
        size_bytes = 0
        for turn in range(min(len(receivers), len(dealt))):
            own = dealt[turn :: len(receivers)]
            size_bytes += len(pickled := cloudpickle.dumps(own))
            # Each partition begins with another receiver, so that the odd rows do not all go to one.
            receiver = receivers[(partition + turn) % len(receivers)]
            yield receiver, (Piece(partition, first_row + turn, len(own)), pickled)
        first_row += len(dealt)
        each = max(1, min(2 * each, each * _ROUND_BYTES // size_bytes, _PIECE_ROWS_MAX))


class Share:
    """An executor's rows, and the results for them."""

    def __init__(self, folder: str | None, dealt: Iterable[tuple[Piece, bytes]]) -> None:
        self._rows = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._results = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.pieces = []
        for piece, pickled in dealt:
            self.pieces.append(piece._replace(start_byte=self._rows.tell(), size_bytes=len(pickled)))
            self._rows.write(pickled)
        self.pieces.sort()  # A shuffle keeps no order.
        self.rows = sum(piece.rows for piece in self.pieces)

    def seal(self, most_rows: int) -> str:
        """Write the index, and return a label value from which `path_of` finds the file."""
        start_byte = self._rows.tell()
        results_path = linux.descriptor_path(os.getpid(), self._results.fileno())
        pickle.dump(ShareIndex(self.pieces, most_rows, results_path), self._rows)
        self._rows.write(_TRAILER.pack(start_byte))
        self._rows.flush()
        return f"{os.getpid()}.{self._rows.fileno()}"

    def results(self) -> Iterator[bytes]:
        return iter(partial(self._results.read, _ROUND_BYTES), b"")

    def close(self) -> None:
        self._rows.close()
        self._results.close()


def path_of(share: str) -> str:
    return linux.descriptor_path(*map(int, share.split(".")))


def read_index(path: str) -> ShareIndex:
    with open(path, "rb") as file:
        file.seek(-_TRAILER.size, os.SEEK_END)
        file.seek(*_TRAILER.unpack(file.read()))
        index: ShareIndex = pickle.load(file)
        return index


def read_rows(path: str, pieces: Iterable[Piece]) -> Iterator[Any]:
    with open(path, "rb") as file:
        for piece in pieces:
            file.seek(piece.start_byte)
            yield from pickle.loads(file.read(piece.size_bytes))


def in_row_order(shares: Sequence[tuple[Sequence[Piece], bytes]], receivers: int) -> list[Any]:
    """The results of all shares, each of which is its pieces and its results file."""
    sizes: dict[int, int] = {}
    for piece in sorted(piece for pieces, _ in shares for piece in pieces):
        sizes[piece.partition] = sizes.get(piece.partition, 0) + piece.rows
    starts = dict(zip(sizes, itertools.accumulate(sizes.values(), initial=0), strict=False))
    ordered = [None] * sum(sizes.values())
    for pieces, pickled in shares:
        results = _unpickled(pickled)
        for piece in pieces:
            first = starts[piece.partition] + piece.first_row
            ordered[first : first + piece.rows * receivers : receivers] = itertools.islice(
                results, piece.rows
            )
    return ordered


def _unpickled(pickled: bytes) -> Iterator[Any]:
    file = io.BytesIO(pickled)
    while file.tell() < len(pickled):
        yield from pickle.load(file)
