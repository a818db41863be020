"""A template's or a worker's blocking connection to its daemon."""

import socket
from collections import deque
from typing import Any

from actorrt.node import protocol
from actorrt.wire.codec import Message, encode
from actorrt.wire.connection import Connection
from actorrt.wire.frames import pack


class DaemonConnection:
    def __init__(self, sock: socket.socket) -> None:
        self.inbox: deque[Message] = deque()
        self.connection = Connection(sock, self._on_messages, self._on_close)
        self._error: Exception | None = None

    def _on_close(self, error: Exception | None) -> None:
        self._error = error

    def _on_messages(self, batch: list[Any]) -> None:
        self.inbox.extend(map(protocol.decode, batch))

    def receive(self) -> Message:
        while not self.inbox:
            if self.connection.closed:
                why = self._error if isinstance(self._error, MemoryError) else "the node's daemon is gone"
                raise SystemExit(f"actorrt: {why}")
            self.connection.read()
        return self.inbox.popleft()

    def send(self, message: Message) -> None:
        self.connection.write(pack(encode(message)))
