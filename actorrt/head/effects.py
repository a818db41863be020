"""What the head's core has decided since the shell last looked."""

from typing import Any

from actorrt.head.state import ClusterState
from actorrt.wire.codec import Message
from actorrt.wire.messages import Answer

Asker = tuple[str, int]  # A client's id, and the id of its request.


class Effects:
    """The shell writes `records` to the journal, and only then sends `messages`."""

    def __init__(self, state: ClusterState) -> None:
        self.records: list[Message] = []
        self.messages: list[tuple[str, Message]] = []
        self._state = state
        self._askers: dict[tuple[str, str], list[Asker]] = {}

    def commit(self, record: Message) -> None:
        self._state.apply(record)
        self.records.append(record)

    def send(self, peer: str, message: Message) -> None:
        self.messages.append((peer, message))

    def answer(self, asker: Asker, value: Any = None, error: Exception | None = None) -> None:
        self.send(asker[0], Answer(asker[1], value, (type(error).__name__, str(error)) if error else None))

    def answer_later(self, event: str, subject: str, asker: Asker) -> None:
        self._askers.setdefault((event, subject), []).append(asker)

    def happened(self, event: str, subject: str, value: Any = None, error: Exception | None = None) -> None:
        for asker in self._askers.pop((event, subject), ()):
            self.answer(asker, value, error)

    def take(self) -> tuple[list[Message], list[tuple[str, Message]]]:
        taken = self.records, self.messages
        self.records, self.messages = [], []
        return taken
