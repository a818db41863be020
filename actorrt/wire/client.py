"""A connection that asks questions, and that dials again and asks again when it is lost."""

import _thread
import asyncio
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from actorrt import errors
from actorrt._util.aio import settle_threadsafe
from actorrt._util.descriptors import Descriptor, OutOfDescriptors
from actorrt.wire import messages
from actorrt.wire.codec import Message, encode
from actorrt.wire.connection import Connection, dial
from actorrt.wire.frames import Buffer, ProtocolError, pack
from actorrt.wire.messages import Answer, AnswerPart, Ask, Refused
from actorrt.wire.schemas import HEAD_SERVICE

Attachment = Sequence[Buffer] | Descriptor
OnAnswer = Callable[[Any, Exception | None], None]

_REDIAL_S_MIN = 0.02
_REDIAL_S_MAX = 0.5
_DIAL_S_MAX = 10.0
_FULL_PEER_PATIENCE_S = 3.0
_BUILTIN_ERRORS = {"ValueError": ValueError, "MemoryError": MemoryError}


def _rebuild(name: str, text: str) -> Exception:
    kind: type[Exception] = _BUILTIN_ERRORS.get(name) or getattr(errors, name)
    return kind(text)


def _ignore(value: object, error: Exception | None) -> None:
    pass


def answer_shortage(connection: Connection, fields: list[Any], error: Exception) -> bool:
    """Fail a question for lack of memory or descriptors. It serves as a server's `on_lost`."""
    if fields[0] != "Ask":
        return False
    name = "MemoryError" if isinstance(error, MemoryError) else "ActorrtError"
    connection.write(pack(encode(Answer(fields[1], None, (name, str(error))))))
    return True


