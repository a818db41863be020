"""A rank's blocking calls to its controller. They are actor calls, made with no event loop.

A handle would do, but a rank is a fresh process that may live for milliseconds, and a handle's first call
sets up a session, a loop and a thread. A rank needs none of what those are for: it dies with its
controller, so there is no restart to follow. Any thread may use a connection, one at a time.
"""

import os
import select
from typing import Any

from actorrt.actors import call_protocol, worker_state
from actorrt.actors.call_protocol import CALL, POST, POSTED
from actorrt.actors.client.handle import current_actor, view_of
from actorrt.actors.serialization import failures
from actorrt.errors import ActorrtError
from actorrt.gang.messages import pack_plain, unpack_plain
from actorrt.wire.connection import dial
from actorrt.wire.frames import BATCH_BYTES_MAX, pack
from actorrt.wire.schemas import worker_id

# A signal handler that reports may take the very answer that its thread is polling for.
_POLL_MS = 1000

# The controller's service name, its node, and its addresses from that node and from others.
Endpoint = tuple[str, str | None, str, str]


def own_endpoint() -> Endpoint:
    """Where ranks reach the actor that this process hosts."""
    status = view_of(current_actor()).status
    nearby = status["local_address"] or ""
    return (
        worker_id(status["id"], status["incarnation"]),
        status["node_id"],
        nearby,
        status["address"] or nearby,
    )


class SyncConnection:
    def __init__(self, endpoint: Endpoint) -> None:
        service, node_id, nearby, remote = endpoint
        begin = worker_state.setup
        assert begin is not None
        self._last_id = 0
        self._unanswered: set[int] = set()
        self._unacknowledged = 0  # Posts.
        self._awaited: dict[int, MemoryError | None] = {}  # With the error, if the call failed alone.
        self._answers: dict[int, Any] = {}
        self._error: BaseException | None = None
        address = nearby if node_id == begin.node_id else remote
        self._connection = dial(address, begin.token, service, self._on_messages, self._on_close)
        self._connection.on_lost = self._on_lost
        self._poller = select.poll()
        while not self._connection.proven:
            self._pump()

    def send(self, method: str, *args: int | bytes) -> None:
        """Post a call. Return once the kernel has all of it, so that it outlives this process."""
        call_id = self._last_id = self._last_id + 1
        packed = pack((POST, call_id, method, args[:-1], args[-1]))
        if len(packed) > BATCH_BYTES_MAX:  # The controller may have no memory for it.
            del packed
            self.call(method, *args)
            return
        self._unacknowledged += 1
        written = self._connection.write(packed)
        while self._connection.backlog_bytes or not written:  # Unwritten, reading finds out why.
            self._pump()

    def call(self, method: str, *args: int | bytes) -> Any:
        call_id = self._last_id = self._last_id + 1
        packed = pack((CALL, call_id, method, (), args))
        self._awaited[call_id] = None
        self._unanswered.add(call_id)
        self._connection.write(packed)
        while call_id in self._unanswered:
            self._pump()
        if error := self._awaited.pop(call_id):
            raise error
        return self._answers.pop(call_id, None)

    def close(self) -> None:
        self._connection.close()

    def drain(self) -> None:
        """Wait until the controller has dealt with every call."""
        while self._unanswered or self._unacknowledged:
            self._pump()

    def _pump(self) -> None:
        connection = self._connection
        if self._error is None:
            events = select.POLLIN | select.POLLOUT if connection.backlog_bytes else select.POLLIN
            self._poller.register(connection.fileno(), events)
            self._poller.poll(_POLL_MS)
            if connection.backlog_bytes:
                connection.flush()
            connection.read()
        if self._error is not None:
            raise self._error

    def _on_messages(self, batch: list[Any]) -> None:
        for message in batch:
            if message[0] == POSTED:
                self._unacknowledged -= message[1]
                continue
            self._unanswered.discard(message[1])
            if message[0] == call_protocol.ERROR:
                self._fail(message[1], failures.unpack_exception(message[2]))
            elif message[0] != call_protocol.RESULT:
                self._error = ActorrtError("The run's controller dropped a report.")
            elif (value := call_protocol.decode(message[2], message)[0]) is not None:
                self._answers[message[1]] = (value, message[3]) if len(message) > 3 else value  # Descriptors.

    def _on_lost(self, fields: list[Any], error: Exception) -> bool:
        self._unanswered.discard(fields[1])
        self._fail(fields[1], error)
        return True

    def _fail(self, call_id: int, error: BaseException) -> None:
        if isinstance(error, MemoryError) and call_id in self._awaited:
            self._awaited[call_id] = error
        else:
            self._error = error

    def _on_close(self, error: Exception | None) -> None:
        self._error = ActorrtError(f"The connection to the run's controller was lost ({error or 'closed'}).")


class ControllerClient:
    """Puts a rank's questions to its controller, from any thread or signal handler.

    Each takes a connection that is idle, so none waits behind another.
    """

    def __init__(self, endpoint: Endpoint, identity: tuple[int, int, int]) -> None:
        self._endpoint = endpoint
        self._identity = identity
        self._idle: dict[int, list[SyncConnection]] = {}  # By pid, so that a forked child makes its own.

    def ask(self, *question: Any) -> Any:
        idle = self._idle.setdefault(os.getpid(), [])
        try:
            connection = idle.pop()
        except IndexError:
            connection = SyncConnection(self._endpoint)
        try:
            answer = connection.call("ask", *self._identity, pack_plain(question))
        except BaseException:
            connection.close()
            raise
        idle.append(connection)
        return unpack_plain(answer)
