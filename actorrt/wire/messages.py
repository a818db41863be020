"""The control messages between clients, the head, daemons, templates and workers.

A client is any process with a session: a caller, or a worker that uses the cluster itself.
"""

import sys
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from actorrt.version import __version__
from actorrt.wire.codec import MessageTypes
from actorrt.wire.schemas import (
    Activity,
    ActorSpec,
    ActorStatus,
    Death,
    ExpectedNodeType,
    GroupView,
    Need,
    NodeSpec,
    StoreUse,
    TaskCounts,
    TaskError,
    Waits,
)

message = MessageTypes()
decode = message.decode

# Pickled code runs only on the Python that made it.
VERSIONS = f"actorrt {__version__} on Python {sys.version_info.major}.{sys.version_info.minor}"


# Questions. Each is safe to ask again, as the asker chooses the id of whatever it creates.


@message
class Ask(NamedTuple):
    request_id: int
    question: list[Any]


@message
class Answer(NamedTuple):
    request_id: int
    value: Any = None
    error: tuple[str, str] | None = None  # The name of an exception class, and its message.


@message
class AnswerPart(NamedTuple):
    """Leading rows of a long list in the `Answer` that follows on this connection."""

    request_id: int
    key: str | None  # Of that list in the answer, or None if the answer is the list.
    rows: list[Any]


@message
class Refused(NamedTuple):
    """The head has rejected this client or node for good."""

    reason: str


# Client to head


@message
class Hello(NamedTuple):
    versions: str
    client_id: str
    owner: str | None  # The session or worker on whose behalf it acts, or None for an observer.
    returning: bool


@message
class Locate(NamedTuple):
    """Answered with the head node's id and the spec of the node that the asker should use.

    While there is no node it is None, at once or, with `wait`, when the first one joins.
    """

    scope: str
    wait: bool


@message
class Spawn(NamedTuple):
    """For an actor group this names rank 0, and the head adds the others."""

    actor_id: str
    spec: ActorSpec
    profile: bytes
    payload: bytes
    get_if_exists: bool
    references: Sequence[tuple[str, str]] = ()  # The id and the owner of each shared value in the payload.


@message
class Watch(NamedTuple):
    actor_id: str


@message
class Rendezvous(NamedTuple):
    """From a member of an actor group. Rank 0 gives an offer, which is the answer to the others.

    Rank 0 gets no answer, so that it tells a head that has restarted again.
    """

    actor_id: str
    incarnation: int
    offer: list[Any] | None


@message
class LookUp(NamedTuple):
    name: str


@message
class Kill(NamedTuple):
    actor_id: str
    grace_s: float


@message
class Reserve(NamedTuple):
    """Answered once every bundle of the placement group is reserved."""

    group_id: str
    need: Need


@message
class MoveBundles(NamedTuple):
    """Move the group's empty bundles off these nodes, as far as other nodes have room now."""

    group_id: str
    node_ids: list[str]
    held: list[int]  # Bundles that stay, since they are about to be used.


@message
class WatchGroup(NamedTuple):
    """Answered with the group's view, once that is not the `known` one."""

    group_id: str
    known: GroupView | None


@message
class SignalWorker(NamedTuple):
    """Also head to daemon."""

    actor_id: str
    number: int


@message
class ReadStacks(NamedTuple):
    """Answered with text. Also head to daemon, and client to daemon, which adds the worker's children."""

    actor_id: str
    with_children: bool = False


@message
class ReadActivity(NamedTuple):
    """Answered with the worker's `Activity`, or None if it has no process. Also head to daemon."""

    actor_id: str


@message
class Release(NamedTuple):
    """Answered once the group's actors are gone and its bundles are free."""

    group_id: str


@message
class Free(NamedTuple):
    object_id: str


@message
class Counted(NamedTuple):
    """Changes to the counts of references, as in `references.py`. Also daemon to head, for its workers."""

    serial: int  # Rises with each `Counted` and `Stored` of its sender.
    changes: list[tuple[str, str, str, int]]


