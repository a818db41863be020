"""One thread's calls to one actor, across that thread's loops and that actor's restarts."""

from __future__ import annotations

import _thread
import asyncio
import contextlib
import functools
import os
import select
import time
import weakref
from asyncio import _get_running_loop
from collections.abc import Callable
from threading import get_ident
from typing import Any

from actorrt._util import linux
from actorrt._util.descriptors import OutOfDescriptors
from actorrt.actors import call_protocol, worker_state
from actorrt.actors.call_protocol import BATCH_MESSAGES_MAX, CALL, RESULT, encode
from actorrt.actors.client.call_futures import CallFuture, Request, StreamFuture
from actorrt.actors.client.session import ActorView
from actorrt.actors.loops import DeferredInterrupt, hidden_loop
from actorrt.actors.serialization import failures, pickling
from actorrt.errors import ActorDied, AuthenticationError, Backlogged
from actorrt.wire.background_io import LATER, io_thread
from actorrt.wire.connection import Connection, dial
from actorrt.wire.frames import pack, packer
from actorrt.wire.memory import no_memory
from actorrt.wire.schemas import ActorStatus, Death, worker_id

BACKLOG_VARIABLE = "ACTORRT_MAX_BACKLOG_BYTES"
BACKLOG_BYTES_MAX = 1 << 30
UNREACHABLE_S_MAX = 30.0
_CALL_OVERHEAD_BYTES = 512
_REDIAL_S = 0.25
_PATH_CHECK_S = 2.0
_STALL_S_MAX = 10.0


def _backlog_limit() -> int:
    text = os.environ.get(BACKLOG_VARIABLE)
    if text and not (text.isdecimal() and int(text)):
        raise ValueError(f"{BACKLOG_VARIABLE} must be a positive number of bytes, not {text!r}.")
    return int(text or BACKLOG_BYTES_MAX)


