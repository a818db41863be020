"""Which of a sweep's checkpoints are given up, and when."""

import heapq
from collections import Counter
from collections.abc import Callable

from actorrt.gang.control.commands import DeleteCheckpoints, DeleteLeftovers, Outbox
from actorrt.gang.retention import Committed
from actorrt.runs.records import Record
from actorrt.tune.ledger import SweepLedger
from actorrt.tune.ranking import is_feasible
from actorrt.tune.records import TrialCheckpointsDiscarded
from actorrt.tune.trial_state import TrialState, TrialStatus


class CheckpointRetention:
    def __init__(self, ledger: SweepLedger, outbox: Outbox, record: Callable[[Record], object]) -> None:
        self.promised: Counter[tuple[int, str]] = Counter()  # Some attempt reads these, or is about to.
        self._ledger = ledger
        self._outbox = outbox
        self._record = record
        self._finished: list[tuple[tuple[float, ...], int, str]] = []  # A heap, worst first.
        self._ranked: set[int] = set()
        self._outranked: dict[int, list[str]] = {}  # By the sweep's limit, but still in use.
        self._cut_off: set[int] = set()

    def promise(self, reader: TrialState, checkpoint: Committed) -> None:
        self.promised[reader.holder_of(checkpoint), checkpoint.name] += 1

    def withdraw(self, reader: TrialState, checkpoint: Committed) -> None:
        number, name = reader.holder_of(checkpoint), checkpoint.name
        self.promised[number, name] -= 1
        if not self.promised[number, name]:
            del self.promised[number, name]
        self.tidy(self._ledger.states[number])

    def tidy(self, trial: TrialState) -> None:
        """Discard what the limits leave no room for, unless an attempt starts from it."""
        if not (trial.checkpoints.kept or trial.abandoned):
            return
        self.discard(trial, [*trial.checkpoints.surplus(), *trial.abandoned])
        if outranked := self._outranked.pop(trial.number, None):
            self._discard_outranked(trial, outranked)
        limit = self._ledger.retention.num_to_keep_in_all
        if limit is None or trial.status is not TrialStatus.TERMINATED or trial.number in self._ranked:
            return
        self._ranked.add(trial.number)
        if surplus := trial.checkpoints.surplus():  # Still in use, and to go even if they become its latest.
            self._outranked[trial.number] = list(surplus)
        for checkpoint in trial.checkpoints.kept.values():
            if checkpoint.name not in surplus:
                rank = (not is_feasible(trial, self._ledger.goal), *trial.checkpoints.rank(checkpoint))
                badness = tuple(-part for part in rank)
                heapq.heappush(self._finished, (badness, trial.number, checkpoint.name))
        while len(self._finished) > limit:
            _, number, name = heapq.heappop(self._finished)
            self._discard_outranked(self._ledger.states[number], [name])

    def _discard_outranked(self, trial: TrialState, names: list[str]) -> None:
        if in_use := self.discard(trial, names):
            self._outranked.setdefault(trial.number, []).extend(in_use)

    def discard(self, trial: TrialState, names: list[str]) -> list[str]:
        """Give up checkpoints, and return those that must stay because they are in use."""
        names = [name for name in names if name in trial.checkpoints.kept or name in trial.abandoned]
        in_use = [name for name in names if name in trial.lent or (trial.number, name) in self.promised]
        if free := [name for name in names if name not in in_use]:
            self._record(TrialCheckpointsDiscarded(trial.number, free))
            self._outbox.commands.append(DeleteCheckpoints(trial.number, free))
        return in_use

    def delete_leftovers(self, trial: TrialState) -> None:
        keep = frozenset([*trial.checkpoints.kept, *trial.abandoned])
        self._outbox.commands.append(DeleteLeftovers(trial.number, trial.generation, keep))

    def on_cut_off(self, trial: TrialState) -> None:
        """Note a trial whose ranks were lost. They may go on staging files, so it is tidied again later."""
        self._cut_off.add(trial.number)

    def delete_late_leftovers(self) -> None:
        for number in sorted(self._cut_off):
            self.delete_leftovers(self._ledger.states[number])
        self._cut_off.clear()
