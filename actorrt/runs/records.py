"""The records that every run's journal has. Each kind of run adds its own to `RECORDS`.

docs/reference/run-format.md lists them all. A change of their meaning takes a new `VERSION`, and a step in
`upgrade.py`.
"""

from typing import Any, Literal, NamedTuple

from actorrt.gang.messages import Failure
from actorrt.runs.inputs.parts import Fingerprint
from actorrt.wire.codec import Message, MessageTypes

VERSION = 2
RECORDS = MessageTypes()

Record = Message
Row = list[Any]  # A record as the journal holds it: the name of its type, then its fields.
Settings = dict[str, Any]  # What run.json holds.
EndState = Literal["finished", "failed", "cancelled", "interrupted"]
FailureFields = list[Any] | None  # Type, message, traceback, rank and node id.


@RECORDS
class Opened(NamedTuple):
    """A user's call has taken up the run."""

    call_id: str
    time_s: float


@RECORDS
class InputsTaken(NamedTuple):
    """The run computes from these inputs from now on."""

    parts: Fingerprint
    changes: list[str]  # From the last ones, in words.


@RECORDS
class Begun(NamedTuple):
    """The call has work to do, so an earlier end no longer holds."""

    config: bytes | None
    time_s: float
    planned: int | None = None  # How many trials, or replica groups, there are to be.


@RECORDS
class Reported(NamedTuple):
    """One iteration of a trial or a replica group."""

    key: int
    result: dict[str, Any]


@RECORDS
class PaceLearned(NamedTuple):
    """The longest gaps in its progress so far: in an attempt's first steps, and after those."""

    start_s: float
    step_s: float


@RECORDS
class DeadlineMissed(NamedTuple):
    """A trial or a replica group has missed a learned deadline."""

    gang: int
    position: int  # How many iterations and steps it had made.
    deadline_s: float


@RECORDS
class StateHeld(NamedTuple):
    """A round's state is in the nodes' memory, for a restarted controller. It is no checkpoint yet."""

    gang: int
    generation: int
    iteration: int
    result: dict[str, Any]
    state: list[Any]  # A `HeldState`.


@RECORDS
class RunEnded(NamedTuple):
    """The run's outcome is decided. Its ranks may still be saving, and their records follow this one."""

    state: EndState
    reason: str
    time_s: float
    failure: FailureFields = None  # The first cause.


def failure_fields(failure: Failure | None) -> FailureFields:
    """A failure as a record holds it: without its pickle, since a journal is read without the user's code."""
    return None if failure is None else [*failure[:3], failure.rank, failure.node_id]


def failure_from(fields: FailureFields) -> Failure | None:
    return None if fields is None else Failure(*fields[:3])._replace(rank=fields[3], node_id=fields[4])
