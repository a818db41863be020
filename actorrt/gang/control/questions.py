"""The questions of ranks that a core has yet to answer. The core knows each by its ticket."""

import asyncio
import itertools
from typing import Any

from actorrt._util.aio import settle
from actorrt.gang.messages import pack_plain


class Questions:
    def __init__(self) -> None:
        self._tickets = itertools.count()
        self._open: dict[int, tuple[int, asyncio.Future[bytes]]] = {}  # By ticket: a gang, and the answer.

    def open(self, key: int) -> tuple[int, asyncio.Future[bytes]]:
        ticket, answer = next(self._tickets), asyncio.get_running_loop().create_future()
        self._open[ticket] = key, answer
        answer.add_done_callback(lambda _: self._open.pop(ticket))
        return ticket, answer

    def answer(self, ticket: int, value: Any) -> None:
        if ticket in self._open:
            settle(self._open[ticket][1], pack_plain(value), None)

    def cancel(self, key: int) -> None:
        """The gang's ranks have all ended."""
        for asker, answer in self._open.values():
            if asker == key:
                answer.cancel()
