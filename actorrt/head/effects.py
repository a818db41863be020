"""What the head's core has decided since the shell last looked."""

from typing import Any

from actorrt.head.state import ClusterState
from actorrt.wire.codec import Message
from actorrt.wire.messages import Answer

ReplyTo = tuple[str, int]  # A client's id, and the id of its request.


class Effects:
    """The shell writes `records` to the journal, and only then sends `messages`."""

    def __init__(self, state: ClusterState) -> None:
        self.records: list[Message] = []
        self.messages: list[tuple[str, Message]] = []
        self._state = state
        self._waiting: dict[tuple[str, str], list[ReplyTo]] = {}

    def commit(self, record: Message) -> None:
        self._state.apply(record)
        self.records.append(record)

    def send(self, peer: str, message: Message) -> None:
        self.messages.append((peer, message))

    def answer(self, reply_to: ReplyTo, value: Any = None, error: Exception | None = None) -> None:
        self.send(
            reply_to[0], Answer(reply_to[1], value, (type(error).__name__, str(error)) if error else None)
        )

    def answer_later(self, event: str, subject: str, reply_to: ReplyTo) -> None:
        self._waiting.setdefault((event, subject), []).append(reply_to)

    def happened(self, event: str, subject: str, value: Any = None, error: Exception | None = None) -> None:
        for reply_to in self._waiting.pop((event, subject), ()):
            self.answer(reply_to, value, error)

    def take(self) -> tuple[list[Message], list[tuple[str, Message]]]:
        taken = self.records, self.messages
        self.records, self.messages = [], []
        return taken
