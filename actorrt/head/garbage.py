"""Keeps Python's cycle collector from searching the tables of a large cluster again and again.

A full collection stops the head for about 5 µs for each actor, and on Python's own schedule those take a
third of its time. Entries are freed by their reference counts, which also work on frozen objects.
"""

import gc
import sys

from actorrt.head.state import ClusterState

ENTRIES_MIN = 2_000  # A smaller cluster is left to Python.
_TICKS_PER_REVIEW = 100
_GROWTH_MAX = 1.5


class GarbageCollector:
    """Freezes all objects at each tick, so that Python's collections visit only newer ones.

    A frozen cycle stays until a full collection. One is made when the memory for each entry has grown by
    half, and when the cluster has become small.
    """

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._ticks = 0
        self._blocks_per_entry: float | None = None  # The least since the last full collection.
        self.tick()

    def tick(self) -> None:
        entries = len(self._state.actors) + len(self._state.nodes)
        if self._blocks_per_entry is None:
            if entries >= ENTRIES_MIN:
                self._collect(entries)
            return
        self._ticks += 1
        if self._ticks % _TICKS_PER_REVIEW == 0:
            if entries < ENTRIES_MIN:
                gc.unfreeze()
                gc.collect()
                self._blocks_per_entry = None
                return
            self._blocks_per_entry = min(self._blocks_per_entry, now := sys.getallocatedblocks() / entries)
            if now > _GROWTH_MAX * self._blocks_per_entry:
                gc.unfreeze()
                self._collect(entries)
        gc.freeze()

    def _collect(self, entries: int) -> None:
        gc.collect()
        gc.freeze()
        self._blocks_per_entry = sys.getallocatedblocks() / entries
