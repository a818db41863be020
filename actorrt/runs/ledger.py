"""A run's state as a function of its journal. Controller, client and readers all fold records here."""

from collections.abc import Iterable
from typing import Any, Self

from actorrt.errors import ActorrtError
from actorrt.gang.control.deadlines import Pace
from actorrt.runs.inputs.parts import Fingerprint
from actorrt.runs.records import (
    Begun,
    DeadlineMissed,
    InputsTaken,
    Opened,
    PaceLearned,
    Record,
    RunEnded,
    Settings,
    StateHeld,
)
from actorrt.storage.checkpoint import CheckpointConfig


class Ledger:
    """Each kind of run extends `apply` with its own records."""

    def __init__(self, run: str, settings: Settings) -> None:
        self.run = run
        self.settings = settings
        self.retention = CheckpointConfig(**settings.get("checkpoints", {}))
        self.calls: list[Opened] = []
        self.has_begun = False  # Whether the last call has started its work.
        self.planned = 0
        self.inputs: list[Fingerprint] = []  # Each version.
        self.end: RunEnded | None = None
        self.pace = Pace()
        self.held: dict[int, StateHeld] = {}  # The newest of each gang, in the last call.
        self.result_count = 0
        self.result_samples: dict[tuple[str, ...], dict[str, Any]] = {}  # One for each set of metrics.

    @property
    def name(self) -> str:
        return self.run.rpartition("/")[2]

    @property
    def outcome(self) -> str | None:
        return self.end and self.end.state

    def apply(self, record: Record) -> None:
        match record:
            case Opened():
                self.calls.append(record)
                self.has_begun, self.held = False, {}
            case StateHeld():
                self.held[record.gang] = record
            case InputsTaken():
                self.inputs.append(record.parts)
            case Begun():
                self.has_begun, self.planned, self.end = True, record.planned or 0, None
            case RunEnded():
                self.end = record
            case PaceLearned():
                self.pace.start_s, self.pace.step_s = record
            case DeadlineMissed(gang, position, deadline_s):
                self.pace.missed[gang] = position, deadline_s
            case _:
                raise ActorrtError(f"The journal of {self.run} has a stray {type(record).__name__} record.")

    def fold(self, records: Iterable[Record]) -> Self:
        for record in records:
            self.apply(record)
        return self

    def _note_result(self, result: dict[str, Any]) -> None:
        self.result_count += 1
        self.result_samples[tuple(result)] = result
