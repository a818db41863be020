"""A run of replica groups as a function of its journal. Controller, caller and `load` all fold records here.

docs/run-format.md lists the records. Changing their meaning takes a new `RECORDS_VERSION`.
"""

import copy
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from actorrt.errors import ActorrtError
from actorrt.gang.messages import Failure
from actorrt.gang.retention import CheckpointManager, Committed
from actorrt.runs.inputs.parts import Fingerprint
from actorrt.runs.opening import Record, Settings
from actorrt.runs.timeline import Timeline
from actorrt.storage.checkpoint import CheckpointConfig
from actorrt.storage.metrics import added_time

RUN_KIND = "training run"
RECORDS_VERSION = 1

Ending = Literal["finished", "failed", "lost", "preempted", "resized", "interrupted"]


def group_folder(run: str, group: int) -> str:
    return f"{run}/groups/{group}"


class Slowest(NamedTuple):
    """The rank whose reports reached the controller latest."""

    rank: int
    node_id: str
    lag_s: float  # Behind the first report of a round, on average.
    share: float  # Of the rounds, those in which it was last.


class CheckpointEvent(NamedTuple):
    group: int
    name: str
    iteration: int
    time: float


@dataclass
class Attempt:
    """One generation of one replica group."""

    group: int
    generation: int
    node_ids: list[str]  # By rank.
    iteration: int  # That of the checkpoint which it started from.
    started_s: float
    ended_s: float | None = None
    ending: Ending | None = None
    failure: Failure | None = None
    running_s: float | None = None  # When its ranks had all started and met.
    first_result_time: float | None = None  # These two count results that were undone later, too.
    last_result_time: float | None = None
    useful_s: float = 0.0  # From `running_s`, or else `started_s`, to its last result that still counts.
    slowest: Slowest | None = None


class ElasticLedger:
    def __init__(self, run: str, settings: Settings) -> None:
        self.run = run
        self.config: bytes | None = None  # Packed.
        self.history: list[dict[str, object]] = []
        self.checkpoints = CheckpointManager(CheckpointConfig(**settings["checkpoints"]))
        self.checkpoint_events: list[CheckpointEvent] = []  # Discarded ones too.
        self.timeline = Timeline()
        self.attempts: list[Attempt] = []
        self.latest: dict[int, Attempt] = {}  # By group.
        self._carried: dict[int, int] = {}
        self.inputs: Fingerprint | None = None
        self.input_changes: list[dict[str, Any]] = []
        self._as_finished: dict[str, Any] | None = None
        # These three are of the latest call that did any work.
        self.failures = 0
        self.finished_groups: set[int] = set()
        self.outcome: Literal["finished", "failed"] | None = None
        self.error: tuple[str, Failure | None] | None = None  # Why it failed, and the first cause.

    @property
    def iteration(self) -> int:
        return _iteration_of(self.history[-1]) if self.history else 0

    @property
    def restarts(self) -> int:
        return len(self.attempts) - len(self.latest)

    @property
    def is_on_trial(self) -> bool:
        """Whether it had finished, and has yet to report with the other inputs that it was then given."""
        return self._as_finished is not None

    def withdraw(self) -> None:
        """If it is on trial, be the finished run again."""
        if self._as_finished is not None:
            generations = {group: self.last_generation(group) for group in self.latest}
            vars(self).update(self._as_finished)
            self._carried.update(generations)  # No later attempt may take the name of a withdrawn one.

    def last_generation(self, group: int) -> int:
        return max(
            self.latest[group].generation if group in self.latest else -1, self._carried.get(group, -1)
        )

    def useful_share(self, group: int, now: float) -> float | None:
        """Of the time that a controller ran and the group had not finished. None if it never reported."""
        return self.timeline.useful_share(group, now)

    def apply(self, record: Record) -> None:
        match record:
            case ["result", group, result]:
                self.history.append(result)
                self._as_finished = None
                self.timeline.on_round(group, result["training_iteration"], added_time(result, "timestamp"))
            case ["round", group, iteration, time_s]:
                self.timeline.on_round(group, iteration, time_s)
            case ["checkpoint", group, name, iteration, result, *times_s]:
                time_s = times_s[0] if times_s else added_time(result, "timestamp")
                self.checkpoint_events.append(CheckpointEvent(group, name, iteration, time_s))
                self.checkpoints.register(Committed(name, iteration, result, group))
            case ["discard", names]:
                for name in names:
                    self.checkpoints.forget(name)
            case ["inputs", inputs, changes]:
                self._change_inputs(inputs, changes)
            case ["withdrawn"]:
                self.withdraw()
            case ["begun", config, time_s]:
                self.timeline.on_work(time_s)
                self.config, self.failures, self.outcome, self.error = config, 0, None, None
                self.finished_groups.clear()
            case ["attempt", group, *fields]:
                self.latest[group] = Attempt(group, *fields)
                self.attempts.append(self.latest[group])
                self.timeline.on_attempt(self.latest[group])
            case ["running", group, time_s]:
                self.latest[group].running_s = time_s
                self.timeline.on_work(time_s)
            case ["slowest", group, rank, lag_s, share]:
                self.latest[group].slowest = Slowest(rank, self.latest[group].node_ids[rank], lag_s, share)
            case ["averaged", group, iteration]:
                self.timeline.on_averaged(group, iteration)
            case ["carried", group, generation, failures]:
                self._carried[group] = max(self.last_generation(group), generation)
                self.failures = max(self.failures, failures)
            case ["rewind", iteration]:
                while self.iteration > iteration:
                    self.history.pop()
                self.timeline.on_rewind(iteration)
            case ["ended", group, ending, time_s, failure]:
                attempt = self.latest[group]
                attempt.ending, attempt.ended_s, attempt.failure = ending, time_s, _failure_from(failure)
                self.timeline.on_ended(attempt, time_s)
                self.failures += ending == "failed"
                if ending == "finished":
                    self.finished_groups.add(group)
            case ["finished", time_s]:
                self.timeline.on_stop(time_s)
                self.outcome = "finished"
            case ["failed", time_s, why, failure]:
                self.timeline.on_stop(time_s)
                self.outcome, self.error = "failed", (why, _failure_from(failure))
            case ["open", _, _]:
                self.withdraw()
                self.timeline.on_open()
            case ["waiting", _, time_s]:
                self.timeline.on_work(time_s)
            case _:
                raise ActorrtError(f"The journal of {self.run} has an unknown {record[0]!r} record.")

    def _change_inputs(self, inputs: Fingerprint, changes: list[str]) -> None:
        if self.outcome == "finished":
            unchanging = {id(self.history): list(self.history), id(self.checkpoints): self.checkpoints}
            self._as_finished, self.outcome = copy.deepcopy(vars(self), unchanging), None
        self.inputs = inputs
        if changes:
            latest = self.checkpoints.latest
            self.input_changes.append(
                {"iteration": latest.iteration + 1 if latest else 1, "changes": changes}
            )


def _iteration_of(result: dict[str, object]) -> int:
    iteration = result["training_iteration"]
    assert isinstance(iteration, int)
    return iteration


def failure_fields(failure: Failure | None) -> list[object] | None:
    return None if failure is None else [*failure[:3], failure.rank, failure.node_id]


def _failure_from(fields: Record | None) -> Failure | None:
    return None if fields is None else Failure(*fields[:3])._replace(rank=fields[3], node_id=fields[4])
