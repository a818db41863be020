"""A model of process groups. An all-reduce joins lists, and after a failure only some ranks get that."""

import asyncio
from collections import Counter, defaultdict

from actorrt._util.aio import settle


class Broken(Exception):
    """What an all-reduce raises."""


class ProcessGroup:
    def __init__(self, world, size, *, may_break):
        """One that may not break is a replica group's own: its ranks wait until they are killed."""
        self.has_lost_link = False
        self._world, self._size, self._may_break = world, size, may_break
        self._is_broken = False
        self._counts = Counter()  # By process: how many all-reduces it has begun.
        self._joined = defaultdict(list)  # By all-reduce: processes, with their values and futures.

    def all_reduce(self, values):
        world, process = self._world, asyncio.get_running_loop()
        if self._may_break and process not in self._counts:
            process.on_death.append(lambda _: self._break())
        joined = self._joined[self._counts[process]]
        self._counts[process] += 1
        joined.append((process, values, future := process.create_future()))
        if len(joined) == self._size:
            self._complete(joined)
        elif self._is_broken and world.rng.random() < 0.5:
            self._fail(process, future)
        return future

    def _complete(self, joined):
        world, rng = self._world, self._world.rng
        total = sorted(value for _, values, _ in joined for value in values)
        for process, _, future in joined:
            arrival_s = max(world.network.arrival_s(other, process) for other, _, _ in joined)
            process.call_at(arrival_s + 0.1 * (rng.random() < 0.1), self._deliver, process, future, total)
        if self._may_break and self._size > 1:
            if world.faults.strikes("rank dies in an all-reduce", 0.05):
                world.later(0, 0.005, rng.choice(joined)[0].kill)
            elif world.faults.strikes("link fails in an all-reduce", 0.04):
                self.has_lost_link = True
                world.later(0, 0.005, self._break)

    def _deliver(self, process, future, total):
        fate = self._world.rng.choice(["result", "error", "silence"]) if self._is_broken else "result"
        if fate == "result":
            settle(future, total, None)
        elif fate == "error":
            self._fail(process, future)

    def _break(self):
        was_broken, self._is_broken = self._is_broken, True
        for joined in () if was_broken else self._joined.values():
            for process, _, future in joined if len(joined) < self._size else ():
                if self._world.rng.random() < 0.5:
                    self._fail(process, future)

    def _fail(self, process, future):
        process.call_later(self._world.rng.random() * 0.01, settle, future, Broken(), None)