@message
class Waiting(NamedTuple):
    """Sent when a wait has lasted or has ended, and after a `CheckWaits`."""

    waits: Waits


@message
class TasksCounted(NamedTuple):
    """It replaces the process's last such message."""

    counts: list[TaskCounts]
    errors: list[TaskError]


@message
class Inspect(NamedTuple):
    nodes_only: bool


@message
class ListActors(NamedTuple):
    """Answered with the fields of an `ActorInfo` for each of the users' actors."""


@message
class OwnsAnything(NamedTuple):
    """Answered with whether actors, placement groups or shared values may end with this worker."""

    owner: str


@message
class EndSession(NamedTuple):
    """End the asker's session, and all that it owns."""


@message
class Drain(NamedTuple):
    """Answered with the number of actors on the node, or with None if it stays since it is not idle."""

    node_id: str
    grace_s: float
    only_if_idle: bool = False


@message
class Expect(NamedTuple):
    """The nodes that this source may yet add. It has to repeat this every few seconds.

    With a `report` for `status`, the answer is the `Demand`.
    """

    source: str
    expected_types: list[ExpectedNodeType]
    report: dict[str, Any] | None


@message
class Dismiss(NamedTuple):
    """The cluster is ending: tell its nodes and its clients."""

    force: bool


@message
class HasPackage(NamedTuple):
    digest: str


@message
class StorePackage(NamedTuple):
    """Comes with the package as its buffer."""

    digest: str


# Head to client


@message
class ActorUpdate(NamedTuple):
    status: ActorStatus


@message
class StillWaiting(NamedTuple):
    explanation: str


@message
class GiveWay(NamedTuple):
    """Other work needs what this lease holds. With `at_once`, it is to take no further task.

    Also head to daemon.
    """

    actor_id: str
    at_once: bool


@message
class CheckWaits(NamedTuple):
    """Asks for a `Waiting`. Also head to daemon, for an actor that has not sent one."""

    actor_id: str


@message
class FailCall(NamedTuple):
    call: list[Any]  # As its `Waits` list it.
    reason: str


@message
class Output(NamedTuple):
    """Whole lines that a worker printed. Also daemon to head."""

    session_id: str
    source: str
    stream: int
    text: bytes


def dropped_output(session_id: str, size_bytes: int) -> Output:
    return Output(
        session_id,
        "actorrt",
        2,
        b"Dropped %d bytes of output that could not be delivered in time.\n" % size_bytes,
    )


# A worker's debugger and its caller, by way of the head


@message
class AskCaller(NamedTuple):
    """Answered with the user's next line, or with the text of files by path. Also head to client."""

    debugger_id: str
    number: int
    worker: str
    wanted: Literal["line", "sources"]
    text: str  # What pdb has written since its last prompt, or the paths with a NUL between them.
    prompt: str


@message
class AnswerDebugger(NamedTuple):
    debugger_id: str
    number: int
    value: Any
    refusal: str | None  # Why nobody can answer.


@message
class LeaveDebugger(NamedTuple):
    """The worker runs on, or has ended. Also head to client."""

    debugger_id: str
    has_quit: bool


@message
class Debugging(NamedTuple):
    """Head to client: whether any worker of its session is in the debugger."""

    is_on: bool


# Daemon to head


@message
class Join(NamedTuple):
    versions: str
    spec: NodeSpec
    returning: bool
    unconfirmed: list[list[Any]]  # Reports that the head may have missed.
    workers: list[tuple[str, int]]
    object_holders: list[tuple[str, str]]  # The owner and the origin of the values that it holds.
    shunned_devices: list[str]


@message
class Heartbeat(NamedTuple):
    """The head sends it back, which confirms that many reports."""

    reports: int
    shunned_devices: list[str]
    usage: bytes | None = None  # A new sample, packed. It is not sent back.
    store: StoreUse | None = None  # Nor is this, which is None while the node has no shared values.


@message
class Leaving(NamedTuple):
    """The node is stopping its workers or, once `done`, has."""

    done: bool


@message
class ReadPackage(NamedTuple):
    digest: str
    offset: int
    size: int


