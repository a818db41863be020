"""The frames and descriptors that a socket has not yet taken."""

import array
import errno
import socket
from collections import deque
from collections.abc import Sequence
from typing import Any

from actorrt._util import descriptors
from actorrt._util.descriptors import Descriptor
from actorrt.wire.frames import BATCH_BYTES_MAX, Buffer, batch_frame, header, lone_header, pack

_PASSING_ERRORS = (errno.EAGAIN, errno.ENOBUFS, errno.ENOMEM, errno.ETOOMANYREFS)
_ZEROS = memoryview(bytes(1 << 17))  # No less than TLS may already have taken of the chunk that it replaces.


class SendQueue:
    def __init__(self, sock: socket.socket) -> None:
        self._sock = sock
        self._chunks: deque[tuple[Buffer, Sequence[Descriptor]]] = deque()
        self.size_bytes = 0

    def add(self, data: Buffer, fds: Sequence[Descriptor] = ()) -> None:
        """Queue data. The descriptors travel with its first byte."""
        if data:
            self._chunks.append((data, fds))
            self.size_bytes += len(data)

    def add_frame(self, kind: int, fields: list[Any], fds: Sequence[Descriptor] = ()) -> None:
        body = pack(fields)
        self.add(header(kind, len(body)) + body, fds)

    def add_messages(self, batch: list[bytes]) -> None:
        """Queue packed messages, in as few frames as `BATCH_BYTES_MAX` allows."""
        for part in (batch,) if sum(map(len, batch)) <= BATCH_BYTES_MAX else _split(batch):
            try:
                if len(part[0]) <= BATCH_BYTES_MAX:
                    self.add(batch_frame(b"".join(part), len(part)))
                    continue
            except MemoryError:
                pass  # Frames of their own need no copy.
            for packed in part:
                self.add(lone_header(len(packed)))
                self.add(packed)

    def push(self) -> None:
        """Write until the socket is full. Raises OSError if the peer is gone."""
        chunks = self._chunks
        while chunks:
            data, fds = chunks[0]
            try:
                if fds:
                    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [it.fd for it in fds]))]
                    sent = self._sock.sendmsg([data], rights, socket.MSG_NOSIGNAL)
                else:
                    sent = self._sock.send(data, socket.MSG_NOSIGNAL)
            except OSError as error:
                if error.errno not in _PASSING_ERRORS:
                    raise
                if error.errno == errno.ETOOMANYREFS:  # The limit on open files also bounds those in flight.
                    descriptors.raise_limit()
                return
            self.size_bytes -= sent
            if sent == len(data):
                chunks.popleft()
            else:
                chunks[0] = (memoryview(data)[sent:], ())

    def release_borrowed(self, count: int) -> None:
        """Copy what is left of the last `count` chunks, which their owner may now change.

        If that raises, zeros take their place, as the frames that they belong to may have begun.
        """
        tail = [self._chunks.pop() for _ in range(min(count, len(self._chunks)))][::-1]
        try:
            self._chunks += [(bytes(data) if _is_borrowed(data) else data, fds) for data, fds in tail]
        except BaseException:
            for data, fds in tail:
                if _is_borrowed(data):
                    whole, rest = divmod(len(data), len(_ZEROS))
                    self._chunks += [(_ZEROS, ())] * whole + [(_ZEROS[:rest], ())] * bool(rest)
                else:
                    self._chunks.append((data, fds))
            raise

    def discard(self) -> None:
        self._chunks.clear()
        self.size_bytes = 0


def _split(batch: list[bytes]) -> list[list[bytes]]:
    parts, start, size = [], 0, 0
    for index, packed in enumerate(batch):
        size += len(packed)
        if size > BATCH_BYTES_MAX and index > start:
            parts.append(batch[start:index])
            start, size = index, len(packed)
    return [*parts, batch[start:]]


def _is_borrowed(data: Buffer) -> bool:
    return isinstance(data, memoryview) and not isinstance(data.obj, bytes)
