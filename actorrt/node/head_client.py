"""A daemon's connection to the head. It sends each report again until the head has confirmed it."""

from collections import deque
from collections.abc import Callable
from typing import Any

from actorrt.wire import messages as m
from actorrt.wire.client import Client
from actorrt.wire.codec import Message, encode
from actorrt.wire.exit_flush import finish_writing
from actorrt.wire.frames import pack
from actorrt.wire.schemas import HEAD_SERVICE, StoreUse

OUTPUT_BACKLOG_BYTES_MAX = 8 << 20


class DaemonHeadClient(Client):
    waits_for_first = True

    def __init__(
        self,
        address: str,
        token: bytes,
        patience_s: float,
        make_join: Callable[[bool, list[list[object]]], m.Join],
        on_order: Callable[[Message], None],
        on_end: Callable[[Exception], None],
    ) -> None:
        super().__init__(address, token, HEAD_SERVICE, patience_s)
        self.joined = False
        self.was_refused = False
        self._make_join = make_join
        self._on_order = on_order
        self._on_end = on_end
        self._unconfirmed: deque[Message] = deque()
        self._reports = 0
        self._unanswered_beats = 0
        self._unsent_output: list[m.Output] = []
        self._unsent_bytes = 0
        self._dropped_bytes: dict[str, int] = {}

    def greeting(self) -> list[Message]:
        self._unanswered_beats = 0
        output, self._unsent_output, self._unsent_bytes = self._unsent_output, [], 0
        return [self._make_join(self.joined, [encode(report) for report in self._unconfirmed]), *output]

    def on_message(self, message: Message) -> None:
        self._unanswered_beats = 0
        if isinstance(message, m.Heartbeat):
            while len(self._unconfirmed) > self._reports - message.reports:
                self._unconfirmed.popleft()
        else:
            self.joined |= isinstance(message, m.Joined)
            self._on_order(message)

    def on_lost(self, fields: list[Any], error: Exception) -> bool:
        if fields[0] != "StartWorker":
            return super().on_lost(fields, error)
        self.report(m.WorkerGone(fields[1], fields[2], {"message": f"could not be started: {error}"}))
        return True

    def on_refused(self) -> None:
        self.was_refused = True

    def on_failure(self, error: Exception) -> None:
        self._on_end(error)

    def _send(self, message: Message) -> None:
        if self.connection:
            self.connection.write(pack(encode(message)))

    @property
    def next_serial(self) -> int:
        """A number for the next report, by which the head can tell if it is repeated."""
        return self._reports + 1

    def report(self, message: Message) -> None:
        self._unconfirmed.append(message)
        self._reports += 1
        self._send(message)

    def say_goodbye(self) -> None:
        self._send(m.Leaving(done=True))
        finish_writing(1.0)

    def beat(
        self,
        unanswered_max: int,
        shunned_devices: list[str],
        usage: bytes | None,
        store: StoreUse | None = None,
    ) -> None:
        """Send a heartbeat.

        The connection is dropped if the head has been silent for `unanswered_max` of them.
        """
        for session_id in list(self._dropped_bytes):
            if self._has_room():
                self.forward(m.dropped_output(session_id, self._dropped_bytes.pop(session_id)))
        if self.connection:
            self._unanswered_beats += 1
            self._send(m.Heartbeat(self._reports, shunned_devices, usage, store))
            if self._unanswered_beats > unanswered_max and not self.connection.is_local:
                self.connection.close(TimeoutError("it does not answer heartbeats"))

    def _has_room(self) -> bool:
        backlog = self.connection.backlog_bytes if self.connection else self._unsent_bytes
        return backlog < OUTPUT_BACKLOG_BYTES_MAX

    def forward(self, output: m.Output) -> None:
        if not self._has_room():
            self._dropped_bytes[output.session_id] = self._dropped_bytes.get(output.session_id, 0) + len(
                output.text
            )
        elif self.connection:
            self._send(output)
        else:
            self._unsent_output.append(output)
            self._unsent_bytes += len(output.text) + 200  # With the tuple around it.
