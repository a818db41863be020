"""What the synchronous cores ask their shell to do. `gang` is the key that the owner gave a gang."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from actorrt.gang.messages import HeldState
from actorrt.gang.retention import Committed
from actorrt.gang.topology import Slot


class StartRanks(NamedTuple):
    gang: int
    generation: int
    world_size: int
    restore: Committed | None
    next_decision: int
    slots: Sequence[Slot] = ()
    held: HeldState | None = None  # The same state as `restore`, which may still be on its way to storage.


class KillRanks(NamedTuple):
    gang: int


class WarnRanks(NamedTuple):
    """Set `context().preempting` in each."""

    gang: int


class CollectStacks(NamedTuple):
    """Send `on_stacks`, with these fields, every rank's stacks, and the ranks whose stacks are odd."""

    gang: int
    generation: int
    message: str
    rank: int


class SampleActivity(NamedTuple):
    """Send `on_activity`, with these fields and the activity of each rank that has a process."""

    gang: int
    generation: int


class ShowStacks(NamedTuple):
    """Show a notice to the user, with the ranks grouped by stack."""

    gang: int
    text: str


class ShowNotice(NamedTuple):
    """Show a notice to the user."""

    gang: int
    text: str


class Reply(NamedTuple):
    """Answer a rank's question; if `durable`, only once the journal is synced."""

    ticket: int
    value: Any
    durable: bool = False


class RefreshSlots(NamedTuple):
    """Have the host send the slots that it holds for all gangs, as they are now."""


class ReleaseBundles(NamedTuple):
    """Give up the bundles that were reserved for the generation that has just ended."""

    gang: int


class SetAlarm(NamedTuple):
    """Send `on_alarm` after a delay, unless another alarm is set or the ranks have all ended."""

    gang: int
    after_s: float


class ResumeRank(NamedTuple):
    """Answer a rank that waits in `report()`; if `durable`, only once the journal is synced."""

    gang: int
    generation: int
    rank: int
    next_decision: int
    durable: bool = False


class CommitCheckpoint(NamedTuple):
    gang: int
    name: str
    shards: list[str | None]  # For each rank, the name of its staged folder.
    state: HeldState | None = None  # To be written into those folders first.


class CopyState(NamedTuple):
    """Have a second node hold each part, if there is one, and send `on_state_copied`."""

    gang: int
    state_id: str


class DropStates(NamedTuple):
    """Free the memory of one state or, with no id, of all but `keep` of the attempts up to `generation`."""

    gang: int
    generation: int
    state_id: str | None
    keep: Sequence[str] = ()


class DeleteCheckpoints(NamedTuple):
    """Delete once the journal is synced."""

    gang: int
    names: list[str]


class DeleteLeftovers(NamedTuple):
    """Delete what attempts up to `generation` left uncommitted, once the journal is synced."""

    gang: int
    generation: int
    keep: frozenset[str]


Command = (
    StartRanks
    | KillRanks
    | WarnRanks
    | CollectStacks
    | SampleActivity
    | ShowStacks
    | ShowNotice
    | Reply
    | RefreshSlots
    | ReleaseBundles
    | SetAlarm
    | ResumeRank
    | CommitCheckpoint
    | CopyState
    | DropStates
    | DeleteCheckpoints
    | DeleteLeftovers
)


@dataclass
class Outbox:
    """A core's output. The shell journals the records as one batch, and only then runs the commands."""

    records: list[tuple[Any, ...]] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)

    def reply(self, ticket: int, value: Any = None) -> None:
        self.commands.append(Reply(ticket, value))

    def take(self) -> tuple[list[tuple[Any, ...]], list[Command]]:
        taken = self.records, self.commands
        self.records, self.commands = [], []
        return taken
