"""The records of a run of replica groups. docs/reference/run-format.md lists them."""

from typing import Any, Literal, NamedTuple

from actorrt.runs.records import RECORDS, FailureFields

GroupEnding = Literal["finished", "failed", "lost", "preempted", "resized", "interrupted"]


@RECORDS
class GroupStarted(NamedTuple):
    group: int
    generation: int
    node_ids: list[str]  # By rank.
    iteration: int  # That of the checkpoint which it starts from.
    time_s: float


@RECORDS
class GroupRunning(NamedTuple):
    """Its ranks have all started and met."""

    group: int
    time_s: float


@RECORDS
class RoundRepeated(NamedTuple):
    """The group has closed an iteration that another had supplied already."""

    group: int
    iteration: int
    time_s: float


@RECORDS
class GroupSaved(NamedTuple):
    group: int
    name: str
    iteration: int
    result: dict[str, Any]
    time_s: float


@RECORDS
class CheckpointsDiscarded(NamedTuple):
    names: list[str]


@RECORDS
class SlowestRankSeen(NamedTuple):
    group: int
    rank: int
    lag_s: float
    share: float
    unit: str = "report"
    is_steady: bool = False
    lags_us: list[int | None] | None = None  # Of every rank, or None for one that was not compared.


@RECORDS
class SavingTimed(NamedTuple):
    """How long checkpoints have held the attempt up so far, as of the round that is recorded next."""

    group: int
    total_s: float


@RECORDS
class StallSuspected(NamedTuple):
    group: int
    since_s: float
    odd_ranks: list[int]  # Those that are stopped, or else those whose stacks differ from the rest.
    are_stopped: bool
    stacks: str


@RECORDS
class StallEnded(NamedTuple):
    group: int


@RECORDS
class StillRunning(NamedTuple):
    """The controller has had nothing else to record for a while. This bounds the time of its death."""

    time_s: float


@RECORDS
class NodeBlamed(NamedTuple):
    """It was the first cause again and again, so groups keep off it for a while if they can."""

    node_id: str
    time_s: float


@RECORDS
class GroupAveraged(NamedTuple):
    """The attempt last averaged with other groups during this iteration."""

    group: int
    iteration: int


@RECORDS
class GroupEnded(NamedTuple):
    group: int
    ending: GroupEnding
    time_s: float
    failure: FailureFields


@RECORDS
class Rewound(NamedTuple):
    """No group was left, so the results after this iteration no longer count."""

    iteration: int


@RECORDS
class AllRestarted(NamedTuple):
    """Every group stops and starts again, also those that had finished."""

    time_s: float


@RECORDS
class NodesAwaited(NamedTuple):
    shortage: str
    time_s: float


@RECORDS
class AttemptsCarriedOver(NamedTuple):
    """The group got this far under an earlier head, whose journal this controller may not have."""

    group: int
    generation: int
    failures: int


@RECORDS
class InputsWithdrawn(NamedTuple):
    """A finished run has reported nothing with its new inputs, so it is as it was before them."""
