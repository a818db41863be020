"""The floor for calls: uvloop at both ends, and a future for each call."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import uvloop

from benchmarks.floors.framing import frame, split
from benchmarks.floors.server import fork_server
from benchmarks.systems.base import ActorSystem


class _Client(asyncio.Protocol):
    def connection_made(self, transport: Any) -> None:
        self._transport, self._loop = transport, asyncio.get_running_loop()
        self._rest, self._last_id = b"", 0
        self._pending: dict[int, asyncio.Future[int]] = {}
        self._outbox: list[bytes] = []

    def echo(self, value: int | None) -> asyncio.Future[int]:
        call_id = self._last_id = self._last_id + 1
        future = self._pending[call_id] = self._loop.create_future()
        # The frames of one loop turn share a write.
        if not self._outbox:
            self._loop.call_soon(self._flush)
        self._outbox.append(frame((call_id, value)))
        return future

    def _flush(self) -> None:
        self._transport.write(b"".join(self._outbox))
        self._outbox.clear()

    def pid(self) -> asyncio.Future[int]:
        return self.echo(None)

    def data_received(self, data: bytes) -> None:
        replies, self._rest = split(self._rest + data)
        for call_id, value in replies:
            self._pending.pop(call_id).set_result(value)


class EchoFloor(ActorSystem):
    """Has one "actor", whose server is forked before the caller has a loop for it to inherit."""

    over_tcp = False

    def __init__(self) -> None:
        self._server_pid, self._socket = fork_server(over_tcp=self.over_tcp)

    def new_event_loop(self) -> asyncio.AbstractEventLoop:
        return uvloop.new_event_loop()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        connect = loop.create_connection if self.over_tcp else loop.create_unix_connection
        transport, self._client = await connect(_Client, sock=self._socket)
        yield
        transport.close()
        await asyncio.to_thread(os.waitpid, self._server_pid, 0)

    async def spawn(self, *, restarts: int = 0) -> Any:
        return self._client


class TcpEchoFloor(EchoFloor):
    over_tcp = True
