"""Pooled shared memory, which carries large buffers between two processes on one host.

The sender fills a segment and lends it. The receiver reads and writes it in place, and releases it
when its last view dies; only then does the sender fill it again. Fresh pages cost several times
more than the copy, which is why segments are pooled and stay mapped at both ends.
"""

import os
import time
from collections.abc import Callable, Iterable, Sequence

from actorrt import linux
from actorrt.wire.frames import Buffer

SHARED_BYTES_MIN = 1 << 18  # Below this a socket is as quick.
IDLE_S_MAX = 3.0
_ALIGNMENT = 64

_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(before=_count_fork)


def offsets_of(sizes: Iterable[int]) -> list[int]:
    """Where each buffer starts when they are laid out aligned; the last entry is the end."""
    offsets = [0]
    for size in sizes:
        offsets.append(-(-(offsets[-1] + size) // _ALIGNMENT) * _ALIGNMENT)
    return offsets


def split(view: memoryview, sizes: Sequence[int]) -> list[memoryview]:
    return [view[start : start + size] for start, size in zip(offsets_of(sizes), sizes, strict=False)]


def write_at(fd: int, data: Buffer, offset: int) -> None:
    rest = memoryview(data)
    while rest:
        written = os.pwrite(fd, rest, offset)
        rest, offset = rest[written:], offset + written


class Lender:
    """The sender's segments on one connection."""

    def __init__(self) -> None:
        self._views: dict[int, memoryview] = {}
        self._idle_since_s: dict[int, float] = {}
        self._last_id = 0

    def fill(self, buffers: Sequence[Buffer]) -> tuple[int, int | None]:
        """Copy the buffers into a segment. Returns its id and, if it is new, a descriptor to send."""
        offsets = offsets_of(map(len, buffers))
        size = offsets[-1]
        # A callee that keeps a small value must not pin a much larger segment.
        fitting = (id_ for id_ in reversed(self._idle_since_s) if size <= len(self._views[id_]) <= 2 * size)
        if (segment_id := next(fitting, None)) is not None:
            del self._idle_since_s[segment_id]
            view = self._views[segment_id]
            for start, buffer in zip(offsets, buffers, strict=False):
                view[start : start + len(buffer)] = buffer
            return segment_id, None
        fd = linux.create_shared_memory(size + size // 8)
        try:
            for start, buffer in zip(offsets, buffers, strict=False):
                write_at(fd, buffer, start)  # Half the cost of faulting fresh pages in.
            view = linux.Mapping(fd, size + size // 8).view()
        except OSError:
            os.close(fd)
            raise
        self._last_id += 1
        self._views[self._last_id] = view
        return self._last_id, fd

    def take_back(self, segment_id: int, reusable: bool) -> None:
        if not reusable:
            del self._views[segment_id]
        elif segment_id in self._views:
            self._idle_since_s[segment_id] = time.monotonic()

    def drop_idle(self) -> list[int]:
        """Unmap what has been idle too long. The receiver must be told these ids."""
        oldest_kept_s = time.monotonic() - IDLE_S_MAX
        dropped = [id_ for id_, since_s in self._idle_since_s.items() if since_s <= oldest_kept_s]
        for segment_id in dropped:
            del self._idle_since_s[segment_id], self._views[segment_id]
        return dropped

    @property
    def has_idle(self) -> bool:
        return bool(self._idle_since_s)


class Borrower:
    """The receiver's segments on one connection. `on_release` may be called on any thread."""

    def __init__(self, on_release: Callable[[int, bool], None]) -> None:
        self._mappings: dict[int, linux.Mapping] = {}
        self._on_release = on_release

    def add(self, segment_id: int, fd: int) -> None:
        try:
            self._mappings[segment_id] = linux.Mapping(fd, os.fstat(fd).st_size)
        finally:
            os.close(fd)

    def borrow(self, segment_id: int, sizes: Sequence[int]) -> list[memoryview]:
        return split(self._mappings[segment_id].view(_Loan(self, segment_id)), sizes)

    def drop(self, segment_id: int) -> None:
        self._mappings.pop(segment_id, None)

    def drop_all(self) -> None:
        self._mappings.clear()

    def release(self, segment_id: int, forks_before: int) -> None:
        reusable = forks_before == _forks  # A child forked since may still be reading it.
        if not reusable:
            self.drop(segment_id)
        self._on_release(segment_id, reusable)


class _Loan:
    __slots__ = ("_borrower", "_forks", "_segment_id")

    def __init__(self, borrower: Borrower, segment_id: int) -> None:
        self._borrower, self._segment_id, self._forks = borrower, segment_id, _forks

    def __del__(self) -> None:
        self._borrower.release(self._segment_id, self._forks)
