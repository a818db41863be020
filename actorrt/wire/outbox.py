"""The bytes and descriptors that a socket has not yet taken."""

import array
import errno
import os
import socket
from collections import deque
from collections.abc import Sequence

from actorrt.wire.frames import Buffer
from actorrt.wire.sockets import raise_descriptor_limit

_PASSING_ERRORS = (errno.EAGAIN, errno.ENOBUFS, errno.ENOMEM, errno.ETOOMANYREFS)


class Outbox:
    def __init__(self, sock: socket.socket) -> None:
        self._sock = sock
        self._chunks: deque[tuple[Buffer, Sequence[int]]] = deque()
        self.size_bytes = 0

    def add(self, data: Buffer, fds: Sequence[int] = ()) -> None:
        """Queue data. The descriptors travel with its first byte, and are then closed here."""
        if data:
            self._chunks.append((data, fds))
            self.size_bytes += len(data)

    def push(self) -> None:
        """Write until the socket is full. Raises OSError if the peer is gone."""
        chunks = self._chunks
        while chunks:
            data, fds = chunks[0]
            try:
                if fds:
                    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", fds))]
                    sent = self._sock.sendmsg([data], rights, socket.MSG_NOSIGNAL)
                else:
                    sent = self._sock.send(data, socket.MSG_NOSIGNAL)
            except OSError as error:
                if error.errno not in _PASSING_ERRORS:
                    raise
                if error.errno == errno.ETOOMANYREFS:  # The limit on open files also bounds those in flight.
                    raise_descriptor_limit()
                return
            self.size_bytes -= sent
            if sent == len(data):
                chunks.popleft()
            else:
                chunks[0] = (memoryview(data)[sent:], ())
            for fd in fds:
                os.close(fd)

    def copy_borrowed(self, count: int) -> None:
        """Copy what is left of the last `count` chunks, which their owner may now change."""
        for index in range(-min(count, len(self._chunks)), 0):
            data, fds = self._chunks[index]
            if isinstance(data, memoryview) and not isinstance(data.obj, bytes):
                self._chunks[index] = (bytes(data), fds)

    def discard(self) -> None:
        while self._chunks:
            for fd in self._chunks.popleft()[1]:
                os.close(fd)
        self.size_bytes = 0
