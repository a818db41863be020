"""Which of a sweep's checkpoints are given up, and when."""

import heapq
from collections import Counter
from collections.abc import Callable

from actorrt.gang.control.commands import DeleteCheckpoints, DeleteLeftovers, Outbox
from actorrt.runs.opening import Record
from actorrt.tune.ledger import Ledger
from actorrt.tune.trial import Trial, TrialStatus


class CheckpointPruner:
    def __init__(self, ledger: Ledger, outbox: Outbox, record: Callable[[Record], object]) -> None:
        self.promised: Counter[tuple[int, str]] = Counter()  # Some attempt reads these, or is about to.
        self._ledger = ledger
        self._outbox = outbox
        self._record = record
        self._finished: list[tuple[tuple[float, ...], int, str]] = []  # A heap, worst first.
        self._ranked: set[int] = set()
        self._outranked: dict[int, list[str]] = {}  # By the sweep's limit, but still in use.
        self._cut_off: set[int] = set()

    def promise(self, number: int, name: str) -> None:
        self.promised[number, name] += 1

    def withdraw(self, number: int, name: str) -> None:
        self.promised[number, name] -= 1
        if not self.promised[number, name]:
            del self.promised[number, name]
        self.tidy(self._ledger.trials[number])

    def tidy(self, trial: Trial) -> None:
        """Discard what the limits leave no room for, unless an attempt starts from it."""
        if not (trial._checkpoints.kept or trial._abandoned):
            return
        self._discard(trial, [*trial._checkpoints.surplus(), *trial._abandoned])
        if outranked := self._outranked.pop(trial._number, None):
            self._discard_outranked(trial, outranked)
        limit = self._ledger.retention.num_to_keep_in_all
        if limit is None or trial.status is not TrialStatus.TERMINATED or trial._number in self._ranked:
            return
        self._ranked.add(trial._number)
        if surplus := trial._checkpoints.surplus():  # Still in use, and to go even if they become its latest.
            self._outranked[trial._number] = list(surplus)
        for checkpoint in trial._checkpoints.kept.values():
            if checkpoint.name not in surplus:
                badness = tuple(-part for part in trial._checkpoints.rank(checkpoint))
                heapq.heappush(self._finished, (badness, trial._number, checkpoint.name))
        while len(self._finished) > limit:
            _, number, name = heapq.heappop(self._finished)
            self._discard_outranked(self._ledger.trials[number], [name])

    def _discard_outranked(self, trial: Trial, names: list[str]) -> None:
        if in_use := self._discard(trial, names):
            self._outranked.setdefault(trial._number, []).extend(in_use)

    def _discard(self, trial: Trial, names: list[str]) -> list[str]:
        """Returns those that are still in use."""
        names = [name for name in names if name in trial._checkpoints.kept or name in trial._abandoned]
        in_use = [name for name in names if name in trial._lent or (trial._number, name) in self.promised]
        if free := [name for name in names if name not in in_use]:
            self._record(["discard", trial._number, free])
            self._outbox.commands.append(DeleteCheckpoints(trial._number, free))
        return in_use

    def delete_leftovers(self, trial: Trial) -> None:
        keep = frozenset([*trial._checkpoints.kept, *trial._abandoned])
        self._outbox.commands.append(DeleteLeftovers(trial._number, trial._generation, keep))

    def on_cut_off(self, trial: Trial) -> None:
        """Ranks that were lost, rather than seen to end, may go on staging files for a while."""
        self._cut_off.add(trial._number)

    def delete_late_leftovers(self) -> None:
        for number in sorted(self._cut_off):
            self.delete_leftovers(self._ledger.trials[number])
        self._cut_off.clear()
