"""Trials and training runs, as one kind of thing to a tracker."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from actorrt.runs.configs import to_plain
from actorrt.runs.formatting.text import describe_error
from actorrt.storage.files import read_file
from actorrt.storage.metrics import added_time, flatten
from actorrt.train.result import Result
from actorrt.tune.trial import Trial, state_of
from actorrt.tune.trial_state import TrialStatus

Subject = Trial | Result
State = Literal["running", "stopped", "finished", "failed"]  # What is stopped may be resumed.

_STEP_MAX = (1 << 63) - 1


class Snapshot(NamedTuple):
    """A subject at one moment, which another thread may read."""

    trial_id: str  # Empty for a training run.
    state: State
    config: dict[str, Any]  # Flat and plain.
    history: list[dict[str, Any]]
    inherited_count: int  # How many of the results it took over from another trial.
    error: str


class Position(NamedTuple):
    """How far a history has been written."""

    length: int = 0
    timestamp: float = 0.0  # Of its last result.

    @classmethod
    def end_of(cls, history: list[dict[str, Any]]) -> "Position":
        return cls(len(history), added_time(history[-1], "timestamp")) if history else cls()

    def is_on(self, history: list[dict[str, Any]]) -> bool:
        """Not if the history has since been rewound to before this point."""
        if self.length > len(history):
            return False
        return not self.length or bool(added_time(history[self.length - 1], "timestamp") == self.timestamp)


def run_of(subject: Subject) -> str:
    return state_of(subject).run if isinstance(subject, Trial) else str(subject.path)


def identity_of(run: str) -> str:
    """The same after a resume or a move, and another for a new run of the same name."""
    try:
        return str(json.loads(read_file(f"{run}/run.json"))["settings"]["created_by"])
    except FileNotFoundError:  # The folder is on the head's disk alone.
        return hashlib.sha256(run.encode(errors="replace")).hexdigest()[:16]


def snapshot_of(subject: Subject, unfinished: State) -> Snapshot | None:
    """None for a trial that has yet to start."""
    config = dict(flatten(to_plain(subject.config)))
    error = "" if subject.error is None else describe_error(subject.error)
    if isinstance(subject, Result):
        outcome = subject._ledger.outcome
        state: State = "finished" if outcome == "finished" else "failed" if error else unfinished
        return Snapshot("", state, config, subject.history[:], 0, error)
    if state_of(subject).generation < 0 and subject.status is TrialStatus.PENDING:
        return None
    ends: dict[TrialStatus, State] = {TrialStatus.TERMINATED: "finished", TrialStatus.ERROR: "failed"}
    state = ends.get(subject.status, unfinished)
    return Snapshot(subject.id, state, config, subject.history[:], state_of(subject).inherited_count, error)


def step_of(result: Mapping[str, Any]) -> int:
    step = result.get("step")
    return step if type(step) is int and 0 <= step <= _STEP_MAX else int(result["training_iteration"])
