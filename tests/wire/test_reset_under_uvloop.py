import asyncio
import socket

import uvloop

from actorrt.wire.connection import Connection
from actorrt.wire.frames import pack


def test_a_peer_that_dies_with_unread_replies_is_read_to_its_end_and_closed():
    async def main():
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        received, closed = [], asyncio.Event()
        connection = Connection(ours, received.extend, lambda error: closed.set())
        peer = Connection(theirs, received.extend, lambda error: None)
        connection.write(pack("never read"))
        for _ in range(3):
            peer.write(pack("x" * 30_000))
        peer.close()
        connection.watch(asyncio.get_running_loop())
        async with asyncio.timeout(30):
            await closed.wait()
        return received

    assert uvloop.run(main()) == ["x" * 30_000] * 3
