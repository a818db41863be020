import gc
import sys
import weakref
from types import SimpleNamespace

import pytest

from actorrt.head import garbage


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.mark.parametrize("change", ["memory grows", "cluster shrinks"])
def test_a_frozen_cycle_is_freed_in_the_end(change, monkeypatch):
    monkeypatch.setattr(garbage, "_TICKS_PER_REVIEW", 1)
    monkeypatch.setattr(sys, "getallocatedblocks", lambda: 100)
    state = SimpleNamespace(actors=range(garbage.ENTRIES_MIN), nodes=())
    watch = weakref.ref(cycle := Cycle())
    try:
        collector = garbage.GarbageCollector(state)
        del cycle
        collector.tick()
        assert watch() is not None, "the old objects were searched again"
        if change == "memory grows":
            monkeypatch.setattr(sys, "getallocatedblocks", lambda: 200)
        else:
            state.actors = ()
        collector.tick()
        assert watch() is None
    finally:
        gc.unfreeze()
