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

_packer = msgpack.Packer(unicode_errors="surrogatepass")


class Report(NamedTuple):
    metrics: dict[str, Any]
    step: int | None = None
    elapsed_s: float = 0.0  # Since this attempt began.
    shard: str | None = None  # The name of a staged folder.
    wait: int = NO_WAIT


class Failure(NamedTuple):
    """Why a rank failed, as text. Only the caller may unpack `exception`: that can import user code."""

    type_name: str
    message: str
    traceback: str = ""
    exception: bytes | None = None
    blameless: bool = False  # Its node went away, which spends no retry.


def pack_report(metrics: object, step: int | None, elapsed_s: float, shard: str | None, wait: int) -> bytes:
    payload: bytes = _packer.pack((metrics, step, elapsed_s, shard, wait))
    return payload


def unpack_report(payload: bytes) -> Report:
    return Report(*msgpack.unpackb(payload, strict_map_key=False, unicode_errors="surrogatepass"))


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
