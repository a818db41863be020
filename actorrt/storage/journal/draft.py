"""The next segment of a journal on a disk, until it takes its name."""

import _thread
import os
from collections import deque
from collections.abc import Iterator
from typing import Any, Self

from actorrt._util.descriptors import write_at
from actorrt.storage.files import sync_descriptor
from actorrt.storage.journal.segments import pack_frame, pack_segment

PIECE_BYTES = 1 << 18


class Draft:
    """It exists for the length of a `with` block, and is removed unless it was published."""

    def __init__(self, folder: str, header: dict[str, Any], mode: int) -> None:
        self.backlog: deque[bytes] = deque()  # Batches that `sync` will write.
        self.size_bytes = 0
        self._path = os.path.join(folder, "next.tmp")
        self._header = header
        self._fd = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
        self._fd_guard = _thread.allocate_lock()

    def __enter__(self) -> Self:
        try:
            write_at(self._fd, start := pack_segment(self._header, []), 0)
        except BaseException:
            self.__exit__()
            raise
        self.size_bytes = len(start)
        return self

    def __exit__(self, *exc_info: object) -> None:
        with self._fd_guard:
            if (fd := self._fd) >= 0:
                self._fd = -1
                os.close(fd)
                os.unlink(self._path)

    def write_piece(self, batches: Iterator[bytes]) -> bool:
        """Write about `PIECE_BYTES` of them. Returns whether there may be more."""
        piece = bytearray()
        for batch in batches:
            piece += pack_frame(batch, self.size_bytes + len(piece))
            if len(piece) >= PIECE_BYTES:
                break
        write_at(self._fd, piece, self.size_bytes)
        self.size_bytes += len(piece)
        return len(piece) >= PIECE_BYTES

    def sync(self) -> None:
        """Write the backlog so far, and make all durable. Another thread may add to the backlog meanwhile."""
        with self._fd_guard:
            batches = (self.backlog.popleft() for _ in range(len(self.backlog)))
            while self.write_piece(batches):
                pass
            sync_descriptor(self._fd)

    def publish(self, path: str) -> int:
        """Rename it, and hand over its descriptor."""
        os.rename(self._path, path)
        fd, self._fd = self._fd, -1
        return fd
