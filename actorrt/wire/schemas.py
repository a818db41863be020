"""The maps that messages and journal records carry."""

import os
from typing import Any, Literal, NotRequired, TypedDict

AUTOSCALER_NAME = "actorrt autoscaler"
HEAD_SERVICE = "head"
HEAD_PATIENCE_S = 300.0  # How long a node or a caller waits for a head that does not answer.
NODE_TIMEOUT_S = 10.0
NODE_TIMEOUT_S_MIN = 1.0


def node_service(node_id: str) -> str:
    return f"node {node_id}"


def new_id() -> str:
    return os.urandom(8).hex()


def worker_id(actor_id: str, incarnation: int) -> str:
    """The id of one incarnation of an actor, as a service and as the owner of what it creates."""
    return f"{actor_id}.{incarnation}"


def run_name_of(gang_folder: str) -> str:
    """The folder of a trial or a replica group is two levels below that of its run."""
    return gang_folder.rsplit("/", 2)[0].rpartition("/")[2]


def member_id(group_id: str, rank: int) -> str:
    """The id of an actor group's member. The group's id is rank 0's, and the others count on from it."""
    return f"{(int(group_id, 16) + rank) % (1 << 64):016x}"


class Need(TypedDict):
    """A placement request, met whole or not at all."""

    bundles: list[dict[str, int]]
    strategy: str
    selectors: list[dict[str, str]]  # The first that some node could ever satisfy applies.
    group: str | None  # Take from this placement group instead of from a node,
    bundle: int | None  # and from this bundle of it, or from any.
    least: NotRequired[int]  # Of equal bundles it may begin with this many, and gains the rest as they fit.
    quiet: NotRequired[bool]  # It waits by design, so its creator needs no notice.
    title: NotRequired[str]  # What messages call it, if it is not a user's placement group.
    run: NotRequired[str]  # The name of the run whose ranks it is for.
    is_of_agents: NotRequired[bool]  # Each bundle is that of a launcher's agent.


class GroupView(TypedDict):
    """`seats` are its bundles, oldest first: index, node id, host, GPUs, and whether the node drains."""

    seats: list[list[Any]]
    shortage: str | None  # Why the missing ones can never be placed.


class TaskCounts(TypedDict):
    """The tasks of one function that one process has submitted."""

    function: str
    waiting: int
    running: int
    finished: int
    failed: int


class TaskError(TypedDict):
    """The first of one function's failures with one `cause`, which is a key that other processes share."""

    function: str
    cause: str
    type: str
    message: str
    traceback: str
    count: int
    first: float
    last: float


class Interface(TypedDict):
    """What a handle must know of its actor."""

    label: str
    methods: list[str] | None  # None: the class has `__getattr__`, so any name may be one.
    streams: list[str]
    coroutines: list[str]
    max_retries: int
    group: NotRequired[tuple[str, int]]  # Of a group's member: the name of its class, and the group's size.


def member_interface(interface: Interface, rank: int) -> Interface:
    return {**interface, "label": f"{interface['group'][0]} rank {rank}"}


class LeaseSpec(TypedDict):
    """Marks an actor as a worker for tasks."""

    pool: str  # Leases of one pool serve one queue, so they do not give way to each other.
    holder: str  # The client that sends it tasks.
    owner: str  # What its tasks create belongs to this session or worker, and so outlasts the lease.


class ActorSpec(TypedDict):
    interface: Interface
    job: str  # The id of its session. Journals store this key.
    name: str | None
    detached: bool
    max_restarts: int
    max_concurrency: int | None
    need: Need
    is_task: bool  # It is one-shot: it runs one function and exits. Journals store this key.
    kind: str  # Templates learn imports under this name.
    preload: list[str]
    worker_env: dict[str, str]  # Only variables that may differ between forks of one template.
    context: dict[str, Any]
    log_path: str | None
    home_group: str | None  # Where the actors that it spawns take their resources from, unless told.
    package: str | None  # The hash of the one in its profile, which the head does not open.
    visible_gpus: list[str] | None  # If they are not just those that it was granted.
    keeps_devices: bool  # Its variables for devices stay as they were given.
    grace_s: float | None  # How long a daemon that got SIGTERM waits for it.
    threads: NotRequired[int | None]  # For its plain methods, which otherwise run on its main thread.
    lease: NotRequired[LeaseSpec]
    run: NotRequired[str]  # The folder of the run that it controls.
    gang: NotRequired[
        str
    ]  # The folder of the trial or replica group that it is a rank of, or its group's id.
    has_gpu_each: NotRequired[bool]  # Of a group's members, in this generation.


