"""Adds up the references to each shared value, and finds the values that have none left.

A value has one count for each holder: a session, a worker, an actor's constructor arguments, or another
value. The sender of a reference raises the receiver's count, and the receiver lowers it. Each process
reports in order, but a receiver may be heard before the sender. Its count is then negative for a while, and
does not cancel another holder's. So all counts are zero only when no reference is left.

When reports may be missing, a value is kept until its owner ends. That is so for what was held on a node
that was lost, and for the values that are older than this head, since nothing here is journaled.
"""

from collections.abc import Iterable, Sequence

from actorrt.head.state import ClusterState
from actorrt.wire import messages as m
from actorrt.wire.references import PINNED, Change, Key

_LOST_WORKERS_MAX = 100_000


class _Value:
    __slots__ = ("counts", "is_followed", "owner")

    def __init__(self, owner: str) -> None:
        self.owner = owner
        self.counts: dict[str, int] = {}  # By holder. None of them is zero.
        self.is_followed = False  # Whether this head has heard of its first reference.


def _remove(index: dict[str, set[str]], name: str, object_id: str) -> None:
    if (object_ids := index.get(name)) is not None:
        object_ids.discard(object_id)
        if not object_ids:
            del index[name]


class ReferenceCounts:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._values: dict[str, _Value] = {}
        self._by_holder: dict[str, set[str]] = {}
        self._by_owner: dict[str, set[str]] = {}
        self._serials: dict[str, int] = {}  # The last one, by node or session.
        self._lost_workers: dict[str, None] = {}
        self._unused: list[Key] = []

    def take_unused(self) -> list[Key]:
        unused, self._unused = self._unused, []
        return unused

    def on_stored(self, node_id: str, stored: m.Stored, *, is_older_than_head: bool = False) -> None:
        known = self._values.get(stored.object_id)
        if self._is_new(node_id, stored.serial) and not (is_older_than_head or (known and known.is_followed)):
            if value := self._add(stored.object_id, stored.owner, stored.holder, 1):
                value.is_followed = True
            self._review([stored.object_id])

    def on_counted(self, source: str, counted: m.Counted) -> None:
        if self._is_new(source, counted.serial):
            self._apply(counted.changes)

    def hold(self, holder: str, keys: Iterable[Sequence[str]]) -> None:
        self._apply([(object_id, owner, holder, 1) for object_id, owner in keys])

    def holder_gone(self, holder: str) -> None:
        """Forget the counts of a holder whose every report has come."""
        if holder not in self._lost_workers:
            self._review(self._clear(holder))

    def worker_lost(self, worker: str, actor_id: str) -> None:
        """Keep what it held or was started with, since it may have passed that on unheard."""
        self._lost_workers[worker] = None
        if len(self._lost_workers) > _LOST_WORKERS_MAX:
            del self._lost_workers[next(iter(self._lost_workers))]
        self.hold(PINNED, [(it, self._values[it].owner) for it in self._by_holder.get(actor_id, ())])

    def owner_gone(self, owner: str) -> None:
        """Forget its values. Those inside them stay counted, since a reader may just have taken them out."""
        for object_id in self._by_owner.pop(owner, ()):
            for holder in self._values.pop(object_id).counts:
                _remove(self._by_holder, holder, object_id)

    def source_gone(self, source: str) -> None:
        self._serials.pop(source, None)

    def _is_new(self, source: str, serial: int) -> bool:
        """Reports are repeated after a reconnection."""
        if serial <= self._serials.get(source, 0):
            return False
        self._serials[source] = serial
        return True

    def _apply(self, changes: Sequence[Change]) -> None:
        for change in changes:
            self._add(*change)
        self._review([change[0] for change in changes])

    def _add(self, object_id: str, owner: str, holder: str, amount: int) -> _Value | None:
        if not self._state.is_live_owner(owner):
            return None
        if (value := self._values.get(object_id)) is None:
            value = self._values[object_id] = _Value(owner)
            self._by_owner.setdefault(owner, set()).add(object_id)
        if "." in holder and not (self._state.is_live_owner(holder) or holder in self._lost_workers):
            return value  # A worker that has ended.
        if count := value.counts.pop(holder, 0) + amount:
            value.counts[holder] = count
            self._by_holder.setdefault(holder, set()).add(object_id)
        else:
            _remove(self._by_holder, holder, object_id)
        return value

    def _clear(self, holder: str) -> list[str]:
        object_ids = sorted(self._by_holder.pop(holder, ()))
        for object_id in object_ids:
            del self._values[object_id].counts[holder]
        return object_ids

    def _review(self, object_ids: list[str]) -> None:
        for object_id in object_ids:  # The list grows by the values inside an unused one.
            if (value := self._values.get(object_id)) and not value.counts:
                del self._values[object_id]
                _remove(self._by_owner, value.owner, object_id)
                if value.is_followed:
                    self._unused.append((object_id, value.owner))
                    object_ids += self._clear(object_id)
