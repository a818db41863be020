"""The rungs of ASHA, which order the trials that have reached them."""

import math
from bisect import bisect_left, insort

from actorrt.tune.goal import dominates
from actorrt.tune.trial import Trial

Entry = list[
    float
]  # How far it breaks the constraints, its score, and its order of arrival. Lower is better.


class Rung:
    """Scores a trial by its one objective."""

    def __init__(self, time: float) -> None:
        self.time = time
        self.entries: list[Entry] = []  # Sorted, best first.
        self.paused: list[tuple[Entry, Trial]] = []  # Sorted, best first.

    def add(self, violation: float, costs: tuple[float, ...]) -> Entry:
        insort(self.entries, entry := [violation, costs[0], len(self.entries)])
        return entry

    def count_better(self, entry: Entry) -> int:
        return bisect_left(self.entries, entry[:2])

    def place_of(self, entry: Entry) -> int:
        """Its place in the queue for promotion, from 0. The earlier wins a tie."""
        return bisect_left(self.entries, entry)


class ParetoRung(Rung):
    """Scores a trial by how many others dominate it (Fonseca and Fleming, 1993), so the front scores 0."""

    def __init__(self, time: float) -> None:
        super().__init__(time)
        self._rivals: dict[float, list[tuple[tuple[float, ...], Entry]]] = {}  # By violation.

    def add(self, violation: float, costs: tuple[float, ...]) -> Entry:
        entry: Entry = [violation, math.inf if math.inf in costs else 0, len(self.entries)]
        if entry[1] == 0:
            rivals = self._rivals.setdefault(violation, [])
            for others, rival in rivals:
                if others < costs:
                    entry[1] += dominates(others, costs)
                else:
                    rival[1] += dominates(costs, others)
            rivals.append((costs, entry))
        self.entries.append(entry)
        self.entries.sort()
        self.paused.sort()
        return entry

    def place_of(self, entry: Entry) -> int:
        """Trials that tie share a place, as they are different trade-offs."""
        return self.count_better(entry)
