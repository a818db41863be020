"""The questions of ranks that a core has yet to answer. The core knows each by its ticket."""

import asyncio
import itertools
from typing import Any

from actorrt.gang.messages import pack_plain


class Questions:
    def __init__(self) -> None:
        self._tickets = itertools.count()
        self._answers: dict[int, asyncio.Future[bytes]] = {}  # By ticket.
        self._tickets_by_gang: dict[int, set[int]] = {}

    def open(self, key: int) -> tuple[int, asyncio.Future[bytes]]:
        ticket, tickets = next(self._tickets), self._tickets_by_gang.setdefault(key, set())
        answer = self._answers[ticket] = asyncio.get_running_loop().create_future()
        tickets.add(ticket)

        def forget(_: object) -> None:
            tickets.discard(ticket)
            del self._answers[ticket]

        answer.add_done_callback(forget)
        return ticket, answer

    def answer(self, ticket: int, value: Any) -> None:
        if (answer := self._answers.get(ticket)) and not answer.done():
            answer.set_result(pack_plain(value))

    def cancel(self, key: int) -> None:
        """The gang's ranks have all ended."""
        for ticket in self._tickets_by_gang.pop(key, ()):
            self._answers[ticket].cancel()
