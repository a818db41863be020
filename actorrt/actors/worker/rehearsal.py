"""Goes through a worker's start on stand-ins, and leaves nothing behind.

A fork copies each page that it first writes, if only a reference count, and that is most of a worker's start.
A spare that rehearses copies its pages while nobody waits. A template that rehearses fills the interpreter's
caches and specialises its bytecode, so that its forks write less.
"""

import asyncio
import importlib
import os
import pickle
import socket
import sys

from actorrt._util import linux
from actorrt.actors import loops
from actorrt.actors.serialization import pickling
from actorrt.node import imports, protocol
from actorrt.node.daemon_connection import DaemonConnection
from actorrt.wire import sockets
from actorrt.wire.auth.handshake import ClientHandshake, Handshake, ServerHandshake
from actorrt.wire.connection import Connection

_STAND_IN = "actorrt.actors.worker.stand_in"
_RUNS_TO_SPECIALISE = 10


def in_template() -> None:
    # A look-up that evicts an old entry from the cache of attributes writes to the page of that entry's name.
    getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
    for _ in range(_RUNS_TO_SPECIALISE):
        _talk_to_daemon(None)
        _start()
        _shake_hands()


def in_spare(loop: asyncio.AbstractEventLoop) -> None:
    _talk_to_daemon(loop)
    _start()
    _shake_hands()


def _talk_to_daemon(loop: asyncio.AbstractEventLoop | None) -> None:
    sender, receiver = map(DaemonConnection, socket.socketpair())
    sender.send(protocol.Imported([]))
    receiver.receive()
    if loop:
        receiver.connection.watch(loop)
        loop.call_later(0, loop.stop)
        loop.run_forever()
    for control in (sender, receiver):
        control.connection.close()


def _start() -> None:
    os.close(linux.create_shared_memory(0))
    sockets.listen(sockets.new_local_address("spare")).close()
    with loops.outside_loop():
        pickling.loads(pickle.dumps(importlib.import_module(_STAND_IN).StandIn))()
    del sys.modules[_STAND_IN]
    imports.recorder.take_entries()


def _shake_hands() -> None:
    ends, sides = [], list[Handshake]([ServerHandshake(b"", ""), ClientHandshake(b"", "")])
    for sock, side in zip(socket.socketpair(), sides, strict=True):
        sock.setblocking(False)
        ends.append(Connection(sock, lambda _: None, lambda _: None, side))
    for end in ends * 2:
        end.read()
    for end in ends:
        end.close()
