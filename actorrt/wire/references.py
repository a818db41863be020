"""A process's part in counting the references to shared values. The head adds the counts up.

Every reference is counted for a holder. Whoever sends one adds it to the receiver's count first, and each
holder takes off those that it drops. So a reference is counted while it travels, whatever becomes of its
sender. See `head/reference_counts.py` for why the reports of different processes may come in any order.
"""

import _thread
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgpack import ExtType

from actorrt._util import forks
from actorrt.wire.background_io import LATER, io_thread
from actorrt.wire.frames import pack, unpack

Key = tuple[str, str]  # A value's id, and its owner.
Change = tuple[str, str, str, int]  # A key, a holder, and what to add to its count.

PINNED = ""  # The holder of references that nobody can follow. It keeps a value until its owner ends.
_REPORT_EVERY_S = 0.05  # At most, so that a stream of calls is little work for the head.


class ReferenceCounter:
    """Gathers the changes that one process makes, and reports them in order."""

    def __init__(self, holder: str, report: Callable[[list[Change]], None], *, is_worker: bool) -> None:
        self.holder = holder
        self.is_open = True
        self.held: dict[int, Key] = {}  # By the id of a `Hold`.
        self._report = report
        self._is_worker = is_worker
        self._changes: deque[tuple[Key, str, int]] = deque()
        self._lock = _thread.RLock()
        self._is_scheduled = False
        self._due_s = 0.0

    def add(self, key: Key, holder: str, amount: int) -> None:
        """A finalizer may call this, on any thread and in the middle of anything."""
        if self.is_open:
            self._changes.append((key, holder, amount))
            if not self._is_scheduled:
                self._is_scheduled = True
                if not io_thread.schedule(self):
                    self._is_scheduled = False

    def give(self, keys: Sequence[Key], holder: str) -> None:
        """Count references for another holder, before it can get them."""
        for key in keys:
            self.add(key, holder, 1)
        # A worker's own counts end with it, so these must be on their way before it can be killed.
        if self._is_worker and any(owner != self.holder for _, owner in keys):
            self.flush()

    def do_io(self) -> tuple[int, int] | None:
        if time.monotonic() < self._due_s:
            return LATER
        self._due_s = time.monotonic() + _REPORT_EVERY_S
        self.report_scheduled()
        return None

    def report_scheduled(self) -> None:
        self._is_scheduled = False
        self.flush()

    def flush(self) -> None:
        with self._lock:
            totals: dict[tuple[Key, str], int] = {}
            for _ in range(len(self._changes)):
                key, holder, amount = self._changes.popleft()
                totals[key, holder] = totals.get((key, holder), 0) + amount
            if changes := [(*key, holder, total) for (key, holder), total in totals.items() if total]:
                self._report(changes)

    def close(self, *, drops_all: bool) -> None:
        """Report no more. What is not dropped stays counted, since a later session may use it."""
        while drops_all and self.held:
            self.add(self.held.popitem()[1], self.holder, -1)
        self.is_open = False
        self.flush()


class Hold:
    """One reference that has been counted for this process. It is taken off when this object goes."""

    __slots__ = ("counter", "key")

    def __init__(self, counter: ReferenceCounter, key: Key) -> None:
        self.counter, self.key = counter, key
        counter.held[id(self)] = key

    @property
    def is_counted(self) -> bool:
        """If not, the value is kept until its owner ends, and copies of the reference need no counting."""
        return self.counter.is_open and id(self) in self.counter.held

    def pin(self) -> None:
        if self.is_counted:
            self.counter.give([self.key], PINNED)
            self.counter.held.pop(id(self), None)

    def __del__(self) -> None:
        if self.counter.held.pop(id(self), None):
            self.counter.add(self.key, self.counter.holder, -1)


class Enclosure:
    """The references inside a pickle. As the last field of a message, it keeps their values on the way.

    `Connection.write_buffers` counts them for its peer each time it sends the message. The message arrives
    with an enclosure of the receiver's, so they are dropped with it even if the pickle is never loaded.
    """

    __slots__ = ("holds",)

    def __init__(self, holds: Iterable[Hold]) -> None:
        self.holds = list({hold.key: hold for hold in holds}.values())

    def give_to(self, holder: str) -> ExtType:
        """Count the references for another holder. Returns the field that takes its place in a frame."""
        keys = [hold.key for hold in self.holds]
        self.holds[0].counter.give(keys, holder)
        return ExtType(0, pack([] if holder == PINNED else keys))


def receive_enclosure(field: Any) -> Any:
    """The last field of a message that has arrived, as an `Enclosure` if it was sent as one."""
    if type(field) is not ExtType:
        return field
    return Enclosure([Hold(counter, tuple(key)) for key in unpack(field.data)] if counter else [])


class Reference:
    """An object that keeps a shared value alive."""

    _hold: Hold | None = None

    def _reduce(self, *, is_counted: bool) -> tuple[Any, ...]:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_into(None, self)


def reduce_into(holds: list[Hold] | None, reference: Reference) -> tuple[Any, ...]:
    """Pickle a reference. Whoever passes `holds` keeps its value for as long as the pickle may be loaded."""
    if (hold := reference._hold) and hold.is_counted:
        if holds is not None:
            holds.append(hold)
            return reference._reduce(is_counted=True)
        hold.pin()
    return reference._reduce(is_counted=False)


counter: ReferenceCounter | None = None  # A forked child has none.


def own_holder() -> str:
    return counter.holder if counter else PINNED


def take_hold(key: Key) -> Hold | None:
    """Count a new reference to a value that something else keeps alive just now."""
    if not (own := counter):
        return None
    own.add(key, own.holder, 1)
    return Hold(own, key)


def _pin_for_child() -> None:
    """Nobody learns when a forked child ends, so the values that it inherits are kept."""
    if counter:
        counter.give(list(set(counter.held.values())), PINNED)


def _stop_in_child() -> None:
    global counter
    if counter:
        counter.is_open, counter = False, None


forks.before_fork(_pin_for_child)
forks.after_fork(_stop_in_child)
