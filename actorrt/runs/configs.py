"""Storing configurations without pickle. What is not plain data is stored as a description."""

import json
import re
from typing import Any

import msgpack

from actorrt._util.unpacking import unpack_bounded

_TUPLE = 1  # The msgpack extension type that keeps a tuple a tuple.
_TUPLE_DEPTH_MAX = 32  # Each level takes 40 KB of the C stack.
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_DESCRIPTION_CHARS_MAX = 200


def is_plain(value: Any) -> bool:
    """Whether `pack_config` and `unpack_config` give `value` back exactly."""
    kind = type(value)
    if kind is dict:
        return all(type(key) in (str, int) and is_plain(key) and is_plain(v) for key, v in value.items())
    if kind in (list, tuple):
        return all(map(is_plain, value))
    if kind is int:
        return bool(-(1 << 63) <= value < 1 << 64)
    return value is None or kind in (bool, float, str)


def to_plain(value: Any) -> Any:
    """`value` with each part that is not plain data replaced by a description."""
    if is_plain(value):
        return value
    if isinstance(value, dict):
        return {k if type(k) is str else str(to_plain(k)): to_plain(v) for k, v in value.items()}
    if isinstance(value, list):
        return [to_plain(item) for item in value]
    if isinstance(value, tuple):
        return tuple(to_plain(item) for item in value)
    return scalar if is_plain(scalar := unboxed(value)) else _describe(value)


def unboxed(value: Any) -> Any:
    """The Python value in a scalar of numpy or torch. Anything else is returned as it is."""
    return value.item() if getattr(value, "shape", None) == () and hasattr(value, "item") else value


def pack_config(plain: Any, depth: int = 0) -> bytes:
    def pack_tuple(value: tuple[Any, ...]) -> Any:
        return msgpack.ExtType(_TUPLE, pack_config(list(value), _deeper(depth)))

    packed: bytes = msgpack.packb(
        plain, strict_types=True, default=pack_tuple, unicode_errors="surrogatepass"
    )
    return packed


def unpack_config(packed: bytes, depth: int = 0) -> Any:
    def unpack_tuple(code: int, data: bytes) -> tuple[Any, ...]:
        return tuple(unpack_config(data, _deeper(depth)))

    return unpack_bounded(packed, ext_hook=unpack_tuple, strict_map_key=False)


def config_json(config: dict[str, Any]) -> str:
    return json.dumps(to_plain(config)) + "\n"


def _describe(value: Any) -> str:
    """A name that is the same in every process, so that a resumed sweep can compare spaces."""
    if hasattr(value, "__qualname__"):
        return str(value.__qualname__)
    if isinstance(value, set | frozenset):
        text = "{" + ", ".join(sorted(repr(to_plain(item)) for item in value)) + "}"
    else:
        text = _ADDRESS.sub("", repr(value))
    return text if len(text) <= _DESCRIPTION_CHARS_MAX else text[:_DESCRIPTION_CHARS_MAX] + "..."


def _deeper(depth: int) -> int:
    if depth == _TUPLE_DEPTH_MAX:
        raise ValueError(f"A config can nest tuples at most {_TUPLE_DEPTH_MAX} deep. Use lists instead.")
    return depth + 1
