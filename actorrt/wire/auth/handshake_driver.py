"""Drives a handshake over a socket that does not block."""

import contextlib
import socket

from actorrt.errors import AuthenticationError
from actorrt.wire.auth.handshake import Handshake


class HandshakeDriver:
    """It never reads past the handshake, so the first frame is left for the connection."""

    def __init__(self, sock: socket.socket, handshake: Handshake) -> None:
        self.failure: Exception | None = None
        self._sock = sock
        self._handshake = handshake
        self._received = b""
        self._send(handshake.opening)

    def advance(self) -> bool:
        """Answer what has arrived. Returns whether both ends are proven."""
        handshake = self._handshake
        try:
            while handshake.expected_bytes and self.failure is None:
                chunk = self._sock.recv(handshake.expected_bytes - len(self._received))
                if not chunk:
                    raise ConnectionResetError("the peer hung up during the handshake")
                self._received += chunk
                if len(self._received) == handshake.expected_bytes:
                    data, self._received = self._received, b""
                    self._send(handshake.receive(data))
        except BlockingIOError:
            return False
        except (OSError, AuthenticationError) as error:
            self._send(handshake.refusal)
            self.failure = error
        return self.failure is None

    def _send(self, data: bytes) -> None:
        if data:
            with contextlib.suppress(OSError):  # A fresh socket has room; a dead one shows on reading.
                self._sock.send(data, socket.MSG_NOSIGNAL)
