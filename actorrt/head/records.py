"""The records of the head's journal. Every change of cluster state is one of these."""

from typing import NamedTuple

from actorrt.resources.pool import Grant
from actorrt.wire.codec import MessageTypes
from actorrt.wire.schemas import ActorSpec, ActorStatus, Death, ExpectedNodeType, Need, NodeSpec

JOURNAL_KIND = "head"
JOURNAL_VERSION = 1

record = MessageTypes()


@record
class NodeAdded(NamedTuple):
    spec: NodeSpec


@record
class NodeDraining(NamedTuple):
    node_id: str
    grace_s: float


@record
class NodeLost(NamedTuple):
    """Its actors have already been moved or ended."""

    node_id: str
    reason: str


@record
class NodesExpected(NamedTuple):
    source: str
    expected_types: list[ExpectedNodeType]


@record
class JobOpened(NamedTuple):
    """A program has opened a session. Journals store this name and the next, so they stay as they are."""

    session_id: str


@record
class JobClosed(NamedTuple):
    session_id: str


@record
class ActorAdded(NamedTuple):
    actor_id: str
    creator: str
    spec: ActorSpec
    profile: bytes
    payload: bytes
    incarnation: int = 0
    restarts: int = 0
    death: Death | None = None


@record
class ActorPlaced(NamedTuple):
    actor_id: str
    node_id: str
    bundle: int | None
    grant: Grant


@record
class ActorReady(NamedTuple):
    actor_id: str
    local_address: str
    address: str | None
    cold_reason: str | None


@record
class ActorDoomed(NamedTuple):
    actor_id: str
    reason: str
    grace_s: float


@record
class ActorRestarted(NamedTuple):
    actor_id: str
    death: Death
    spends_restart: bool
    keeps_place: bool


@record
class ActorEnded(NamedTuple):
    status: ActorStatus


@record
class GroupAdded(NamedTuple):
    group_id: str
    creator: str
    need: Need


@record
class BundlesPlaced(NamedTuple):
    group_id: str
    places: list[tuple[int, str, Grant]]


@record
class BundlesVacated(NamedTuple):
    """They were empty and on a draining node, and are to be placed again."""

    group_id: str
    indexes: list[int]


@record
class BundlesAbandoned(NamedTuple):
    """The bundles that were lost with their node fit nowhere else or, with no reason, may again."""

    group_id: str
    reason: str | None


@record
class GroupDoomed(NamedTuple):
    group_id: str


@record
class GroupRemoved(NamedTuple):
    group_id: str
