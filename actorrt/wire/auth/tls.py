"""Optional mutual TLS beneath every TCP connection of a process.

The server opens with a preamble in the clear, so that ends which disagree about TLS can say so. A
client that expects TLS never falls back.
"""

import contextlib
import functools
import os
import socket
import ssl
import threading
from typing import Any, cast

from actorrt._util import descriptors
from actorrt.wire.auth.handshake import FULL, MAGIC, TLS_PREAMBLE
from actorrt.wire.frames import Buffer, ProtocolError

VARIABLES = ("ACTORRT_TLS_CERT", "ACTORRT_TLS_KEY", "ACTORRT_TLS_CA")
READ_BYTES = 1 << 20  # More than one `recv` can decrypt, so that it leaves nothing behind.
_CHUNK_BYTES = 1 << 17

files: list[str] | None = None  # Certificate, key and authority.


def configure_from_environment() -> None:
    global files
    certificate, key, authority = (os.environ.get(name) for name in VARIABLES)
    files = None
    if not (certificate or key or authority):
        return
    if not (certificate and key):
        raise ValueError(f"TLS needs both {VARIABLES[0]} and {VARIABLES[1]}. Set both, or unset all three.")
    chosen = [os.path.abspath(path) for path in (certificate, key, authority or certificate)]
    _context.cache_clear()
    try:
        _context(True, *chosen)
    except OSError as error:
        named = ", ".join(f"{name}={path}" for name, path in zip(VARIABLES, chosen, strict=True))
        raise ValueError(
            f"Cannot load the TLS files ({named}): {error}. They must be unencrypted PEM."
        ) from None
    files = chosen


@functools.cache
def _context(server_side: bool, certificate: str, key: str, authority: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server_side else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False  # The token's handshake names the service.
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_cert_chain(certificate, key, password="")
    context.load_verify_locations(authority)
    if server_side:
        context.num_tickets = 0
    return context


def secure(sock: socket.socket, *, server_side: bool) -> socket.socket:
    if files is None or sock.family == socket.AF_UNIX:
        return sock
    return cast(socket.socket, TlsSocket(sock, _context(server_side, *files), server_side))


class TlsSocket:
    """The few methods of a non-blocking socket that a connection uses. Two threads may share it."""

    def __init__(self, sock: socket.socket, context: ssl.SSLContext, server_side: bool) -> None:
        self.family, self.fileno, self.getsockname = sock.family, sock.fileno, sock.getsockname
        self.close, self.shutdown, self.setsockopt = sock.close, sock.shutdown, sock.setsockopt
        self.detach = sock.detach
        self._sock = sock
        self._lock = threading.Lock()
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side)
        self._preamble = TLS_PREAMBLE if server_side else b""
        self._established = False
        self._early = b""  # Plain text that was sent before it could be encrypted.
        self._plain = b""
        self._sealed = memoryview(self._preamble)
        self._sealed_plain_bytes = 0
        with contextlib.suppress(OSError):
            self._push()

    def send(self, data: Buffer, flags: Any = 0) -> int:
        """After BlockingIOError, call again with the same data: part of it is already encrypted."""
        with self._lock:
            if not self._established:
                self._early += data
                return len(data)
            if not self._sealed_plain_bytes:
                self._sealed_plain_bytes = self._tls.write(memoryview(data)[:_CHUNK_BYTES])
            self._push()
            sent, self._sealed_plain_bytes = self._sealed_plain_bytes, 0
            return sent

    def _push(self) -> None:
        while self._sealed or self._outgoing.pending:
            self._sealed = self._sealed or memoryview(self._outgoing.read())
            self._sealed = self._sealed[self._sock.send(self._sealed, socket.MSG_NOSIGNAL) :]

    def recv(self, size: int) -> bytes:
        with self._lock:
            if not self._plain:
                raw = self._sock.recv(_CHUNK_BYTES)
                if not raw:
                    return b""
                try:
                    self._decrypt(self._after_preamble(raw))
                except ssl.SSLError as error:
                    with contextlib.suppress(OSError):
                        self._push()  # The alert, which tells the peer why.
                    raise ProtocolError(
                        f"TLS failed ({error}); check that both ends trust one authority"
                    ) from None
            if not self._plain:
                raise BlockingIOError
            data, self._plain = self._plain[:size], self._plain[size:]
            return data

    def _after_preamble(self, raw: bytes) -> bytes:
        missing = len(TLS_PREAMBLE) - len(self._preamble)
        self._preamble += raw[:missing]
        if self._preamble == FULL:
            raise descriptors.peer_exhausted()
        if self._preamble == MAGIC:
            raise ProtocolError(
                f"it does not use TLS, and this process does; unset {VARIABLES[0]} and its fellows"
            )
        if not TLS_PREAMBLE.startswith(self._preamble):
            raise ProtocolError("what listens there is not this version of actorrt")
        return raw[missing:]

    def _decrypt(self, raw: bytes) -> None:
        self._incoming.write(raw)
        if self._preamble != TLS_PREAMBLE:
            return
        pieces, shaking_hands = [], not self._established
        with contextlib.suppress(ssl.SSLWantReadError):
            if shaking_hands:
                self._tls.do_handshake()
                self._established = True
                if self._early:
                    self._tls.write(self._early)
            while piece := self._tls.read(_CHUNK_BYTES):
                pieces.append(piece)
        self._plain = b"".join(pieces)
        if shaking_hands:
            self._push()  # A fresh socket has room.
