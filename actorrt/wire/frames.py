"""The framing of a byte stream, with no sockets.

A frame is an 8-byte header, whose top byte is the kind and whose rest is the length, then a body.
"""

import contextlib
import struct
from typing import Any

import msgpack

from actorrt._util.unpacking import TRUSTED_LENGTH_MAX, unpack_bounded
from actorrt.wire.memory import allocate, no_memory

MESSAGES = 1  # A msgpack array of messages.
BLOB = 2  # Raw bytes, for the next CARRIER.
CARRIER = 3  # One message, and where its buffers or descriptors are.
NOTICES = 4  # Shared segments that were released or dropped.
SKIPPED = 0  # Never sent. The parser had no memory for a frame, and gives its header and its first bytes.

MESSAGE_BYTES_MAX = 1 << 30
BLOB_BYTES_MAX = 1 << 36
BATCH_BYTES_MAX = 1 << 18  # A larger message has a frame of its own, so that it can fail alone.
_BYTES_MAX = {
    MESSAGES: MESSAGE_BYTES_MAX,
    BLOB: BLOB_BYTES_MAX,
    CARRIER: MESSAGE_BYTES_MAX,
    NOTICES: 1 << 24,
}
_LENGTH_MASK = (1 << 56) - 1
_KEPT_BYTES = 1 << 10
_HEADER = struct.Struct(">Q")
_BATCH_HEADER = struct.Struct(">QBI")
_ARRAY_32 = 0xDD
_BATCH_BASE = (MESSAGES << 56) + 5
_LONE_BASE = (MESSAGES << 56) - 8

Buffer = bytes | bytearray | memoryview

_discarded = allocate(1 << 20)  # Where skipped bytes are read to. It costs nothing until then.

# Packing runs no Python code, so threads can share one packer. Only the call path uses it without `pack`.
packer = msgpack.Packer(unicode_errors="surrogatepass")


class ProtocolError(ConnectionError):
    """The peer sent something that is not actorrt's protocol."""


def pack(value: Any) -> bytes:
    try:
        packed: bytes = packer.pack(value)
    except MemoryError:
        packer.reset()  # Otherwise it would put what it has packed in front of the next message.
        raise no_memory("send a message") from None
    return packed


def unpack(data: Buffer) -> Any:
    try:  # The call path cannot spare a second function call.
        return msgpack.unpackb(data, unicode_errors="surrogatepass", max_array_len=TRUSTED_LENGTH_MAX)
    except ValueError:
        pass
    try:
        return unpack_bounded(data)
    except ValueError as error:
        raise ProtocolError(f"a frame holds {error}") from None


def leading_fields(body: Buffer) -> list[Any]:
    """The first fields of a batch's only message, which say whose it is. Empty if it has several."""
    unpacker = msgpack.Unpacker(unicode_errors="surrogatepass", max_buffer_size=_KEPT_BYTES)
    unpacker.feed(body[:_KEPT_BYTES])
    fields = []
    with contextlib.suppress(msgpack.OutOfData, ValueError):
        if unpacker.read_array_header() == 1:
            for _ in range(unpacker.read_array_header()):
                fields.append(unpacker.unpack())
    return fields


def open_skipped(body: Buffer) -> tuple[int, int, Buffer]:
    """The kind, the size and the first bytes of a frame that was skipped."""
    (word,) = _HEADER.unpack_from(body)
    return word >> 56, word & _LENGTH_MASK, body[8:]


def header(kind: int, size: int) -> bytes:
    return _HEADER.pack(kind << 56 | size)


def batch_frame(packed_messages: bytes, count: int) -> bytes:
    return _BATCH_HEADER.pack(_BATCH_BASE + len(packed_messages), _ARRAY_32, count) + packed_messages


def lone_header(size: int) -> bytes:
    """What goes in front of one packed message to make a frame of it, without a copy."""
    return _BATCH_HEADER.pack(_BATCH_BASE + size, _ARRAY_32, 1)


class FrameParser:
    """Turns chunks of a stream into frames.

    While a body is incomplete, `gap` is its unfilled part: to save a copy, read into it and call `filled`.
    """

    def __init__(self) -> None:
        self.gap: memoryview | None = None
        self._header_part = b""
        self._partial: tuple[int, Buffer] = (0, b"")
        self._unskipped_bytes = 0

    def feed(self, data: bytes) -> list[tuple[int, Buffer]]:
        frames: list[tuple[int, Buffer]] = []
        if self.gap is not None:
            while data and self.gap is not None:
                count = min(len(self.gap), len(data))
                self.gap[:count] = memoryview(data)[:count]
                frames, data = self.filled(count), data[count:]
        elif self._header_part:
            data, self._header_part = self._header_part + data, b""
        elif len(data) > 8 and _HEADER.unpack_from(data)[0] == _LONE_BASE + len(data):
            return [(MESSAGES, data[8:])]  # Most reads are just one batch.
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
        if self._unskipped_bytes:
            self.gap = _discarded[: self._unskipped_bytes]
            self._unskipped_bytes -= len(self.gap)
            return []
        frame, self._partial, self.gap = self._partial, (0, b""), None
        return [frame]

    def _begin_body(self, kind: int, size: int, received: bytes) -> None:
        try:
            body = allocate(size)  # A header alone claims no memory, as these pages are not yet filled.
        except MemoryError:
            kept = min(size, len(received) + _KEPT_BYTES)
            body, self._unskipped_bytes = allocate(8 + kept), size - kept
            kind, received = SKIPPED, header(kind, size) + received
        body[: len(received)] = received
        self._partial = (kind, body)
        self.gap = body[len(received) :]
