"""What a daemon says to its templates and workers, over socket pairs that only they hold."""

from typing import NamedTuple

from actorrt.wire.codec import MessageTypes
from actorrt.wire.schemas import ActorSpec

CONTROL_FD = 3
IDLE_PROCESS_NAME = "idle task"  # Of a task worker, which is otherwise named after its function.

message = MessageTypes()
decode = message.decode


@message
class Configure(NamedTuple):
    """The first message to a fresh interpreter."""

    is_template: bool
    argv: list[str]
    cwd: str
    path: list[str]
    descriptor_limit: int
    env: dict[str, str] | None = None  # If it was not started with its own.


# Daemon to template


@message
class Keep(NamedTuple):
    """Comes first, even before `Configure`, if the template is to outlive its program."""

    folder: str
    identity: bytes
    seconds: float
    program: str
    argv: list[str]
    env: dict[str, str]


@message
class Preload(NamedTuple):
    kind: str
    modules: list[str]


@message
class SetVariables(NamedTuple):
    """Changes a template's environment. It is sent only before the template has imported or forked."""

    variables: dict[str, str]


@message
class Fork(NamedTuple):
    """Asks for a worker. It comes with that worker's stdout, stderr and control socket."""

    worker: str
    kind: str
    is_one_shot: bool
    preload: list[str]
    worker_env: dict[str, str]
    fds: list[int]


# Template to daemon


@message
class Cloned(NamedTuple):
    """This template is a fork of a kept one, and has taken on the program's streams and variables."""

    pid: int


@message
class CloneEnded(NamedTuple):
    """From the kept template, which is the clone's parent."""

    wait_status: int


@message
class Forked(NamedTuple):
    worker: str
    pid: int


@message
class Declined(NamedTuple):
    worker: str
    reason: str


@message
class Mismatched(NamedTuple):
    """The template's imports have read these variables, for which the worker has other values."""

    worker: str
    variables: list[str]


@message
class Unsuitable(NamedTuple):
    """The template has these modules, which this worker must import itself or not at all."""

    worker: str
    reason: str
    modules: list[str]


@message
class Exited(NamedTuple):
    worker: str
    wait_status: int


@message
class Unusable(NamedTuple):
    """The template will fork no more. If the imports of one kind are at fault, this names it."""

    kind: str | None
    reason: str


# Daemon to worker


@message
class WorkerSetup(NamedTuple):
    """The head's `StartWorker`, field for field, and from `token` on what its daemon adds."""

    actor_id: str
    incarnation: int
    spec: ActorSpec
    profile: bytes
    payload: bytes
    devices: dict[str, list[str]]
    token: bytes
    head_address: str
    head_patience_s: float
    node_id: str
    node_local_address: str
    node_address: str | None
    node_labels: dict[str, str]
    tls_files: list[str] | None
    lost_nodes: list[str]
    has_real_gpus: bool = False  # Whether any that it was granted is not made up.
    package_folder: str | None = None  # Where this node has unpacked the caller's working directory.


@message
class Fence(NamedTuple):
    """Take no more calls from workers of this node, which was declared dead."""

    node_id: str


@message
class EndWhenIdle(NamedTuple):
    """Other work needs what this leased worker holds."""


@message
class ReportWaits(NamedTuple):
    """Tell the head what this actor waits for."""


@message
class Drained(NamedTuple):
    last_lines: str  # Of its stderr, under a heading.


# Worker to daemon


@message
class Ready(NamedTuple):
    local_address: str
    address: str | None


@message
class Imported(NamedTuple):
    modules: list[str]


@message
class CountReferences(NamedTuple):
    changes: list[tuple[str, str, str, int]]


@message
class RunsFunction(NamedTuple):
    """A task worker is about to run a function of this name for the first time."""

    name: str


@message
class MoveLog(NamedTuple):
    path: str


@message
class Mirror(NamedTuple):
    """Read these streams from new descriptors, and copy them unchanged in place of showing their lines."""

    streams: list[int]
    fds: list[int]  # Each stream's source, and then its copy.


@message
class ShareLastTask(NamedTuple):
    """A leased worker keeps the id of the last task that it started in this shared memory."""

    fds: list[int]


@message
class DrainOutput(NamedTuple):
    """Log all that this worker has printed so far, and answer with `Drained`."""


@message
class NeedsCold(NamedTuple):
    """Says that all of the session's workers must start cold."""

    reason: str


@message
class WorkerResult(NamedTuple):
    error: bytes | None
    value: bytes | None
    summary: str
