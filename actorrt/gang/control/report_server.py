"""Takes the ranks' reports for a controller that runs in a caller, and so is no actor."""

import asyncio
from functools import partial
from typing import Any

from actorrt.actors import call_protocol
from actorrt.actors.client import session
from actorrt.actors.worker.replies import fail_lost_call, run_posts
from actorrt.gang.control.driver import GangDriver
from actorrt.gang.rpc import Endpoint
from actorrt.wire import sockets
from actorrt.wire.connection import Connection
from actorrt.wire.frames import pack
from actorrt.wire.listener import Listener
from actorrt.wire.schemas import new_id


class ReportServer:
    driver: GangDriver

    def __init__(self) -> None:
        current, service = session.current(), f"controller {new_id()}"
        nearby = remote = sockets.new_local_address("controller")
        socks = [sockets.listen(nearby)]
        if (head := current.head.connection) and not head.is_local:
            socks.append(sockets.listen(sockets.join_address(head.own_host(), 0)))
            remote = sockets.join_address(*socks[-1].getsockname()[:2])
        self.endpoint: Endpoint = (service, current.node.id if current.node.is_here else None, nearby, remote)
        self._listeners = [Listener(sock, current.token, service, self._serve) for sock in socks]

    def _serve(self, connection: Connection) -> None:
        def reply(call_id: int, answer: asyncio.Future[Any] | None) -> None:
            if answer is None or not answer.cancelled():
                connection.write(pack((call_protocol.RESULT, call_id, (answer and answer.result(),))))

        def on_messages(batch: list[Any]) -> None:
            for message in batch:
                tag, call_id, method, _, args = message
                if tag == call_protocol.POST:  # One at a time, since each is a step of that controller.
                    run_posts(connection, self.driver, [message])
                    continue
                try:
                    answer = getattr(self.driver, method)(*args)
                except MemoryError as error:
                    fail_lost_call(connection, [call_protocol.CALL, call_id], error)
                    continue
                if method == "report":
                    reply(call_id, None)
                else:
                    answer.add_done_callback(partial(reply, call_id))

        connection.on_messages, connection.on_lost = on_messages, partial(fail_lost_call, connection)

    def read_all(self) -> None:
        for listener in self._listeners:
            for connection in list(listener.connections):
                connection.read()

    def close(self) -> None:
        for listener in self._listeners:
            listener.close()
