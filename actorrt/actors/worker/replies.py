"""An actor's side of one connection."""

import asyncio
from collections.abc import Callable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from actorrt._util import linux
from actorrt.actors import call_protocol
from actorrt.actors.call_protocol import (
    AWAITED_RESULT_BYTES_MAX,
    BATCH_MESSAGES_MAX,
    REMOTE_RESULT_BYTES_MIN,
    encode,
)
from actorrt.actors.serialization import failures, pickling
from actorrt.actors.worker import warm_start
from actorrt.node import signals
from actorrt.wire.connection import Connection
from actorrt.wire.frames import Buffer, pack, packer
from actorrt.wire.memory import no_memory
from actorrt.wire.references import Enclosure, Hold


def _pack_error(call_id: int, error: BaseException) -> bytes:
    return pack((call_protocol.ERROR, call_id, failures.pack_exception(error)))


def fail_lost_call(connection: Connection, fields: list[Any], error: Exception) -> bool:
    """The `on_lost` of a connection that takes calls."""
    if fields[0] not in (call_protocol.CALL, call_protocol.POST):
        return False
    connection.write(_pack_error(fields[1], error))
    return True


def run_posts(connection: Connection, target: object, posts: list[Any]) -> None:
    """Run posts, and acknowledge them all at once.

    Those in a row that differ only in their last value share one call, which gets all the last values.
    """
    for (method, values), alike in groupby(posts, itemgetter(2, 3)):
        try:
            getattr(target, method)(*values, *map(itemgetter(4), alike))
        except Exception as error:
            connection.write(_pack_error(posts[0][1], error))
    connection.write(pack((call_protocol.POSTED, len(posts))))


class Caller:
    def __init__(self, connection: Connection, label: str) -> None:
        self.connection = connection
        self.last_started = 0
        self.cancelled: set[int] = set()  # Calls that have not started.
        self.running: dict[int, Callable[[], object]] = {}  # How to cancel each.
        self.windows: dict[int, Callable[[int], None]] = {}  # How to tell each stream what was consumed.
        self.posts: list[Any] = []  # Those that it has sent since its last call, until they run.
        self.read_in_slice = -1
        self._label = label
        self._owner: str | None = None
        self._awaited: set[str] = set()  # Methods whose results it is likely to wait for.

    def on_hint(self, tag: int, *fields: Any) -> None:
        """Take in one of the `call_protocol.HINTS`."""
        if tag == call_protocol.FROM_PROCESS:
            self.connection.peer_holder, self._owner = fields
        elif fields[1]:
            self._awaited.add(fields[0])
        else:
            self._awaited.discard(fields[0])

    def is_replying(self) -> bool:
        connection = self.connection
        if connection.closed or connection.backlog_bytes:
            return not connection.closed
        return not connection.is_local and bool(linux.unsent_bytes(connection.fileno()))

    def send_value(self, tag: int, call_id: int, method: str, value: Any, hold: bool = False) -> int:
        """Returns its size. Raises TypeError or MemoryError if it was not sent."""
        try:
            payload, buffers = encode((value,))
        except Exception as error:
            raise pickling.unpicklable([(f"{self._label}.{method}'s result", value)], error) from None
        if buffers is not None:
            if tag == call_protocol.RESULT and not self.connection.is_local:
                payload, buffers = self._store_if_large(method, payload, buffers)
            self.connection.write_buffers((tag, call_id, payload), buffers)
            return sum(map(len, buffers))
        try:
            packed = packer.pack((tag, call_id, payload))
        except MemoryError:
            packer.reset()
            raise no_memory(f"send {self._label}.{method}'s result") from None
        if not hold:
            self.connection.write(packed)
        elif self.connection.hold(packed) >= BATCH_MESSAGES_MAX:
            self.connection.flush()
        return len(packed)

    def _store_if_large(self, method: str, payload: Any, buffers: Sequence[Buffer]) -> tuple[Any, Any]:
        """Leave a large result on this node, and reply with where it is. The caller may never need it."""
        least = AWAITED_RESULT_BYTES_MAX if method in self._awaited else REMOTE_RESULT_BYTES_MIN
        if sum(map(len, buffers)) < least or not (self._owner and self.connection.peer_holder):
            return payload, buffers
        if self.connection.closed or signals.is_pending(signals.PREEMPTING):  # It would go with the node.
            return payload, buffers
        from actorrt.actors.client import remote_results  # Few workers need it.

        inside = payload.holds if payload else []
        stored = remote_results.store(buffers, inside, self._owner, f"{self._label}.{method}")
        return encode((stored,)) if stored else (payload, buffers)

    def send_error(self, call_id: int, error: BaseException) -> None:
        warm_start.note_failure(failures.message_of(error))
        holds: list[Hold] = []
        try:
            message = (call_protocol.ERROR, call_id, failures.pack_exception(error, holds))
            if holds:
                self.connection.write_buffers((*message, Enclosure(holds)), [])
                return
            packed = pack(message)
        except MemoryError:
            packed = _pack_error(call_id, no_memory(f"send the {type(error).__name__} that was raised"))
        self.connection.write(packed)

    def send_dropped(self, call_id: int) -> None:
        self.connection.write(pack((call_protocol.DROPPED, call_id)))

    def run_task(
        self,
        loop: asyncio.AbstractEventLoop,
        call_id: int,
        method: str,
        work: Any,
        on_done: Callable[[], None],
    ) -> None:
        """Run a coroutine, and answer the call with its outcome."""
        asked_to_cancel = False

        async def run() -> None:
            try:
                self.send_value(call_protocol.RESULT, call_id, method, await work)
            except SystemExit:
                raise
            except BaseException as error:
                if asked_to_cancel and isinstance(error, asyncio.CancelledError):
                    raise
                self.send_error(call_id, error)

        def cancel() -> None:
            nonlocal asked_to_cancel
            if not asked_to_cancel:
                asked_to_cancel = True
                task.cancel()

        def finish(task: asyncio.Task[None]) -> None:
            del self.running[call_id]
            if task.cancelled():
                work.close()  # It may never have begun.
                self.send_dropped(call_id)
            on_done()

        task = loop.create_task(run())
        task.add_done_callback(finish)
        self.running[call_id] = cancel
