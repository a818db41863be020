"""Length-prefixed msgpack, with nothing else: no authentication, errors, limits or cancellation."""

import struct
from typing import Any

import msgpack

_LENGTH = struct.Struct("<I")
_pack = msgpack.Packer().pack


def frame(message: Any) -> bytes:
    body = _pack(message)
    return _LENGTH.pack(len(body)) + body


def split(data: bytes) -> tuple[list[Any], bytes]:
    """The messages that are whole in `data`, and the bytes after them."""
    messages, start, size = [], 0, len(data)
    while (body_start := start + 4) <= size:
        end = body_start + _LENGTH.unpack_from(data, start)[0]
        if end > size:
            break
        messages.append(msgpack.unpackb(data[body_start:end]))
        start = end
    return messages, data[start:]
