"""What a rank and its controller tell each other."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgpack

from actorrt.wire.frames import pack

# A controller answers a waiting rank with the next iteration at which to wait for a decision, or these.
STOP = -1
SAVE = -2  # Save the round that was just reported, in a report with no metrics, and wait again.
NEVER = 1 << 62

# What a report waits for. Each level includes those before it.
NO_WAIT = 0
WAIT_FOR_DECISION = 1  # Its round has closed, and the controller has decided on it.
WAIT_FOR_WINDOW = 2  # The checkpoints of earlier rounds are committed.
WAIT_FOR_DISK = 3  # Its own round is durable.

# How far a rank may run ahead of its controller, its peers and the disk.
WINDOW_REPORTS = 256
WINDOW_BYTES = 4 << 20
WINDOW_CHECKPOINTS = 8


class Report(NamedTuple):
    metrics: dict[str, Any]
    step: int | None = None
    elapsed_s: float = 0.0  # Since this attempt began.
    shard: str | None = None  # The name of a staged folder.
    wait: int = NO_WAIT
    iteration: int | None = None  # If its group has skipped ahead, to catch up with other groups.
    state_id: str | None = None  # If its node holds a part of this state.
    after_exchange: Sequence[int] | None = (
        None  # A quorum's id, and how many exchanges the rank had made in it.
    )
    saving_s: float = 0.0  # How long checkpoints have held this rank up, since this attempt began.
    is_repeated: bool = False  # Its trial ignores its checkpoint, and has not yet caught up with it.


class HeldState(NamedTuple):
    """One round's state in the nodes' memory."""

    id: str
    world_size: int
    ranks: list[int] | None  # Those that have a part, unless all do.

    @property
    def savers(self) -> list[int]:
        return list(range(self.world_size)) if self.ranks is None else self.ranks


def part_id(state_id: str, rank: int) -> str:
    return f"{state_id}{rank}/"


def states_prefix(controller: str, key: int) -> str:
    """What the ids of a gang's states begin with. It is the same for a controller that has restarted."""
    return f"{controller.partition('.')[0]}/{key}/"


class Failure(NamedTuple):
    """Why a rank failed, as text. Only the caller may unpack `exception`: that can import user code."""

    type_name: str
    message: str
    traceback: str = ""
    exception: bytes | None = None
    blameless: bool = False  # Its node or template went away, which spends no retry.
    rank: int | None = None
    node_id: str | None = None

    @property
    def summary(self) -> str:
        return self.message if self.type_name == "ActorDied" else f"{self.type_name}: {self.message}"

    @property
    def place(self) -> str:
        if self.rank is None:
            return ""
        return f"rank {self.rank}" + (f" on node {self.node_id}" if self.node_id else "")


PREEMPTED = Failure("Preempted", "It was told to save and stop.", blameless=True)
NODE_LOST = Failure("ActorDied", "Its node was lost.", blameless=True)
PEER_ENDED = "Another rank of this replica group has ended. Every rank must commit or average equally often."
STATE_LOST = Failure(
    "ActorDied", "A node was lost before the checkpoint in its memory had been stored.", blameless=True
)

# What a rank raises because another has gone.
_ECHO = re.compile(
    r"Connection (closed|reset)|Broken pipe|gloo/transport|NCCL (error|communicator)|ncclRemoteError"
    r"|Dist(Backend|Network|Store)Error|UnavailableError|ConnectionResetError"
    f"|{re.escape(PEER_ENDED)}"
)
# Modules whose connections lead to a rank's own children or to a web server, and never to another rank.
_OWN_CONNECTION = re.compile(r'File ".*/(multiprocessing/|subprocess\.py|http/|urllib3?/|aiohttp/|httpx/)')


def is_echo(failure: Failure) -> bool:
    """Whether a failure may be only the result of another rank's end."""
    if failure.blameless or _OWN_CONNECTION.search(failure.traceback):
        return False
    return bool(_ECHO.search(f"{failure.type_name} {failure.message}"))


def pack_report(*fields: object) -> bytes:
    """Pack the fields of a `Report` without building one, to keep each report cheap."""
    return pack(fields)


def unpack_report(payload: bytes) -> Report:
    return Report(*unpack_plain(payload))


def pack_plain(value: object) -> bytes:
    """Unlike `pack`, this shares no packer, so any thread may call it."""
    payload: bytes = msgpack.packb(value, unicode_errors="surrogatepass")
    return payload


def unpack_plain(payload: bytes) -> Any:
    return msgpack.unpackb(payload, strict_map_key=False, unicode_errors="surrogatepass")