class Client:
    """Runs on one loop, which calls every hook and `on_answer`. `ask` is safe on any thread.

    An answer that came with buffers or descriptors has that list as its value.
    """

    waits_for_first = False  # Whether patience also covers the very first connection.

    def __init__(self, address: str, token: bytes, service: str, patience_s: float) -> None:
        self.address = address
        self.patience_s = patience_s
        self.failure: Exception | None = None
        self.connection: Connection | None = None  # Set while it is proven.
        self.was_connected = False
        self._token = token
        self._service = service
        self._dialling: Connection | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._lost_at_s: float | None = None
        self._lock = _thread.RLock()  # Its connections share it, so that there is no order to get wrong.
        self._request_ids = itertools.count()
        self._asked: dict[int, tuple[list[Any], Attachment, OnAnswer]] = {}
        self._parts: dict[int, dict[str | None, list[Any]]] = {}  # By request, then as in `AnswerPart`.

    def greeting(self) -> list[Message]:
        """What to say first on each new connection."""
        return []

    def on_message(self, message: Message) -> None:
        raise ProtocolError(f"{self._service} sent an unexpected {type(message).__name__}")

    def on_lost(self, fields: list[Any], error: Exception) -> bool:
        """As `Connection.on_lost`."""
        if fields[0] not in ("Answer", "AnswerPart"):
            return False
        self._parts.pop(fields[1], None)
        self._answer(fields[1], None, error)
        return True

    def on_outage(self, duration_s: float) -> None:
        """Called before each new attempt to connect."""

    def on_refused(self) -> None:
        """Called before `on_failure`, if the peer itself has ended the relation."""

    def on_failure(self, error: Exception) -> None:
        """Called once, when this client has given up or was closed."""

    def explain(self, cause: Exception | None) -> Exception:
        why = str(cause or "it closed the connection").removesuffix(".")
        text = f"Cannot reach the {self._service} at {self.address}: {why}."
        if (
            isinstance(cause, ConnectionRefusedError)
            and self._service == HEAD_SERVICE
            and not self.was_connected
        ):
            text += " Is it running there, and was it started with a --host that this host can reach?"
        error = errors.ActorrtError(text)
        error.__cause__ = cause if isinstance(cause, ConnectionError | OutOfDescriptors) else None
        return error

    def connect(self) -> None:
        if self.failure:
            return
        loop = asyncio.get_running_loop()
        try:
            self._dialling = dial(
                self.address, self._token, self._service, self._receive, self._lost, self._lock
            )
        except OSError as error:
            self._lost(error)
            return
        self._dialling.on_proven, self._dialling.on_lost = self._proven, self.on_lost
        self._dialling.watch(loop)
        self._timer = loop.call_later(_DIAL_S_MAX, self._expire_dial, self._dialling)

    def ask(self, question: Message, on_answer: OnAnswer = _ignore, attached: Attachment = ()) -> None:
        with self._lock:
            if (error := self.failure) is None:
                request_id = next(self._request_ids)
                fields = encode(Ask(request_id, encode(question)))
                error = self._write(self.connection, fields, attached) if self.connection else None
                if error is None:
                    self._asked[request_id] = (fields, attached, on_answer)
                    return
        on_answer(None, error)

    def request(
        self, question: Message, attached: Attachment = (), convert: Callable[[Any], Any] | None = None
    ) -> asyncio.Future[Any]:
        """Ask, and get the answer on this thread's running loop. `convert` sees it even if cancelled."""
        future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

        def on_answer(value: Any, error: Exception | None) -> None:
            if convert and not error:
                try:
                    value = convert(value)
                except Exception as failure:
                    error = failure
            settle_threadsafe(future, value, error)

        self.ask(question, on_answer, attached)
        return future

    def close(self, error: Exception) -> None:
        with self._lock:
            if self.failure:
                return
            self.failure = error
            asked, self._asked = self._asked, {}
        self._cancel_timer()
        if connection := self.connection or self._dialling:
            connection.close()
        self.on_failure(error)
        for _, _, on_answer in asked.values():
            on_answer(None, error)

    @staticmethod
    def _write(connection: Connection, fields: list[Any], attached: Attachment) -> MemoryError | None:
        try:
            if isinstance(attached, Descriptor):
                connection.write_fds(fields, [attached])
            elif attached:
                connection.write_buffers(fields, attached)
            else:
                connection.write(pack(fields))
        except MemoryError as error:
            return error
        return None

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _expire_dial(self, connection: Connection) -> None:
        if self.patience_s or not connection.is_local:  # A local peer that accepted is merely paused.
            connection.close(TimeoutError(f"no answer in {_DIAL_S_MAX:g} s"))

    def _proven(self) -> None:
        self._cancel_timer()
        with self._lock:
            connection, self._dialling, self._lost_at_s = self._dialling, None, None
            assert connection is not None
            for message in self.greeting():
                connection.write(pack(encode(message)))
            errors_by_id = {id_: self._write(connection, *asked[:2]) for id_, asked in self._asked.items()}
            self.connection, self.was_connected = connection, True
        for request_id, error in errors_by_id.items():
            if error:
                self._answer(request_id, None, error)

    def _lost(self, cause: Exception | None) -> None:
        self._cancel_timer()
        with self._lock:
            self.connection = self._dialling = None
            self._parts.clear()  # The questions are asked again, and answered from the start.
        if self.failure:
            return
        loop = asyncio.get_running_loop()
        self._lost_at_s = self._lost_at_s or loop.time()
        outage_s = loop.time() - self._lost_at_s
        if isinstance(cause, errors.AuthenticationError):
            self.close(cause)
        elif self._gives_up(cause, outage_s):
            self.close(self.explain(cause))
        else:
            self.on_outage(outage_s)
            self._timer = loop.call_later(min(max(outage_s / 4, _REDIAL_S_MIN), _REDIAL_S_MAX), self.connect)

    def _gives_up(self, cause: Exception | None, outage_s: float) -> bool:
        if not self.was_connected and (isinstance(cause, ProtocolError) or not self.waits_for_first):
            return True
        if isinstance(cause, OutOfDescriptors) and not (self.was_connected and self.patience_s):
            return outage_s >= _FULL_PEER_PATIENCE_S
        # With no patience, a peer is still tried for as long as something listens in its name.
        return outage_s >= self.patience_s if self.patience_s else isinstance(cause, ConnectionRefusedError)

    def _answer(self, request_id: int, value: Any, error: Exception | None) -> None:
        with self._lock:
            asked = self._asked.pop(request_id, None)
        if asked:
            asked[2](value, error)

    def _receive(self, batch: list[Any]) -> None:
        for fields in batch:
            attached = fields.pop() if fields[0] == "Answer" and len(fields) > 4 else None
            message = messages.decode(fields)
            if isinstance(message, Answer):
                error = _rebuild(*message.error) if message.error else None
                parts = self._parts.pop(message.request_id, {})
                for key, rows in () if error else parts.items():
                    (message.value if key is None else message.value[key])[:0] = rows
                self._answer(message.request_id, attached or message.value, error)
            elif isinstance(message, AnswerPart):
                self._parts.setdefault(message.request_id, {}).setdefault(message.key, []).extend(
                    message.rows
                )
            elif isinstance(message, Refused):
                self.on_refused()
                self.close(errors.ActorrtError(message.reason))
                return
            else:
                self.on_message(message)
