"""Runs a sweep's real core in this process, one trial at a time, for figures that count trials or epochs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from actorrt import tune
from actorrt.gang.control.commands import ResumeRank, StartRanks
from actorrt.gang.messages import NO_WAIT, STOP, WAIT_FOR_DECISION, Report
from actorrt.runs.records import Record
from actorrt.tune.arguments import settings_of
from actorrt.tune.control.core import SweepCore
from actorrt.tune.control.plan import Plan
from actorrt.tune.ledger import SweepLedger

Trainable = Callable[[dict[str, Any]], Iterator[dict[str, Any]]]


class SimulatedSweep:
    def __init__(self, plan: Plan, seed: int, journal: Sequence[Record] = (), **goal: Any) -> None:
        """`goal` is `metric`, `mode` and `constraints`. With a `journal`, it resumes from that."""
        settings = settings_of(plan, plan.searcher, seed=seed, checkpoints=None, **goal)
        self.journal = list(journal)
        self._core = SweepCore(plan, SweepLedger("", settings), float)
        self._core.replay(journal)
        self._ledger = SweepLedger("", settings).fold(journal)
        self._starts: list[StartRanks] = []
        self._next_decision = 0
        self.results = tune.Results(self._ledger)

    def run(self, trainable: Trainable) -> Iterator[tune.Trial]:
        """Yields each trial when it has ended."""
        core = self._core
        core.start()
        self._flush()
        while self._starts:
            key, generation, _, _, self._next_decision, *_ = self._starts.pop(0)
            core.on_placed(key, generation)
            for iteration, metrics in enumerate(trainable(core.ledger.trials[key].config), 1):
                wait = WAIT_FOR_DECISION if iteration >= self._next_decision else NO_WAIT
                core.on_report(key, generation, 0, Report(metrics, wait=wait), 0.0)
                self._flush()
                if self._next_decision == STOP:
                    break
            core.on_rank_ended(key, 0, None)
            self._flush()
            yield self.results[key]

    def _flush(self) -> None:
        records, commands = self._core.outbox.take()
        self.journal += records
        for record in records:
            self._ledger.apply(record)
        for command in commands:
            if isinstance(command, StartRanks):
                self._starts.append(command)
            elif isinstance(command, ResumeRank):
                self._next_decision = command.next_decision
