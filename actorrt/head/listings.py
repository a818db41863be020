"""Answers with long lists, which are sent in parts so that the head never stops for long."""

from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import islice
from typing import Any

from actorrt.errors import ActorrtError
from actorrt.head.effects import Effects, ReplyTo
from actorrt.wire import messages as m

PART_ROWS_MAX = 500

# Entering a listing fixes the moment that it describes, and gives its answer: an iterator of rows, or a dict
# in which some values are. Those are read while the state goes on changing.
Listing = AbstractContextManager[Iterator[Any] | dict[str, Any]]


class Listings:
    """Listings take their turns one after another, so only one holds a moment of the state."""

    def __init__(self, effects: Effects) -> None:
        self._effects = effects
        self._queue: deque[tuple[ReplyTo, Iterator[bool]]] = deque()

    def __bool__(self) -> bool:
        return bool(self._queue)

    def start(self, reply_to: ReplyTo, listing: Listing) -> None:
        self._queue.append((reply_to, self._parts(reply_to, listing)))
        if len(self._queue) == 1:
            self.send_part()

    def send_part(self) -> None:
        if not self._queue:
            return
        reply_to, parts = self._queue[0]
        try:
            if next(parts, False):
                return
        except Exception as error:  # Its asker would otherwise wait for ever.
            self._effects.answer(reply_to, error=ActorrtError(f"The head cannot list the cluster: {error!r}"))
        self._queue.popleft()

    def forget(self, client: str) -> None:
        """Its connection is lost. It asks again on the next, and starts from the first part."""
        self._queue = deque((reply_to, parts) for reply_to, parts in self._queue if reply_to[0] != client)

    def _parts(self, reply_to: ReplyTo, listing: Listing) -> Iterator[bool]:
        client, request_id = reply_to
        with listing as answer:
            fields: dict[Any, Any] = answer if isinstance(answer, dict) else {None: answer}
            for key, rows in fields.items():
                if isinstance(rows, Iterator):
                    while len(part := list(islice(rows, PART_ROWS_MAX))) == PART_ROWS_MAX:
                        self._effects.send(client, m.AnswerPart(request_id, key, part))
                        yield True
                    fields[key] = part
        self._effects.answer(reply_to, fields.get(None, fields))