@message
class WorkerReady(NamedTuple):
    actor_id: str
    incarnation: int
    local_address: str
    address: str | None
    cold_reason: str | None


@message
class WorkerGone(NamedTuple):
    """Its whole process tree has ended."""

    actor_id: str
    incarnation: int
    death: Death


@message
class Reading(NamedTuple):
    """The result of a `ReadStacks` or a `ReadActivity`."""

    kind: Literal["stacks", "activity"]
    actor_id: str
    value: str | Activity | None


@message
class HoldsObjects(NamedTuple):
    owner: str


@message
class Stored(NamedTuple):
    """A new shared value, and the holder of its first reference."""

    serial: int
    object_id: str
    owner: str
    holder: str


@message
class Dropped(NamedTuple):
    object_ids: list[str]


# Head to daemon


@message
class Joined(NamedTuple):
    heartbeat_s: float
    lost_nodes: list[str]  # The latest few.


@message
class Leave(NamedTuple):
    """Leave once the workers have ended, and stop those that have not after `wait_s`."""

    wait_s: float
    force: bool


@message
class NodeLeaving(NamedTuple):
    """Head to client: fetch the results that you have left on this node."""

    node_id: str


@message
class NodeGone(NamedTuple):
    """Also head to client."""

    node_id: str


@message
class StartWorker(NamedTuple):
    actor_id: str
    incarnation: int
    spec: ActorSpec
    profile: bytes
    payload: bytes
    devices: dict[str, list[str]]


@message
class StopWorker(NamedTuple):
    actor_id: str
    incarnation: int
    grace_s: float


@message
class Drop(NamedTuple):
    object_ids: list[str]


@message
class Departed(NamedTuple):
    """A session or a worker has ended: free what was kept for it."""

    id: str


# Client to daemon


@message
class Prewarm(NamedTuple):
    """Workers of this kind are coming: start their template's imports now."""

    session_id: str
    profile: bytes
    kind: str
    preload: list[str]


@message
class ListWorkers(NamedTuple):
    """Answered with the `WorkerInfo` of each worker, and of each ended actor whose log is kept."""


@message
class ReadLog(NamedTuple):
    """Answered with a `LogPart` of a plain actor's log."""

    actor_id: str
    start: int | None
    bytes_max: int


@message
class StoreObject(NamedTuple):
    object_id: str
    owner: str
    holder: str = ""  # Of its first reference. With none, its references are not counted.
    is_result: bool = False  # A node that leaves waits for its caller to fetch it.


@message
class FetchObject(NamedTuple):
    """Have the node hold the value, copying it from its origin if need be.

    The answer has the value's descriptor or its bytes. If it has neither, read the value in chunks.
    """

    object_id: str
    owner: str
    size: int
    origin_id: str
    origin_address: str | None


@message
class StreamObject(NamedTuple):
    """Answered with all of a value's bytes. Ask nothing else on that connection until they have come."""

    object_id: str


@message
class ReadObject(NamedTuple):
    object_id: str
    offset: int
    size: int


@message
class HoldState(NamedTuple):
    """Hold one rank's part of a reported state. The descriptor of its memory comes with this."""

    part_id: str
    owner: str
    generation: int
    file_name: str
    size: int


@message
class ListState(NamedTuple):
    """Answered with the `HoldState` of each whole part that the node has."""

    state_id: str


@message
class CopyState(NamedTuple):
    """Hold a copy of the parts that another node has."""

    state_id: str
    origin_id: str
    origin_address: str


@message
class DigestState(NamedTuple):
    """Answered with a hash of the part's first `size` bytes."""

    part_id: str
    size: int


@message
class WriteState(NamedTuple):
    """Answered with whether the node shares the folder and has written the part, or an OSError's fields."""

    part_id: str
    folder: str
    nonce: tuple[str, bytes] | None


@message
class DropStates(NamedTuple):
    """Drop the parts up to `generation` whose ids begin with `prefix`, and not with any of `keep`."""

    prefix: str
    generation: int
    keep: list[str]
