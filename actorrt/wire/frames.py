"""The framing of a byte stream, with no sockets.

A frame is an 8-byte header, whose top byte is the kind and whose rest is the length, then a body.
"""

import mmap
import struct
from collections.abc import Callable
from typing import Any

import msgpack

from actorrt.unpacking import TRUSTED_LENGTH_MAX, unpack_bounded

MESSAGES = 1  # A msgpack array of messages.
BLOB = 2  # Raw bytes, for the next CARRIER.
CARRIER = 3  # One message, and where its buffers or descriptors are.
NOTICES = 4  # Shared segments that were released or dropped.

MESSAGE_BYTES_MAX = 1 << 30
BLOB_BYTES_MAX = 1 << 36
_BYTES_MAX = {
    MESSAGES: MESSAGE_BYTES_MAX,
    BLOB: BLOB_BYTES_MAX,
    CARRIER: MESSAGE_BYTES_MAX,
    NOTICES: 1 << 24,
}
_LENGTH_MASK = (1 << 56) - 1
_LAZY_BYTES_MIN = 1 << 20
_HEADER = struct.Struct(">Q")
_BATCH_HEADER = struct.Struct(">QBI")
_ARRAY_32 = 0xDD
_BATCH_BASE = (MESSAGES << 56) + 5

Buffer = bytes | bytearray | memoryview

# Packing runs no Python code, so threads can share one packer.
pack: Callable[[Any], bytes] = msgpack.Packer(unicode_errors="surrogatepass").pack


class ProtocolError(ConnectionError):
    """The peer sent something that is not actorrt's protocol."""


def unpack(data: Buffer) -> Any:
    try:  # The call path cannot spare a second function call.
        return msgpack.unpackb(data, unicode_errors="surrogatepass", max_array_len=TRUSTED_LENGTH_MAX)
    except ValueError:
        pass
    try:
        return unpack_bounded(data)
    except ValueError as error:
        raise ProtocolError(f"a frame holds {error}") from None


def header(kind: int, size: int) -> bytes:
    return _HEADER.pack(kind << 56 | size)


def batch_frame(packed_messages: bytes, count: int) -> bytes:
    return _BATCH_HEADER.pack(_BATCH_BASE + len(packed_messages), _ARRAY_32, count) + packed_messages


class FrameParser:
    """Turns chunks of a stream into frames.

    While a body is incomplete, `gap` is its unfilled part: to save a copy, read into it and call `filled`.
    """

    def __init__(self) -> None:
        self.gap: memoryview | None = None
        self._header_part = b""
        self._partial: tuple[int, Buffer] = (0, b"")

    def feed(self, data: bytes) -> list[tuple[int, Buffer]]:
        frames: list[tuple[int, Buffer]] = []
        if self.gap is not None:
            count = min(len(self.gap), len(data))
            self.gap[:count] = memoryview(data)[:count]
            frames, data = self.filled(count), data[count:]
        elif self._header_part:
            data, self._header_part = self._header_part + data, b""
        start, end = 0, len(data)
        while end - start >= 8:
            (word,) = _HEADER.unpack_from(data, start)
            kind, size = word >> 56, word & _LENGTH_MASK
            if size > _BYTES_MAX.get(kind, -1):
                raise ProtocolError(f"a frame of kind {kind} and {size} bytes is not allowed")
            start += 8
            if start + size > end:
                self._begin_body(kind, size, data[start:])
                return frames
            frames.append((kind, data[start : start + size]))
            start += size
        if start < end:
            self._header_part = data[start:]
        return frames

    def filled(self, count: int) -> list[tuple[int, Buffer]]:
        assert self.gap is not None
        if count < len(self.gap):
            self.gap = self.gap[count:]
            return []
        frame, self._partial, self.gap = self._partial, (0, b""), None
        return [frame]

    def _begin_body(self, kind: int, size: int, received: bytes) -> None:
        # Anonymous pages cost nothing until they are filled, so a header alone claims no memory.
        lazy = size >= _LAZY_BYTES_MIN
        try:
            body = memoryview(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) if lazy else bytearray(size))
        except OSError:
            raise ProtocolError(f"this process has no memory for a frame of {size} bytes") from None
        body[: len(received)] = received
        self._partial = (kind, body)
        self.gap = body[len(received) :]
