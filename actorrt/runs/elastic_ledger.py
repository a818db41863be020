"""A run of replica groups as a function of its journal. Controller, caller and `load` all fold records here.

docs/run-format.md lists the records. Changing their meaning takes a new `RECORDS_VERSION`.
"""

from dataclasses import dataclass
from typing import Literal

from actorrt.errors import ActorrtError
from actorrt.gang.messages import Failure
from actorrt.gang.retention import CheckpointManager, Committed
from actorrt.runs.opening import Record, Settings
from actorrt.storage.checkpoint import CheckpointConfig

RUN_KIND = "training run"
RECORDS_VERSION = 1

Ending = Literal["finished", "failed", "lost", "preempted", "resized", "interrupted"]


def group_folder(run: str, group: int) -> str:
    return f"{run}/groups/{group}"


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


class ElasticLedger:
    def __init__(self, run: str, settings: Settings) -> None:
        self.run = run
        self.config: bytes | None = None  # Packed.
        self.history: list[dict[str, object]] = []
        self.checkpoints = CheckpointManager(CheckpointConfig(**settings["checkpoints"]))
        self.attempts: list[Attempt] = []
        self.latest: dict[int, Attempt] = {}  # By group.
        self._carried: dict[int, int] = {}
        # These three are of the latest call that did any work.
        self.failures = 0
        self.finished_groups: set[int] = set()
        self.outcome: Literal["finished", "failed"] | None = None
        self.error: tuple[str, Failure | None] | None = None  # Why it failed, and the first cause.

    @property
    def iteration(self) -> int:
        return _iteration_of(self.history[-1]) if self.history else 0

    def last_generation(self, group: int) -> int:
        return max(
            self.latest[group].generation if group in self.latest else -1, self._carried.get(group, -1)
        )

    def apply(self, record: Record) -> None:
        match record:
            case ["result", _, result]:
                self.history.append(result)
            case ["checkpoint", group, name, iteration, result]:
                self.checkpoints.register(Committed(name, iteration, result, group))
            case ["discard", names]:
                for name in names:
                    self.checkpoints.forget(name)
            case ["begun", config, _]:
                self.config, self.failures, self.outcome, self.error = config, 0, None, None
                self.finished_groups.clear()
            case ["attempt", group, *fields]:
                self.latest[group] = Attempt(group, *fields)
                self.attempts.append(self.latest[group])
            case ["carried", group, generation, failures]:
                self._carried[group] = max(self.last_generation(group), generation)
                self.failures = max(self.failures, failures)
            case ["rewind", iteration]:
                while self.iteration > iteration:
                    self.history.pop()
            case ["ended", group, ending, time_s, failure]:
                attempt = self.latest[group]
                attempt.ending, attempt.ended_s, attempt.failure = ending, time_s, _failure_from(failure)
                self.failures += ending == "failed"
                if ending == "finished":
                    self.finished_groups.add(group)
            case ["finished", _]:
                self.outcome = "finished"
            case ["failed", _, why, failure]:
                self.outcome, self.error = "failed", (why, _failure_from(failure))
            case ["open" | "waiting", _, _]:
                pass
            case _:
                raise ActorrtError(f"The journal of {self.run} has an unknown {record[0]!r} record.")


def _iteration_of(result: dict[str, object]) -> int:
    iteration = result["training_iteration"]
    assert isinstance(iteration, int)
    return iteration


def failure_fields(failure: Failure | None) -> list[object] | None:
    return None if failure is None else [*failure[:3], failure.rank, failure.node_id]


def _failure_from(fields: Record | None) -> Failure | None:
    return None if fields is None else Failure(*fields[:3])._replace(rank=fields[3], node_id=fields[4])