class CallSender:
    """Sends one thread's calls to one actor, and receives the replies.

    A call is unsent, then sent. If the connection breaks, the call is in doubt until the cause is known.
    """

    def __init__(self, view: ActorView) -> None:
        self.view = view
        self.actor_id, self.label = view.id, view.label
        self.lock = _thread.RLock()
        self._thread = get_ident()
        self._is_scheduled = False
        self._has_proxies = False  # Whether a call was ever waited for on another loop than its own.
        self._stalled_since_s: float | None = None
        self._unsent: dict[int, CallFuture] = {}
        self._sent: dict[int, CallFuture] = {}
        self._in_doubt: dict[int, CallFuture] = {}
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

    def call(self, kind: type[CallFuture], method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if running := _get_running_loop():
            return self._call(kind(loop=running), running, method, args, kwargs)
        with DeferredInterrupt():
            call = self._call(kind(loop=hidden_loop()), None, method, args, kwargs)
            self._schedule_io()
            return call

    def _call(
        self,
        call: CallFuture,
        running: asyncio.AbstractEventLoop | None,
        method: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> CallFuture:
        if running is not self._loop or running is None:
            self.attach(call.get_loop())
        call.sender, call.method, call.retries_left, call.request = self, method, self._max_retries, None
        try:
            payload, buffers = encode((*args, *kwargs.values()) if kwargs else args)
        except Exception as error:
            parts = call_protocol.named_arguments(f"{self.label}.{method}", args, kwargs)
            call.id = 0
            call.set_exception(pickling.unpicklable(parts, error))
            return call
        call.id = call_id = self._last_id = self._last_id + 1
        message = (CALL, call_id, method, tuple(kwargs), payload)
        try:
            request: Request = packer.pack(message) if buffers is None else (message, buffers)
        except MemoryError:
            packer.reset()
            return self._fail_for_memory(call, None)
        call.size = size = _CALL_OVERHEAD_BYTES + (
            len(request) if buffers is None else sum(map(len, buffers))
        )
        with self.lock:
            if self._backlog_bytes + size > self._backlog_bytes_max and self._backlog_bytes:
                raise self._backlogged(method)
            self._backlog_bytes += size
            try:
                if self._flowing_at is self.view.status:
                    batching_on = running if self._sent else None
                    if self._max_retries:
                        request = call.request = _snapshot(request)
                    self._sent[call_id] = call
                    if self._send(request, batching_on):
                        return call
                    del self._sent[call_id]
                call.request = call.request or _snapshot(request)
            except MemoryError:
                self._sent.pop(call_id, None)
                self._backlog_bytes -= size
                return self._fail_for_memory(call, size)
            self._unsent[call_id] = call
            self.sync()
        return call

    def _fail_for_memory(self, call: CallFuture, size_bytes: int | None) -> CallFuture:
        call.request = None
        call.finish(None, no_memory(f"send the call of {self.label}.{call.method}", size_bytes))
        return call

    def _send(self, request: Request, batching_on: asyncio.AbstractEventLoop | None) -> bool:
        connection = self._connection
        assert connection is not None
        if not isinstance(request, bytes):
            return connection.write_buffers(*request)
        if batching_on is None:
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
            f"{self.label}.{method} was not sent: {count} calls of {self._backlog_bytes} bytes "
            f"to this actor are unanswered, and the limit is {self._backlog_bytes_max}. "
            f"Await some first, or raise {BACKLOG_VARIABLE}."
        )

    def _on_messages(self, batch: list[Any]) -> None:
        sent, running = self._sent, _get_running_loop()
        for message in batch:
            tag = message[0]
            if tag == call_protocol.ITEM:
                stream = sent[message[1]]
                assert isinstance(stream, StreamFuture)
                stream.add_item(message)
                continue
            call = sent.pop(message[1])
            self._backlog_bytes -= call.size
            call.request = None
            if call.done():
                continue
            if (
                tag == RESULT
                and type(message[2]) is list
                and call.get_loop() is running
                and not self._has_proxies
            ):
                call.set_result(message[2][0])
            elif tag != call_protocol.DROPPED:
                self._finish(call, message)

    def _on_lost(self, fields: list[Any], error: Exception) -> bool:
        tag, call_id = fields[:2]
        if tag == call_protocol.ITEM:
            self._on_messages([[tag, call_id, error]])
            return True
        call = self._sent.pop(call_id)
        self._backlog_bytes -= call.size
        call.request = None
        error.add_note(f"{self.label}.{call.method} has run, and its reply is lost.")
        call.finish(None, error)
        return True

    def _finish(self, call: CallFuture, message: list[Any]) -> None:
        try:
            if message[0] == RESULT:
                call.finish(call_protocol.decode(message[2], message)[0], None)
            else:
                call.finish(None, failures.unpack_exception(message[2]))
        except Exception as error:
            error.add_note(f"This was raised in loading the result of {self.label}.{call.method}.")
            call.finish(None, error)

    # What a pending call may ask

    def belongs_to_this_thread(self) -> bool:
        return get_ident() == self._thread

    def cancel(self, call: CallFuture) -> None:
        with self.lock:
            if self._unsent.pop(call.id, None) is not None:
                self._backlog_bytes -= call.size
            else:
                call.retries_left = 0
                self.tell(call, (call_protocol.CANCEL, call.id))

    def tell(self, call: CallFuture, message: tuple[Any, ...]) -> None:
        if (connection := self._connection) and call.id in self._sent:
            connection.write(pack(message))

    def abandon(self, call: CallFuture) -> None:
        """Cancel from a finalizer, which may run on any thread and in the middle of anything."""
        if (connection := self._connection) and call.id in self._sent:
            connection.hold(pack((call_protocol.CANCEL, call.id)))
        with contextlib.suppress(RuntimeError):
            call.get_loop().call_soon_threadsafe(call.cancel)

    def attach(self, loop: asyncio.AbstractEventLoop, *, proxy: bool = False) -> None:
        """Serve calls on a loop that someone is about to wait on.

        If that loop is another thread's, this thread's loop or the background thread serves them instead.
        """
        self._has_proxies |= proxy
        if not self.belongs_to_this_thread():
            self._schedule_io()
            return
        self._loop = loop
        if loop not in self._loops:
            with self.lock:
                self._loops = [known for known in self._loops if not known.is_closed()] + [loop]
                if self._connection:
                    self._connection.watch(loop)
                self.sync()

    def request_sync(self) -> None:
        """Have `sync` run on one of this sender's running loops, or else in the background.

        Any thread may call this.
        """
        for loop in self._loops:
            if loop.is_running():
                with contextlib.suppress(RuntimeError):
                    loop.call_soon_threadsafe(self.sync)
        if self._unsent or self._sent or self._in_doubt:
            self._schedule_io()

    def _schedule_io(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            if not io_thread.schedule(self):
                self._is_scheduled = False

    def do_io(self) -> tuple[int, int] | None:
        """Serve the calls that no loop is there for, such as those that a script never waits on."""
        with self.lock:
            if not any(loop.is_running() for loop in self._loops):
                self.sync()
                while self._connection and self._connection.read():
                    pass
                if self._connection and (self._unsent or self._sent or self._in_doubt):
                    return self._connection.fileno(), select.POLLIN
            elif self._flowing_at is not self.view.status:
                self.request_sync()  # The loop may have been between two runs at the last one.
            self._is_scheduled = bool(self._unsent or self._sent or self._in_doubt)
            return LATER if self._is_scheduled else None

    # The connection

    def sync(self) -> None:
        """Bring the connection and the calls in line with what is known of the actor."""
        with self.lock:
            self._sync()

    def _sync(self) -> None:
        self._check_path()
        status, self._flowing_at = self.view.status, None
        superseded = status["state"] == "dead" or status["incarnation"] > self._incarnation
        if superseded and (connection := self._connection):
            connection.on_close = self._forget_connection
            connection.on_proven = None
            while connection.read():  # Its last replies count.
                pass
            connection.close()
        if superseded and self._in_doubt:
            self._resolve_in_doubt(status["death"] or {}, restarting=status["state"] != "dead")
        if status["state"] == "dead":
            self._fail_unsent(lambda: failures.error_of(status["death"] or {}, self.label))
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
            self._connection = dial(
                address or "", session.token, service, self._on_messages, self._on_close, self.lock
            )
        except OSError as error:
            self._on_unreachable(error)
            return
        self._connection.on_proven, self._connection.on_lost = self._on_proven, self._on_lost
        self._stalled_since_s = None
        if not nearby:
            session.call_later(
                _PATH_CHECK_S, functools.partial(self._keep_checking, weakref.ref(self._connection))
            )
        if not nearby and worker_state.setup:
            self._connection.queue(pack((call_protocol.FROM_NODE, worker_state.setup.node_id)))
        for loop in self._loops:
            if not loop.is_closed():
                self._connection.watch(loop)

    def _keep_checking(self, connection: weakref.ref[Connection]) -> None:
        if self._connection is not None and self._connection is connection():
            if self._sent or self._in_doubt:
                self.request_sync()
            self.view.session.call_later(_PATH_CHECK_S, functools.partial(self._keep_checking, connection))

    def _check_path(self) -> None:
        """Break a connection on which nothing is acknowledged.

        The head sees nothing wrong when only two nodes lose each other, and TCP tries for minutes.
        """
        connection, now_s = self._connection, time.monotonic()
        if connection is None or connection.is_local:
            return
        silent_s = linux.unacknowledged_s(connection.fileno())
        self._stalled_since_s = (self._stalled_since_s or now_s) if silent_s else None
        if self._stalled_since_s and min(silent_s, now_s - self._stalled_since_s) > _STALL_S_MAX:
            self._lost_at_s = self._lost_at_s or self._stalled_since_s
            connection.abort(TimeoutError("nothing that is sent there is acknowledged"))

    def _on_proven(self) -> None:
        assert self._connection is not None
        self._connection.on_proven = self._lost_at_s = None
        for call in self._sent.values():
            if not call.retries_left:
                call.request = None
        if self._in_doubt:
            self._resolve_in_doubt(
                {"message": f"The connection to actor {self.label} broke, though it lives."}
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
        """Dial again later, and fail the calls if the actor stays out of reach.

        Most likely the actor has died, and the head is about to say how.
        """
        if isinstance(error, OutOfDescriptors) and not self._in_doubt:
            self._fail_unsent(lambda: OutOfDescriptors(f"Cannot connect to actor {self.label}. {error}"))
            return
        now_s = time.monotonic()
        self._lost_at_s = self._lost_at_s or now_s
        self.view.watch()
        if now_s - self._lost_at_s < UNREACHABLE_S_MAX:
            self._redial_at_s = now_s + _REDIAL_S
            self.view.session.call_later(_REDIAL_S * 1.1, self.request_sync)
            return
        self._lost_at_s = None
        message = (
            f"Actor {self.label} could not be reached for {UNREACHABLE_S_MAX:g} s ({error}), and the "
            "head has not declared it dead. Check the head, and the network from this process to its node."
        )
        self._resolve_in_doubt({"message": message})
        self._fail_unsent(lambda: ActorDied(message, actor=self.label))

    def _resolve_in_doubt(self, death: Death, *, restarting: bool = False) -> None:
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
            call.finish(
                None,
                failures.error_of(death, self.label, restarting=restarting, consequence=consequence),
            )
        self._unsent = {**again, **self._unsent}

    def _drop_done(self, waiting: dict[int, CallFuture]) -> None:
        for call in [call for call in waiting.values() if call.done()]:
            self._backlog_bytes -= waiting.pop(call.id).size

    def _fail_unsent(self, make_error: Callable[[], Exception]) -> None:
        unsent, self._unsent = self._unsent, {}
        for call in unsent.values():
            self._backlog_bytes -= call.size
            call.finish(None, make_error())


def _snapshot(request: Request) -> Request:
    """A request that no longer follows the caller's changes to its arguments."""
    return request if isinstance(request, bytes) else (request[0], [bytes(buffer) for buffer in request[1]])
