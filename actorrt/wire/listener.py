"""Accepts connections, and hands on those that prove that they hold the token."""

import asyncio
import contextlib
import errno
import logging
import os
import socket
import weakref
from collections.abc import Callable

from actorrt._util import descriptors, forks
from actorrt._util.descriptors import Descriptor
from actorrt.wire import sockets
from actorrt.wire.auth import tls
from actorrt.wire.auth.handshake import FULL, ServerHandshake
from actorrt.wire.connection import Connection

logger = logging.getLogger("actorrt")

HANDSHAKE_S_MAX = 30.0
UNPROVEN_MAX = 4096
_ACCEPT_RETRY_S = 0.5

_listeners: "weakref.WeakSet[Listener]" = weakref.WeakSet()
# This descriptor is closed when no other is left, so that a peer can still be told why it is turned away.
_spare: list[Descriptor] = []


class Listener:
    """`on_connection` gets each proven connection, and sets its `on_messages` and any other hooks."""

    def __init__(
        self, sock: socket.socket, token: bytes, service: str, on_connection: Callable[[Connection], None]
    ) -> None:
        self.connections: weakref.WeakSet[Connection] = weakref.WeakSet()  # All that it has accepted.
        self._sock = sock
        self._token = token
        self._service = service
        self._on_connection = on_connection
        self._loop = asyncio.get_running_loop()
        self._unproven: dict[Connection, asyncio.TimerHandle] = {}
        self._has_warned = False
        self._listen()
        _listeners.add(self)

    def _listen(self) -> None:
        _keep_spare()
        if (fd := self._sock.fileno()) >= 0:  # It may have been closed while it backed off.
            self._loop.add_reader(fd, self._accept)

    def close(self) -> None:
        """Stop listening, and close its connections."""
        if not self._loop.is_closed():
            self._loop.remove_reader(self._sock.fileno())
        self._sock.close()
        for connection in list(self.connections):
            connection.close()

    def _accept(self) -> None:
        try:
            sock, _ = self._sock.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError as error:
            self._on_accept_failed(error)
            return
        self._has_warned = False
        if not descriptors.leaves_room(sock.fileno()):
            _turn_away(sock)
            return
        sock.setblocking(False)
        if not sockets.is_unix(sock):
            sockets.tune_tcp(sock)
        if len(self._unproven) >= UNPROVEN_MAX:
            next(iter(self._unproven)).close()

        def forget(error: Exception | None = None) -> None:
            self._unproven.pop(connection).cancel()
            connection.on_proven, connection.on_close = None, lambda error: None

        def admit() -> None:
            forget()
            self._on_connection(connection)

        handshake = ServerHandshake(self._token, self._service)
        connection = Connection(tls.secure(sock, server_side=True), lambda messages: None, forget, handshake)
        connection.on_proven = admit
        connection.watch(self._loop)
        self.connections.add(connection)
        self._unproven[connection] = self._loop.call_later(HANDSHAKE_S_MAX, self._expire, connection)

    def _expire(self, connection: Connection) -> None:
        connection.read()  # The proof may have come while this loop was blocked.
        if not connection.proven:
            connection.close()

    def _on_accept_failed(self, error: OSError) -> None:
        if error.errno == errno.EMFILE and descriptors.raise_limit() < descriptors.limit():
            return
        if error.errno in (errno.EMFILE, errno.ENFILE) and _spare:
            _spare.clear()
            try:
                _turn_away(self._sock.accept()[0])
                return
            except OSError:
                pass  # Another thread has taken the descriptor.
            finally:
                _keep_spare()
        if not self._has_warned:
            self._has_warned = True
            logger.warning("Cannot accept a connection, and will try again: %s", error)
        self._loop.remove_reader(self._sock.fileno())
        self._loop.call_later(_ACCEPT_RETRY_S, self._listen)


def _keep_spare() -> None:
    if not _spare:
        with contextlib.suppress(OSError):
            _spare.append(Descriptor(os.open(os.devnull, os.O_RDONLY)))


def _turn_away(sock: socket.socket) -> None:
    with sock, contextlib.suppress(OSError):
        sock.send(FULL, socket.MSG_NOSIGNAL)


def _close_all() -> None:
    _spare.clear()
    for listener in list(_listeners):
        listener._sock.close()


forks.after_fork(_close_all)
