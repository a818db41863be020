"""The far end of the echo and fork floors: a forked process that answers on uvloop."""

import asyncio
import os
import socket
import traceback
from typing import Any

import uvloop

from benchmarks.floors.framing import frame, split


class _Echo(asyncio.Protocol):
    """Answers `[id, value]` with the same, and `[id, None]` with its process id."""

    def connection_made(self, transport: Any) -> None:
        self._transport, self._rest = transport, b""

    def data_received(self, data: bytes) -> None:
        requests, self._rest = split(self._rest + data)
        replies = [frame((call_id, os.getpid() if value is None else value)) for call_id, value in requests]
        self._transport.write(b"".join(replies))

    def connection_lost(self, error: Exception | None) -> None:
        os._exit(0)


def fork_server() -> tuple[int, socket.socket]:
    """The id of a new server, and a Unix socket to it. It exits when that is closed."""
    near, far = socket.socketpair()
    if pid := os.fork():
        far.close()
        return pid, near
    try:
        near.close()
        loop = uvloop.new_event_loop()
        loop.run_until_complete(loop.connect_accepted_socket(_Echo, far))
        loop.run_forever()
    except BaseException:
        traceback.print_exc()
    os._exit(1)  # The child must never return into its parent's code.
