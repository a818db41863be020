"""A run of replica groups as a function of its journal."""

import copy
from collections import Counter
from typing import Any, NamedTuple

from actorrt.elastic import records as r
from actorrt.elastic.timeline import Attempt, Slowest, Timeline
from actorrt.gang.retention import CheckpointManager, Committed
from actorrt.runs.configs import unpack_config
from actorrt.runs.ledger import Ledger
from actorrt.runs.records import (
    Begun,
    InputsTaken,
    Opened,
    Record,
    Reported,
    RunEnded,
    Settings,
    failure_from,
)
from actorrt.storage.metrics import added_time


def group_folder(run: str, group: int) -> str:
    return f"{run}/groups/{group}"


class Withdrawal(NamedTuple):
    """What came of a call that gave a finished run other inputs, with which it reported nothing."""

    end: RunEnded
    changes: list[str]


class ElasticLedger(Ledger):
    def __init__(self, run: str, settings: Settings) -> None:
        super().__init__(run, settings)
        self.packed_config: bytes | None = None
        self.history: list[dict[str, Any]] = []
        self.checkpoints = CheckpointManager(self.retention)
        self.commits: list[r.GroupSaved] = []  # Those that were discarded too.
        self.timeline = Timeline()
        self.attempts: list[Attempt] = []
        self.latest: dict[int, Attempt] = {}  # By group.
        self.input_changes: list[dict[str, Any]] = []
        self.shortage: str | None = None
        self._carried: dict[int, int] = {}
        self._as_finished: dict[str, Any] | None = None
        # These are of the latest call.
        self.failures = 0
        self.failures_of: Counter[int] = Counter()  # By group.
        self.finished_groups: set[int] = set()
        self.bad_nodes: dict[str, float] = {}  # With when each was last blamed.
        self.withdrawal: Withdrawal | None = None

    @property
    def config(self) -> dict[str, Any]:
        return {} if self.packed_config is None else dict(unpack_config(self.packed_config))

    @property
    def iteration(self) -> int:
        return int(self.history[-1]["training_iteration"]) if self.history else 0

    @property
    def restarts(self) -> int:
        return len(self.attempts) - len(self.latest)

    @property
    def has_unproven_inputs(self) -> bool:
        """Whether it had finished, and has yet to report with the other inputs that it was then given."""
        return self._as_finished is not None

    def withdraw(self) -> None:
        """Undo all since the new inputs, if they are unproven, so that the run is finished again."""
        if self._as_finished is not None:
            generations = {group: self.last_generation(group) for group in self.latest}
            vars(self).update(self._as_finished, has_begun=self.has_begun)
            self._carried.update(generations)  # No later attempt may take the name of a withdrawn one.

    def last_generation(self, group: int) -> int:
        started = self.latest[group].generation if group in self.latest else -1
        return max(started, self._carried.get(group, -1))

    def folder_of(self, checkpoint: Committed) -> str:
        return group_folder(self.run, checkpoint.lender or 0)

    def apply(self, record: Record) -> None:
        match record:
            case Reported(group, result):
                self.history.append(result)
                self._note_result(result)
                self._as_finished = None
                self.timeline.on_round(group, result["training_iteration"], added_time(result, "timestamp"))
            case r.RoundRepeated():
                self.timeline.on_round(*record)
            case r.GroupSaved(group, name, iteration, result):
                self.commits.append(record)
                self.checkpoints.register(Committed(name, iteration, result, group))
            case r.CheckpointsDiscarded(names):
                for name in names:
                    self.checkpoints.forget(name)
            case r.GroupStarted(group):
                self.latest[group], self.shortage = Attempt(*record), None
                self.attempts.append(self.latest[group])
                self.timeline.on_attempt(self.latest[group])
            case r.GroupRunning(group, time_s):
                self.latest[group].running_s = time_s
                self.timeline.on_work(time_s)
            case r.SlowestRankSeen(group, rank):
                attempt = self.latest[group]
                attempt.slowest = Slowest(rank, attempt.node_ids[rank], *record[2:6])
                attempt.lags_us = record.lags_us
            case r.SavingTimed(group, total_s):
                self.latest[group].saving_s = total_s
            case r.StallSuspected(group):
                self.latest[group].stall = record
            case r.StallEnded(group):
                self.latest[group].stall = None
            case r.StillRunning(time_s):
                self.timeline.on_alive(time_s)
            case r.NodeBlamed(node_id, time_s):
                self.bad_nodes[node_id] = time_s
            case r.GroupAveraged():
                self.timeline.on_averaged(*record)
            case r.GroupEnded():
                self._end_attempt(record)
            case r.Rewound(iteration):
                while self.iteration > iteration:
                    self.history.pop()
                self.held = {group: held for group, held in self.held.items() if held.iteration <= iteration}
                self.timeline.on_rewind(iteration)
            case r.AllRestarted():
                self.finished_groups.clear()
            case r.NodesAwaited(shortage, time_s):
                self.shortage = shortage
                self.timeline.on_work(time_s)
            case r.AttemptsCarriedOver(group, generation, failures):
                self._carried[group] = max(self.last_generation(group), generation)
                self.failures = max(self.failures, failures)
            case r.InputsWithdrawn():
                assert self.end is not None
                withdrawal = Withdrawal(self.end, self.input_changes[-1]["changes"])
                self.withdraw()
                self.withdrawal = withdrawal
            case _:
                self._prepare_for(record)
                super().apply(record)

    def _prepare_for(self, record: Record) -> None:
        """Do what a record that every run has means for replica groups."""
        match record:
            case Opened():
                self.withdraw()
                self.withdrawal = None
                self.timeline.on_open()
            case InputsTaken(_, changes) if changes:
                if self.outcome == "finished":
                    unchanging = {
                        id(self.history): list(self.history),
                        id(self.checkpoints): self.checkpoints,
                    }
                    self._as_finished = copy.deepcopy(vars(self), unchanging)
                latest = self.checkpoints.latest
                first_iteration = latest.iteration + 1 if latest else 1
                self.input_changes.append({"iteration": first_iteration, "changes": changes})
            case Begun(config, time_s):
                self.packed_config, self.shortage = config, None
                self.failures, self.failures_of, self.finished_groups = 0, Counter(), set()
                self.bad_nodes = {}
                self.timeline.on_work(time_s)
            case RunEnded():
                self.timeline.on_stop(record.time_s)

    def _end_attempt(self, record: r.GroupEnded) -> None:
        attempt = self.latest[record.group]
        attempt.ending, attempt.ended_s = record.ending, record.time_s
        attempt.failure = failure_from(record.failure)
        self.timeline.on_ended(attempt, record.time_s)
        if record.ending == "failed":
            self.failures += 1
            self.failures_of[record.group] += 1
        elif record.ending == "finished":
            self.finished_groups.add(record.group)
