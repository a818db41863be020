"""One thread's calls to one actor, across that thread's loops and that actor's restarts."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from asyncio import _get_running_loop
from typing import TYPE_CHECKING, Any

from actorrt.actors import calls, failures, serialization, worker_state
from actorrt.actors.calls import BATCH_MESSAGES_MAX, CALL, RESULT, encode
from actorrt.actors.loops import hidden_loop
from actorrt.actors.pending import Call, Request, StreamCall
from actorrt.errors import ActorDied, AuthenticationError, Backlogged
from actorrt.wire.connection import Connection, dial
from actorrt.wire.frames import pack
from actorrt.wire.specs import ActorStatus, Death, worker_id

if TYPE_CHECKING:
    from actorrt.actors.view import ActorView

BACKLOG_VARIABLE = "ACTORRT_MAX_BACKLOG_BYTES"
BACKLOG_BYTES_MAX = 1 << 30
UNREACHABLE_S_MAX = 30.0
_CALL_OVERHEAD_BYTES = 512
_REDIAL_S = 0.25


def _backlog_limit() -> int:
    text = os.environ.get(BACKLOG_VARIABLE)
    if text and not (text.isdecimal() and int(text)):
        raise ValueError(f"{BACKLOG_VARIABLE} must be a positive number of bytes, not {text!r}.")
    return int(text or BACKLOG_BYTES_MAX)


class Link:
    """A call is unsent, then sent; if the connection breaks it is in doubt until the cause is known."""

    def __init__(self, view: ActorView) -> None:
        self.view = view
        self._unsent: dict[int, Call] = {}
        self._sent: dict[int, Call] = {}
        self._in_doubt: dict[int, Call] = {}
        self._last_id = 0
        self._backlog_bytes = 0
        self._backlog_bytes_max = _backlog_limit()
        self._max_retries = view.interface["max_retries"]
        self._loop: asyncio.AbstractEventLoop | None = None
        self._loops: list[asyncio.AbstractEventLoop] = []
        self._connection: Connection | None = None
        self._incarnation = -1  # Of the connection, and of the calls in doubt.
        self._flowing_at: ActorStatus | None = None  # While this is the view's status, calls go straight out.
        self._lost_at_s: float | None = None
        self._redial_at_s = 0.0

    def call(self, kind: type[Call], method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        running = _get_running_loop()
        loop = running or hidden_loop()
        if loop is not self._loop:
            self.attach(loop)
        call = kind(loop=loop)
        call.link, call.method, call.retries_left = self, method, self._max_retries
        call.id = call_id = self._last_id = self._last_id + 1
        try:
            payload, buffers = encode((*args, *kwargs.values()) if kwargs else args)
        except Exception as error:
            parts = calls.named_arguments(f"{self.view.label}.{method}", args, kwargs)
            call.set_exception(serialization.unpicklable(parts, error))
            return call
        message = (CALL, call_id, method, tuple(kwargs), payload)
        request: Request = pack(message) if buffers is None else (message, buffers)
        call.size = size = _CALL_OVERHEAD_BYTES + (
            len(request) if buffers is None else sum(map(len, buffers))
        )
        if self._backlog_bytes + size > self._backlog_bytes_max and self._backlog_bytes:
            raise self._backlogged(method)
        self._backlog_bytes += size
        if self._flowing_at is self.view.status and self._send(request, running):
            call.request = _snapshot(request) if self._max_retries else None
            self._sent[call_id] = call
        else:
            call.request = _snapshot(request)
            self._unsent[call_id] = call
            self.sync()
        return call

    def _send(self, request: Request, batching_on: asyncio.AbstractEventLoop | None) -> bool:
        connection = self._connection
        assert connection is not None
        if not isinstance(request, bytes):
            return connection.write_buffers(*request)
        if batching_on is None or not self._sent:
            return connection.write(request)
        held = connection.hold(request)
        if held >= BATCH_MESSAGES_MAX:
            connection.flush()
        elif held == 1:
            batching_on.call_soon(connection.flush)
        return True

    def _backlogged(self, method: str) -> Backlogged:
        count = len(self._sent) + len(self._unsent) + len(self._in_doubt)
        return Backlogged(
            f"{self.view.label}.{method} was not sent: {count} calls of {self._backlog_bytes} bytes "
            f"to this actor are unanswered, and the limit is {self._backlog_bytes_max}. "
            f"Await some first, or raise {BACKLOG_VARIABLE}."
        )

    def _on_messages(self, batch: list[Any]) -> None:
        sent = self._sent
        for message in batch:
            tag = message[0]
            if tag == calls.ITEM:
                stream = sent[message[1]]
                assert isinstance(stream, StreamCall)
                stream.add_item(message)
                continue
            call = sent.pop(message[1])
            self._backlog_bytes -= call.size
            call.request = None
            if call.done():
                continue
            try:
                if tag == RESULT:
                    payload = message[2]
                    call.set_result(
                        payload[0] if type(payload) is list else calls.decode(payload, message)[0]
                    )
                elif tag == calls.ERROR:
                    call.fail(failures.unpack_exception(message[2]))
                else:
                    call.cancel()
            except Exception as error:
                error.add_note(f"This was raised in loading the result of {self.view.label}.{call.method}.")
                call.fail(error)

    # What a pending call may ask

    def cancel(self, call: Call) -> None:
        if self._unsent.pop(call.id, None) is not None:
            self._backlog_bytes -= call.size
        else:
            self.tell(call, (calls.CANCEL, call.id))

    def tell(self, call: Call, message: tuple[Any, ...]) -> None:
        if self._connection and call.id in self._sent:
            self._connection.write(pack(message))

    def abandon(self, call: Call) -> None:
        """Cancel from a finalizer, which may run on any thread and in the middle of anything."""
        if (connection := self._connection) and call.id in self._sent:
            connection.hold(pack((calls.CANCEL, call.id)))
        with contextlib.suppress(RuntimeError):
            call.get_loop().call_soon_threadsafe(call.cancel)

    def replace(self, stand_in: Call) -> None:
        for waiting in (self._unsent, self._sent, self._in_doubt):
            if stand_in.id in waiting:
                waiting[stand_in.id] = stand_in
        self.attach(stand_in.get_loop())

    def attach(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        if loop not in self._loops:
            self._loops = [known for known in self._loops if not known.is_closed()] + [loop]
            if self._connection:
                self._connection.watch(loop)
            self.sync()

    def poke(self) -> None:
        """From any thread: have `sync` run on whichever of this link's loops runs next."""
        for loop in self._loops:
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(self.sync)

    # The connection

    def sync(self) -> None:
        """Bring the connection and the calls in line with what is known of the actor."""
        status, self._flowing_at = self.view.status, None
        superseded = status["state"] == "dead" or status["incarnation"] > self._incarnation
        if superseded and (connection := self._connection):
            connection.on_close = self._forget_connection
            connection.on_proven = None
            while connection.read():  # Its last replies count.
                pass
            connection.close()
        if superseded and self._in_doubt:
            self._settle_doubt(status["death"] or {}, restarting=status["state"] != "dead")
        if status["state"] == "dead":
            self._fail_unsent(lambda: failures.error_of(status["death"] or {}, self.view.label))
        elif self._connection is None and (self._unsent or self._in_doubt):
            if status["state"] != "alive":
                self.view.watch()
            elif superseded or time.monotonic() >= self._redial_at_s:
                self._dial(status)
        if self._connection and not self._in_doubt and self._send_unsent(self._connection.proven):
            self._flowing_at = status if self._connection.on_proven is None else None

    def _send_unsent(self, certain: bool) -> bool:
        for call in list(self._unsent.values()):
            assert call.request is not None
            if not self._send(call.request, None):
                return False
            self._sent[call.id] = self._unsent.pop(call.id)
            if certain and not call.retries_left:
                call.request = None
        return True

    def _dial(self, status: ActorStatus) -> None:
        if status["incarnation"] != self._incarnation:
            self._incarnation, self._lost_at_s = status["incarnation"], None
        session = self.view.session
        nearby = session.is_on(status["node_id"]) or not status["address"]
        address = status["local_address"] if nearby else status["address"]
        service = worker_id(status["id"], status["incarnation"])
        if not nearby:
            self.view.watch()  # A node can vanish without closing its sockets.
        try:
            self._connection = dial(address or "", session.token, service, self._on_messages, self._on_close)
        except OSError as error:
            self._on_unreachable(error)
            return
        self._connection.on_proven = self._on_proven
        if not nearby and worker_state.begin:
            self._connection.queue(pack((calls.FROM_NODE, worker_state.begin.node_id)))
        for loop in self._loops:
            if not loop.is_closed():
                self._connection.watch(loop)

    def _on_proven(self) -> None:
        assert self._connection is not None
        self._connection.on_proven = self._lost_at_s = None
        for call in self._sent.values():
            if not call.retries_left:
                call.request = None
        if self._in_doubt:
            self._settle_doubt(
                {"message": f"The connection to actor {self.view.label} broke, though it lives."}
            )
        self.sync()

    def _forget_connection(self, error: Exception | None) -> None:
        connection, self._connection, self._flowing_at = self._connection, None, None
        if connection and connection.proven:
            self._in_doubt.update(self._sent)
        else:
            self._unsent = {**self._sent, **self._unsent}
            self._drop_done(self._unsent)
        self._sent.clear()

    def _on_close(self, error: Exception | None) -> None:
        proven = self._connection is not None and self._connection.proven
        self._forget_connection(error)
        if isinstance(error, AuthenticationError):
            self._fail_unsent(lambda: AuthenticationError(*error.args))
        elif not proven:
            self._on_unreachable(error)
        self.sync()

    def _on_unreachable(self, error: Exception | None) -> None:
        """Most likely it has died, and the head is about to say how."""
        now_s = time.monotonic()
        self._lost_at_s = self._lost_at_s or now_s
        self.view.watch()
        if now_s - self._lost_at_s < UNREACHABLE_S_MAX:
            self._redial_at_s = now_s + _REDIAL_S
            self.view.session.call_later(_REDIAL_S * 1.1, self.poke)
            return
        self._lost_at_s = None
        message = (
            f"Actor {self.view.label} could not be reached for {UNREACHABLE_S_MAX:g} s ({error}), and the "
            "head has not declared it dead. Check the head, and the network from this process to its node."
        )
        self._settle_doubt({"message": message})
        self._fail_unsent(lambda: ActorDied(message, actor=self.view.label))

    def _settle_doubt(self, death: Death, *, restarting: bool = False) -> None:
        self._drop_done(self._in_doubt)
        in_doubt, self._in_doubt, again = self._in_doubt, {}, {}
        for call in in_doubt.values():
            if call.retries_left and self.view.status["state"] != "dead":
                call.retries_left -= 1
                again[call.id] = call
                continue
            self._backlog_bytes -= call.size
            consequence = f"The call of {call.method} may have run."
            if restarting:
                consequence += " The actor is restarting; max_retries would send such calls again."
            call.fail(
                failures.error_of(death, self.view.label, restarting=restarting, consequence=consequence)
            )
        self._unsent = {**again, **self._unsent}

    def _drop_done(self, waiting: dict[int, Call]) -> None:
        for call in [call for call in waiting.values() if call.done()]:
            self._backlog_bytes -= waiting.pop(call.id).size

    def _fail_unsent(self, make_error: Any) -> None:
        unsent, self._unsent = self._unsent, {}
        for call in unsent.values():
            self._backlog_bytes -= call.size
            call.fail(make_error())


def _snapshot(request: Request) -> Request:
    """A request that no longer follows the caller's changes to its arguments."""
    return request if isinstance(request, bytes) else (request[0], [bytes(buffer) for buffer in request[1]])
