"""One thread's calls to one actor, across that thread's loops and that actor's restarts."""

from __future__ import annotations

import asyncio
import functools
import os
import time
from asyncio import Future, _get_running_loop
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

from actorrt._util.descriptors import OutOfDescriptors
from actorrt.actors import call_protocol
from actorrt.actors.call_protocol import BATCH_MESSAGES_MAX, CALL, ITEM, RESULT, encode
from actorrt.actors.client import arguments, unfetched_calls
from actorrt.actors.client.actor_link import ActorLink
from actorrt.actors.client.call_futures import CallFuture, Request, StreamFuture
from actorrt.actors.client.session import ActorView
from actorrt.actors.futures import NO_WAITERS
from actorrt.actors.loops import DeferredInterrupt, hidden_loop
from actorrt.actors.serialization import failures, pickling
from actorrt.errors import ActorDied, AuthenticationError, Backlogged
from actorrt.wire.broadcast import Broadcast
from actorrt.wire.frames import pack, packer
from actorrt.wire.memory import no_memory
from actorrt.wire.schemas import Death

BACKLOG_VARIABLE = "ACTORRT_MAX_BACKLOG_BYTES"
BACKLOG_BYTES_MAX = 1 << 30
UNREACHABLE_S_MAX = 30.0
_CALL_OVERHEAD_BYTES = 512
_REDIAL_S = 0.25
_set_result = Future.set_result


def backlog_limit() -> int:
    text = os.environ.get(BACKLOG_VARIABLE)
    if text and not (text.isdecimal() and int(text)):
        raise ValueError(f"{BACKLOG_VARIABLE} must be a positive number of bytes, not {text!r}.")
    return int(text or BACKLOG_BYTES_MAX)


