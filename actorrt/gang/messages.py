"""What a rank and its controller tell each other."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgpack

# A controller answers a waiting rank with the next iteration at which to wait for a ruling, or these.
STOP = -1
SAVE = -2  # Save the round that was just reported, in a report with no metrics, and wait again.
NEVER = 1 << 62

# What a report waits for. Each level includes those before it.
NO_WAIT = 0
WAIT_FOR_RULING = 1  # Its round has closed and been ruled on.
WAIT_FOR_WINDOW = 2  # The checkpoints of earlier rounds are committed.
WAIT_FOR_DISK = 3  # Its own round is durable.

# How far a rank may run ahead of its controller, its peers and the disk.
WINDOW_REPORTS = 256
WINDOW_BYTES = 4 << 20
WINDOW_CHECKPOINTS = 8

_packer = msgpack.Packer(unicode_errors="surrogatepass")


class Report(NamedTuple):
    metrics: dict[str, Any]
    step: int | None = None
    elapsed_s: float = 0.0  # Since this attempt began.
    shard: str | None = None  # The name of a staged folder.
    wait: int = NO_WAIT
    iteration: int | None = None  # If its group has skipped ahead, to catch up with other groups.


class Failure(NamedTuple):
    """Why a rank failed, as text. Only the caller may unpack `exception`: that can import user code."""

    type_name: str
    message: str
    traceback: str = ""
    exception: bytes | None = None
    blameless: bool = False  # Its node went away, which spends no retry.
    rank: int | None = None
    node_id: str | None = None

    @property
    def summary(self) -> str:
        return self.message if self.type_name == "ActorDied" else f"{self.type_name}: {self.message}"

    @property
    def place(self) -> str:
        return (
            ""
            if self.rank is None
            else f"rank {self.rank}" + (f" on node {self.node_id}" if self.node_id else "")
        )


PREEMPTED = Failure("Preempted", "It was told to save and stop.", blameless=True)


def pack_report(*fields: object) -> bytes:
    """Those of a `Report`, which is not built, as this is on every report's path."""
    payload: bytes = _packer.pack(fields)
    return payload


def unpack_report(payload: bytes) -> Report:
    return Report(*unpack_plain(payload))


def pack_plain(value: object) -> bytes:
    """On any thread."""
    payload: bytes = msgpack.packb(value, unicode_errors="surrogatepass")
    return payload


def unpack_plain(payload: bytes) -> Any:
    return msgpack.unpackb(payload, strict_map_key=False, unicode_errors="surrogatepass")


def as_metrics(value: object) -> dict[str, Any]:
    """What a function reported, yielded or returned, as a dict of plain data."""
    if type(value) is not dict:
        if isinstance(value, Mapping):
            value = dict(value)
        else:
            number = value.tolist() if hasattr(value, "tolist") else value
            if not isinstance(number, int | float):
                raise TypeError(
                    f"Metrics must be a dict, like {{'loss': 0.1}}, or a number, not {type(value).__name__}."
                )
            return {"value": number}
    for name, metric in value.items():
        if type(name) is not str or type(metric) is not float:
            return _plain_dict(value, "")
    return value


def _plain_dict(metrics: Mapping[Any, Any], prefix: str) -> dict[str, Any]:
    plain = {}
    for name, value in metrics.items():
        # Numbers may name the entries of a nested metric, such as a score for each class.
        if not isinstance(name, str) and not (prefix and hasattr(name, "__index__")):
            raise TypeError(f"A metric's name must be a string, not {name!r}.")
        plain[name if isinstance(name, str) else str(name)] = _plain(value, f"{prefix}{name}")
    return plain


def _plain(value: Any, path: str) -> Any:
    if isinstance(value, int):
        return value if -(1 << 63) <= value < 1 << 64 else float(value)
    if value is None or isinstance(value, float | str):
        return value
    if isinstance(value, Mapping):
        return _plain_dict(value, f"{path}/")
    if isinstance(value, list | tuple):
        return [_plain(item, path) for item in value]
    if hasattr(value, "tolist") and type(converted := value.tolist()) is not type(value):
        return _plain(converted, path)  # A numpy or torch scalar or array.
    if hasattr(value, "__float__") and not isinstance(value, complex):
        return float(value)
    raise TypeError(
        f"The metric {path!r} is of type {type(value).__name__}. Report numbers, strings, None, arrays, or "
        "lists and dicts of them, and save anything else in a checkpoint."
    )