class WorkerInfo(TypedDict):
    """What its daemon tells of a worker, to those who look for logs and stacks."""

    id: str
    label: str
    name: str | None
    run: str | None
    gang: str | None
    rank: int
    role: str | None  # Such as "trainer 2".
    group: tuple[str, str] | None  # Of an actor group's member: the group's id, and the name of its class.
    functions: list[str] | None  # Of a task worker: those that it has run.
    running: str | None  # The one of those that it runs now.
    started_s: float
    has_ended: bool


class StoreUse(TypedDict):
    """A node's shared values, in bytes."""

    memory: int
    memory_max: int
    disk: int
    originals: int  # How many values would be lost with the node.


class Activity(TypedDict):
    """What its daemon sees of a worker's process."""

    written: int  # Bytes of output. Only a rise has a meaning.
    is_stopped: bool


class Waits(TypedDict):
    """What a process's main thread waits for.

    When `waiting`, its work waits only for what is listed, but a timer or another task may yet end that.
    When `certain`, nothing else can wake it. An idle actor lists nothing.
    """

    on: list[list[Any]]  # An actor's or a group's id, and a call's method and id, or "" for its creation.
    state: Literal["busy", "waiting", "certain"]
    takes_calls: bool  # It waits in async methods, and not in `block`.
    has_threads: bool
    served: int  # Changes when it takes a call.


class Package(TypedDict):
    """A working directory. With an empty hash it was not packed, as the cluster has no other node."""

    hash: str
    root: str
    marks: dict[str, list[int]]  # By which a node can tell that it sees the very same files.


class Profile(TypedDict):
    """The caller's runtime environment. Workers of one session with equal profiles share a template."""

    executable: str
    flags: NotRequired[list[str]]  # Of the interpreter.
    program: str
    argv: NotRequired[list[str]]
    cwd: str
    path: list[str]
    env: dict[str, str]
    changed: NotRequired[list[str]]  # The variables that the program itself set or unset.
    hash_seed: NotRequired[int]  # Of strings, unless `env` sets one.
    scope: str  # Of the host that it describes.
    package: Package | None


class Death(TypedDict, total=False):
    message: str
    signal: int | None
    exit_code: int | None
    error: bytes  # What the constructor or one-shot function raised.
    value: bytes  # What that function returned.
    unschedulable: bool
    preempted: bool  # Its node was drained or stopped: no fault of its own.
    node_lost: bool
    template_lost: bool
    rank: int  # In an actor group, the member that ended first. The others are given its death.
    last_task: int  # The id of the last task that a leased worker started, or 0.


ActorState = Literal["waiting", "starting", "alive", "dead"]


class ActorStatus(TypedDict):
    id: str
    incarnation: int
    state: ActorState
    node_id: str | None
    local_address: str | None
    address: str | None
    death: Death | None  # How the last incarnation ended.


def bare_status(
    actor_id: str,
    state: ActorState,
    incarnation: int = 0,
    node_id: str | None = None,
    death: Death | None = None,
) -> ActorStatus:
    return {
        "id": actor_id,
        "incarnation": incarnation,
        "state": state,
        "node_id": node_id,
        "local_address": None,
        "address": None,
        "death": death,
    }


class Origin(TypedDict):
    """The engine's unit that a node belongs to."""

    unit: str
    type: str


class ExpectedNodeType(TypedDict):
    """A type of node that may yet join, until `most` of them have."""

    type: str
    resources: dict[str, int]
    labels: dict[str, str]
    most: int


class Wanted(TypedDict):
    """A waiting request. If `most` is more than its bundles, it would take that many of them."""

    title: str
    bundles: list[dict[str, int]]
    most: int
    strategy: str
    selector: dict[str, str]  # The one that it waits under: a node for a later fallback would go unused.
    avoids: list[str]  # Nodes.
    earmarks: dict[str, dict[str, int]]  # What younger requests must leave to it, by node.


class NodeLoad(TypedDict):
    id: str
    origin: Origin | None
    labels: dict[str, str]
    free: Any  # A grant.
    is_idle: bool
    is_draining: bool


class Demand(TypedDict):
    requests: list[Wanted]
    nodes: list[NodeLoad]


class NodeSpec(TypedDict):
    id: str
    is_head: bool
    hostname: str
    pid: int
    scope: str  # Where `local_address` can be reached.
    local_address: str
    address: str | None
    resources: dict[str, int]
    devices: dict[str, list[str]]
    sources: dict[str, str]  # Where each detected amount came from.
    labels: dict[str, str]
    origin: NotRequired[Origin | None]
    keeps_warm: NotRequired[bool]  # It keeps templates for programs that do not ask for that themselves.
