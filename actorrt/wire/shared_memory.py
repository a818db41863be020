"""Pooled shared memory, which carries large buffers between two processes on one host.

The sender fills a segment and lends it. The receiver reads and writes it in place, and releases it
when its last view dies; only then does the sender fill it again. Fresh pages cost several times
more than the copy, which is why segments are pooled and stay mapped at both ends.
"""

import errno
import os
import time
import weakref
from collections.abc import Callable, Iterable, Sequence

from actorrt._util import descriptors, forks, linux
from actorrt._util.descriptors import Descriptor, write_at
from actorrt.wire.frames import Buffer
from actorrt.wire.memory import allocate, no_memory

SHARED_BYTES_MIN = 1 << 18  # Below this a socket is as quick.
IDLE_S_MAX = 3.0
_ALIGNMENT = 64
UNMAPPED_MAX = 8  # New segments on their way over one connection. Each holds a descriptor.
REUSABLE_MAX = 64  # Mapped in one process. Each holds a descriptor too.

# What a borrower tells a lender of a segment.
MAPPED, RELEASED, RELEASED_FOR_GOOD = range(3)


def offsets_of(sizes: Iterable[int]) -> list[int]:
    """Where each buffer starts when they are laid out aligned; the last entry is the end."""
    offsets = [0]
    for size in sizes:
        offsets.append(-(-(offsets[-1] + size) // _ALIGNMENT) * _ALIGNMENT)
    return offsets


def split(view: memoryview, sizes: Sequence[int]) -> list[memoryview]:
    return [view[start : start + size] for start, size in zip(offsets_of(sizes), sizes, strict=False)]


def to_shared_memory(buffers: Sequence[Buffer], spare_bytes: int = 0) -> Descriptor:
    offsets = offsets_of(map(len, buffers))
    memory = Descriptor(linux.create_shared_memory(offsets[-1] + spare_bytes))
    try:
        for start, buffer in zip(offsets, buffers, strict=False):
            write_at(memory.fd, buffer, start)  # Half the cost of faulting fresh pages in.
    except BaseException:
        del memory  # Or the traceback would keep it.
        raise
    return memory


def map_or_copy(fd: int, size: int, *, private: bool) -> memoryview:
    """Shared memory as a view that needs no descriptor. It is a copy if this process is short of mappings."""
    if not linux.mappings_are_scarce():
        return linux.Mapping(fd, size, private=private).view()
    copy = rest = allocate(size)
    while rest and (count := os.preadv(fd, [rest], size - len(rest))):
        rest = rest[count:]
    return copy


def explain_shortage(error: Exception, action: str, size_bytes: int | None = None) -> Exception:
    """The error that says which limit was reached and what to do, or else `error` itself."""
    code = getattr(error, "errno", None)
    if (isinstance(error, MemoryError) and not error.args) or code in (errno.ENOMEM, errno.ENOSPC):
        return no_memory(action, size_bytes)
    return descriptors.exhausted() if code == errno.EMFILE else error


class Lender:
    """The sender's segments on one connection."""

    def __init__(self) -> None:
        self._views: dict[int, memoryview] = {}
        self._idle_since_s: dict[int, float] = {}
        self._unmapped: set[int] = set()
        self._last_id = 0

    def fill(self, buffers: Sequence[Buffer]) -> tuple[int, Descriptor | None] | None:
        """Copy the buffers into a segment, if one can be had. Gives its id and, if new, its descriptor."""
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
        if len(self._unmapped) >= UNMAPPED_MAX or linux.mappings_are_scarce():
            return None
        try:
            memory = to_shared_memory(buffers, spare_bytes=size // 8)
            view = linux.Mapping(memory.fd, size + size // 8).view()
        except OSError:
            return None
        self._last_id += 1
        self._views[self._last_id] = view
        self._unmapped.add(self._last_id)
        return self._last_id, memory

    def on_notice(self, segment_id: int, notice: int) -> None:
        if notice == MAPPED:
            self._unmapped.discard(segment_id)
        elif notice == RELEASED_FOR_GOOD:
            self._unmapped.discard(segment_id)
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


class _Borrowed:
    """Mapped shared while it has its descriptor. Without one it is private, and cannot be reused."""

    def __init__(self, fd: int) -> None:
        self.memory: Descriptor | None = Descriptor(fd)
        self.on_loan = False
        self.mapping = linux.Mapping(fd, os.fstat(fd).st_size)
        _reusable.add(self)
        # Reuse only saves time, so it gets a small share of the descriptors that workers also need.
        if not descriptors.leaves_room(fd) or len(_reusable) > min(REUSABLE_MAX, descriptors.limit() // 16):
            self.make_private()

    def make_private(self) -> None:
        if (memory := self.memory) is not None:
            self.memory = None
            _reusable.discard(self)
            self.mapping.make_private(memory.fd)


_reusable: "weakref.WeakSet[_Borrowed]" = weakref.WeakSet()


def _before_fork() -> None:
    """As with any other value, parent and child must not see each other's writes, nor the lender's."""
    for segment in list(_reusable):
        if segment.on_loan:
            segment.make_private()


forks.before_fork(_before_fork)


class Borrower:
    """The receiver's segments on one connection. `notify` may be called on any thread."""

    def __init__(self, notify: Callable[[int, int], None]) -> None:
        self._segments: dict[int, _Borrowed] = {}
        self._notify = notify

    def add(self, segment_id: int, fd: int) -> None:
        self._segments[segment_id] = _Borrowed(fd)
        self._notify(segment_id, MAPPED)

    def borrow(self, segment_id: int, sizes: Sequence[int]) -> list[memoryview]:
        segment = self._segments[segment_id]
        segment.on_loan = True
        views = split(segment.mapping.view(_Loan(self, segment_id, segment)), sizes)
        return [memoryview(bytearray(view)) for view in views] if linux.mappings_are_scarce() else views

    def refuse(self, segment_id: int) -> None:
        """Give back a new segment that could not be mapped."""
        self._notify(segment_id, RELEASED_FOR_GOOD)

    def drop(self, segment_id: int) -> None:
        self._segments.pop(segment_id, None)

    def drop_all(self) -> None:
        self._segments.clear()

    def release(self, segment_id: int, segment: _Borrowed) -> None:
        segment.on_loan = False
        if segment.memory is None:
            self.drop(segment_id)
        self._notify(segment_id, RELEASED_FOR_GOOD if segment.memory is None else RELEASED)


class _Loan:
    __slots__ = ("_borrower", "_segment", "_segment_id")

    def __init__(self, borrower: Borrower, segment_id: int, segment: _Borrowed) -> None:
        self._borrower, self._segment_id, self._segment = borrower, segment_id, segment

    def __del__(self) -> None:
        self._borrower.release(self._segment_id, self._segment)