class CallSender(ActorLink):
    """Sends one thread's calls to one actor, and receives the replies.

    A call is unsent, then sent. If the connection breaks, the call is in doubt until the cause is known.
    An unsent call has no request while it waits for calls among its arguments, and later ones wait for it.
    """

    def __init__(self, view: ActorView) -> None:
        super().__init__(view)
        self.actor_id, self.label = view.id, view.label
        self._unsent: OrderedDict[int, CallFuture] = OrderedDict()
        self._sent: dict[int, CallFuture] = {}
        self._in_doubt: dict[int, CallFuture] = {}
        self.held: dict[int, tuple[Any, ...]] = {}  # The calls that each of these waits for.
        self._abandoned: deque[CallFuture] = deque()
        self._last_id = 0
        self._backlog_bytes = 0
        self._backlog_bytes_max = backlog_limit()
        self._max_retries = view.interface["max_retries"]
        self._redial_at_s = 0.0

    def call(
        self,
        kind: type[CallFuture],
        method: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        idle_loop: asyncio.AbstractEventLoop | None = None,
    ) -> Any:
        if running := _get_running_loop():
            if running is not self._loop:
                self.attach(running)
        elif idle_loop is None:
            return self._call_outside_loop(kind, method, args, kwargs)
        call = kind(loop=running or idle_loop)
        call.waiters, call.served_on = NO_WAITERS, running
        call.sender, call.method, call.retries_left, call.request = self, method, self._max_retries, None
        try:
            payload, buffers = encode((*args, *kwargs.values()) if kwargs else args)
        except Exception as error:
            if arguments.has_calls((*args, *kwargs.values())):  # Looking first would slow every call.
                return self._hold(call, args, kwargs)
            return self._fail_to_pickle(call, args, kwargs, error)
        call.id = call_id = self._last_id = self._last_id + 1
        message = (CALL, call_id, method, tuple(kwargs) if kwargs else (), payload)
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
                    if self._max_retries:
                        request = call.request = _snapshot(request)
                    others_pending = len(self._sent)
                    self._sent[call_id] = call
                    if running and others_pending and buffers is None:  # This turn's calls share a write.
                        connection: Any = self._connection
                        if (held := connection.hold(request)) == 1:
                            running.call_soon(connection.flush)
                        elif held >= BATCH_MESSAGES_MAX:
                            connection.flush()
                        return call
                    if self._send(request):
                        return call
                    del self._sent[call_id]
                call.request = call.request or _snapshot(request)
            except MemoryError:
                self._sent.pop(call_id, None)
                self._backlog_bytes -= size
                return self._fail_for_memory(call, size)
            self._unsent[call_id] = call
            self._sync()
        self._announce()
        return call

    def _call_outside_loop(
        self, kind: type[CallFuture], method: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        with DeferredInterrupt():
            self.attach(loop := hidden_loop())
            call = self.call(kind, method, args, kwargs, loop)
            self._schedule_io()
            return call

    def _hold(self, call: CallFuture, args: tuple[Any, ...], kwargs: dict[str, Any]) -> CallFuture:
        """Keep a call's place in the order until the calls among its arguments have ended."""
        try:
            partial = arguments.PartialPayload((*args, *kwargs.values()))
        except Exception as error:
            others = arguments.without_calls(tuple(kwargs.values()))
            return self._fail_to_pickle(
                call, arguments.without_calls(args), dict(zip(kwargs, others, strict=True)), error
            )
        call.id = self._last_id = self._last_id + 1
        call.size = _CALL_OVERHEAD_BYTES + partial.size_bytes
        with self.lock:
            if self._backlog_bytes + call.size > self._backlog_bytes_max and self._backlog_bytes:
                raise self._backlogged(call.method)
            self._backlog_bytes += call.size
            self._unsent[call.id] = call
            self._flowing_at = None
            self.held[call.id] = partial.calls
        arguments.resolve(partial.calls, functools.partial(self._release, call, tuple(kwargs), partial))
        if call.id in self.held:
            self.sync()  # To connect meanwhile, or learn that the actor is dead.
        return call

    def _release(
        self,
        call: CallFuture,
        keywords: tuple[str, ...],
        partial: arguments.PartialPayload,
        values: tuple[Any, ...] | None,
        error: BaseException | None,
    ) -> None:
        """Send a held call, or fail it with its argument's error. This runs on any thread."""
        request: Request = b""
        if values is not None and not call.done():
            try:
                payload, buffers = partial.complete(values)
                message = (CALL, call.id, call.method, keywords, payload)
                request = pack(message) if buffers is None else _snapshot((message, buffers))
            except Exception as cause:
                error = pickling.unpicklable(arguments.named_results(partial.calls, values), cause)
        with self.lock:
            self.held.pop(call.id, None)
            if call.id in self._unsent:
                self._backlog_bytes -= call.size
                if request:
                    size = len(request) if isinstance(request, bytes) else sum(map(len, request[1]))
                    call.request, call.size = request, _CALL_OVERHEAD_BYTES + size
                    self._backlog_bytes += call.size
                else:
                    self._end(self._unsent.pop(call.id), None, error or asyncio.CancelledError())
        self.sync()

    def _fail_to_pickle(
        self, call: CallFuture, args: tuple[Any, ...], kwargs: dict[str, Any], error: Exception
    ) -> CallFuture:
        parts = call_protocol.named_arguments(f"{self.label}.{call.method}", args, kwargs)
        call.id = 0
        call.finish(None, pickling.unpicklable(parts, error))
        return call

    def _fail_for_memory(self, call: CallFuture, size_bytes: int | None) -> CallFuture:
        call.request = None
        call.finish(None, no_memory(f"send the call of {self.label}.{call.method}", size_bytes))
        return call

    def _send(self, request: Request) -> bool:
        connection = self._connection
        assert connection is not None
        return connection.write(request) if isinstance(request, bytes) else connection.write_buffers(*request)

    def _backlogged(self, method: str) -> Backlogged:
        count = len(self._sent) + len(self._unsent) + len(self._in_doubt)
        return Backlogged(
            f"{self.label}.{method} was not sent: {count} calls of {self._backlog_bytes} bytes "
            f"to this actor are unanswered, and the limit is {self._backlog_bytes_max}. "
            f"Await some first, or raise {BACKLOG_VARIABLE}."
        )

    def _on_messages(self, batch: list[Any]) -> None:
        sent = self._sent
        for message in batch:
            tag = message[0]
            if tag == ITEM:
                stream = sent[message[1]]
                assert isinstance(stream, StreamFuture)
                stream.add_item(message)
                if reader := stream.reader:
                    self._end(reader, None, None)
                continue
            call = sent.pop(message[1])
            self._backlog_bytes -= call.size
            call.request = None
            if tag == RESULT and type(message[2]) is list:
                try:  # As `_end`, which costs more.
                    _set_result(call, message[2][0])
                except asyncio.InvalidStateError:
                    continue
                if call.waiters:
                    self._ended.append(call)
            elif tag != call_protocol.DROPPED and not call.done():
                self._finish(call, message)

    def _on_lost(self, fields: list[Any], error: Exception) -> bool:
        tag, call_id = fields[:2]
        if tag == ITEM:
            self._on_messages([[tag, call_id, error]])
            return True
        call = self._sent.pop(call_id)
        self._backlog_bytes -= call.size
        call.request = None
        error.add_note(f"{self.label}.{call.method} has run, and its reply is lost.")
        self._end(call, None, error)
        return True

    def _finish(self, call: CallFuture, message: list[Any]) -> None:
        try:
            if message[0] == RESULT:
                self._end(*unfetched_calls.open_reply(call, message, self._connection), None)
            else:
                self._end(call, None, failures.unpack_exception(message[2]))
        except Exception as error:
            error.add_note(f"This was raised in loading the result of {self.label}.{call.method}.")
            self._end(call, None, error)

    # What a pending call may ask

    def cancel(self, call: CallFuture) -> None:
        with self.lock:
            if self._unsent.pop(call.id, None) is None:
                call.retries_left = 0
                self.tell(call, (call_protocol.CANCEL, call.id))
                return
            self._backlog_bytes -= call.size
        if self.held.pop(call.id, None):
            self.sync()  # The calls behind it may go now.

    def sent_to(self, call: CallFuture) -> int | None:
        """The incarnation that a new call has gone to, if it has."""
        return None if call.id in self._unsent else self._incarnation

    def is_in_doubt(self, call: CallFuture) -> bool:
        return call.id in self._in_doubt

    def tell(self, call: CallFuture, message: tuple[Any, ...]) -> None:
        if (connection := self._connection) and call.id in self._sent:
            connection.write(pack(message))

    def abandon(self, call: CallFuture) -> None:
        """Cancel from a finalizer, which may run on any thread and in the middle of anything."""
        if (connection := self._connection) and call.id in self._sent:
            connection.hold(pack((call_protocol.CANCEL, call.id)))
        self._abandoned.append(call)
        self.request_sync()

    # The calls' states

    def _has_calls(self) -> bool:
        return bool(self._unsent or self._sent or self._in_doubt)

    def _sync(self) -> None:
        while self._abandoned:
            self._end(call := self._abandoned.popleft(), None, asyncio.CancelledError())
            call.withdraw()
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
        while self._unsent:
            call = next(iter(self._unsent.values()))
            if call.admits and call.request is not None:
                if not certain:  # An address that is out of date must not decide for the other members.
                    self._schedule_io()
                    return False
                if not call.admits(self._incarnation):
                    self._refuse(self._unsent.pop(call.id))
                    continue
            if call.request is None or not self._send(call.request):
                return False
            self._sent[call.id] = self._unsent.pop(call.id)
            if certain and not call.retries_left:
                call.request = None
        return True

    def _refuse(self, call: CallFuture) -> None:
        self._backlog_bytes -= call.size
        death = self.view.status["death"] or {"message": f"Actor {self.label} has restarted."}
        consequence = f"The call of {call.method} may have run on other members. The group is restarting."
        self._end(call, None, failures.error_of(death, self.label, restarting=True, consequence=consequence))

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
            self._unsent = OrderedDict({**self._sent, **self._unsent})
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
            if restarting and "group" in self.view.interface:
                consequence += " Its whole group is restarting."
            elif restarting:
                consequence += " The actor is restarting; max_retries would send such calls again."
            self._end(
                call,
                None,
                failures.error_of(death, self.label, restarting=restarting, consequence=consequence),
            )
        self._unsent = OrderedDict({**again, **self._unsent})

    def _drop_done(self, waiting: dict[int, CallFuture]) -> None:
        for call in [call for call in waiting.values() if call.done()]:
            self._backlog_bytes -= waiting.pop(call.id).size

    def _fail_unsent(self, make_error: Callable[[], Exception]) -> None:
        unsent, self._unsent = self._unsent, OrderedDict()
        self.held.clear()
        for call in unsent.values():
            self._backlog_bytes -= call.size
            self._end(call, None, make_error())


def _snapshot(request: Request) -> Request:
    """A request that no longer follows the caller's changes to its arguments."""
    if isinstance(request, bytes) or type(request[1]) is Broadcast:
        return request
    return request[0], [bytes(buffer) for buffer in request[1]]
