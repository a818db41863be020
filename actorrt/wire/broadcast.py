"""Large buffers for several processes on one host, which share one copy.

The sender fills one segment, and lends it on each connection. Every receiver maps it copy-on-write, so
that none sees another's writes. It is filled again only when all of them have dropped their last views.
As in `shared_memory.py`, it is quick because both ends keep their mappings for the next time.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from actorrt._util import descriptors, forks, linux
from actorrt._util.descriptors import Descriptor
from actorrt.wire import shared_memory
from actorrt.wire.background_io import LATER, io_thread
from actorrt.wire.frames import Buffer
from actorrt.wire.shared_memory import IDLE_S_MAX, MAPPED, RELEASED, RELEASED_FOR_GOOD

T = TypeVar("T")

Segment = tuple[Descriptor, memoryview]
Notify = Callable[[int, int], None]


class _IdlePool(Generic[T]):
    """Keeps things for a few seconds. Finalizers add to it, so it has no lock: whoever pops one owns it."""

    def __init__(self) -> None:
        self._idle: deque[tuple[T, float]] = deque()
        self._is_scheduled = False
        forks.after_fork(self._forget)

    def _forget(self) -> None:
        self._idle, self._is_scheduled = deque(), False

    def add(self, thing: T) -> None:
        self._idle.append((thing, time.monotonic()))
        if not self._is_scheduled:
            self._is_scheduled = True
            if not io_thread.schedule(self):
                self._forget()

    def take(self, fits: Callable[[T], bool]) -> T | None:
        with contextlib.suppress(IndexError):
            for _ in range(len(self._idle)):
                if fits((entry := self._idle.pop())[0]):
                    return entry[0]
                self._idle.appendleft(entry)
        return None

    def do_io(self) -> tuple[int, int] | None:
        self._is_scheduled = False
        for entry in self._idle.copy():
            if time.monotonic() - entry[1] > IDLE_S_MAX:
                self.take(lambda thing, old=entry[0]: thing is old)  # type: ignore[misc]
        if not self._idle:
            return None
        self._is_scheduled = True
        return LATER


class _Mapped:
    """A receiver's mapping of a segment, for one loan. It serves the next too, unless it was written to."""

    def __init__(self, inode: int, mapping: linux.Mapping) -> None:
        self.inode, self.mapping = inode, mapping
        self._is_unwritten: bool | None = None

    def is_unwritten(self) -> bool:
        if self._is_unwritten is None:
            self._is_unwritten = self.mapping.is_unwritten()
        return self._is_unwritten

    def do_io(self) -> None:
        """Finding that out takes as long as reading each page, so it is done while no call waits for it."""
        self.is_unwritten()


_loan_ids = itertools.count(-1, -1)
_idle_segments = _IdlePool[Segment]()
_idle_mappings = _IdlePool[_Mapped]()


class Broadcast(list[Buffer]):
    """A snapshot of buffers, which any number of connections can send. Local ones make no further copy."""

    def __init__(self, segment: Segment, sizes: list[int]) -> None:
        super().__init__(shared_memory.split(segment[1], sizes))
        self.memory = segment[0]
        self.unreturned: set[int] = set()  # A loan that never ends keeps it from reuse.
        # Not `__del__`: in a cycle of garbage, the segment would be unmapped along with this object.
        weakref.finalize(self, _reuse, segment, self.unreturned, os.getpid()).atexit = False

    @classmethod
    def of(cls, buffers: Sequence[Buffer]) -> Broadcast | None:
        """None if the buffers are small, or no segment can be had."""
        sizes = [len(buffer) for buffer in buffers]
        size = shared_memory.offsets_of(sizes)[-1]
        if size < shared_memory.SHARED_BYTES_MIN or linux.mappings_are_scarce():
            return None
        if segment := _idle_segments.take(lambda segment: size <= len(segment[1]) <= 2 * size):
            for part, buffer in zip(shared_memory.split(segment[1], sizes), buffers, strict=True):
                part[:] = buffer
            return cls(segment, sizes)
        try:
            memory = shared_memory.to_shared_memory(buffers, spare_bytes=size // 8)
            view = linux.Mapping(memory.fd, size + size // 8).view()
        except OSError:
            return None
        return cls((memory, view), sizes) if descriptors.leaves_room(memory.fd) else None


def _reuse(segment: Segment, unreturned: set[int], pid: int) -> None:
    if not unreturned and pid == os.getpid():
        _idle_segments.add(segment)


class BroadcastLender:
    """The broadcasts that are on loan over one connection. Their ids are negative, unlike a segment's."""

    def __init__(self) -> None:
        self._loans: dict[int, Broadcast] = {}
        self._unmapped: set[int] = set()

    def lend(self, broadcast: Broadcast) -> int | None:
        if len(self._unmapped) >= shared_memory.UNMAPPED_MAX:
            return None
        loan_id = next(_loan_ids)
        self._loans[loan_id] = broadcast
        self._unmapped.add(loan_id)
        broadcast.unreturned.add(loan_id)
        return loan_id

    def on_notice(self, loan_id: int, notice: int) -> None:
        self._unmapped.discard(loan_id)
        if notice == RELEASED:
            self._loans[loan_id].unreturned.discard(loan_id)
        if notice != MAPPED:
            del self._loans[loan_id]


class _Loan:
    """It lives as long as any view of a borrowed broadcast."""


_open_loans: dict[tuple[Notify, int], _Mapped] = {}  # Those whose lender awaits their end.


def borrow(loan_id: int, fd: int, sizes: list[int], notify: Notify) -> list[memoryview]:
    """Map a broadcast, and close its descriptor. After an OSError the lender has yet to be told."""
    memory, status = Descriptor(fd), os.fstat(fd)
    idle = _idle_mappings.take(lambda idle: idle.inode == status.st_ino)
    mapping = (
        idle.mapping
        if idle and idle.is_unwritten()
        else linux.Mapping(memory.fd, status.st_size, private=True)
    )
    notify(loan_id, MAPPED)
    loan, key = _Loan(), (notify, loan_id)
    _open_loans[key] = _Mapped(status.st_ino, mapping)
    weakref.finalize(loan, _end_loan, key, RELEASED).atexit = False
    if len(_open_loans) > shared_memory.REUSABLE_MAX:  # The lender holds a descriptor for each.
        _end_loan(key, RELEASED_FOR_GOOD)
    views = shared_memory.split(mapping.view(loan), sizes)
    return [memoryview(bytearray(view)) for view in views] if linux.mappings_are_scarce() else views


def _end_loan(key: tuple[Notify, int], notice: int) -> None:
    if mapped := _open_loans.pop(key, None):
        if notice == RELEASED:
            _idle_mappings.add(mapped)
            io_thread.schedule(mapped)
        key[0](key[1], notice)


def _before_fork() -> None:
    """A child may read its views for any length of time."""
    for key in list(_open_loans):
        _end_loan(key, RELEASED_FOR_GOOD)


forks.before_fork(_before_fork)
