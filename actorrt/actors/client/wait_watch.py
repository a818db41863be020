"""Telling the head of this process's waits that last, so that it can find deadlocks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from actorrt.actors.client import waits
from actorrt.actors.client.call_futures import Call
from actorrt.errors import Deadlock
from actorrt.wire import messages as m
from actorrt.wire.schemas import Waits

if TYPE_CHECKING:
    from actorrt.actors.client.session import Session

LOOK_S = 1.0


class WaitWatch:
    """It runs on the session's thread."""

    def __init__(self, session: Session) -> None:
        self.creations: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        self._session = session
        self._seen = self._told = waits.busy()
        self._told_on: object = None  # A connection. A head that has restarted knows nothing.
        if session.client_id == session.owner:  # A forked child does not speak for its parent.
            session.call_later(LOOK_S, self._look_again)

    def tell_now(self) -> None:
        self._tell(self._look()[0])

    def fail(self, order: m.FailCall) -> None:
        for call in self._look()[1]:
            if isinstance(call, Call) and waits.describe(call) == order.call:
                call.link.cancel(call)  # Or the other actor would run it later.
                call.finish(None, Deadlock(order.reason))

    def _look_again(self) -> None:
        self._session.loop.call_later(LOOK_S, self._look_again)
        earlier, self._seen = self._seen, {**self._look()[0], "served": 0}
        lasting = self._seen if self._seen["on"] and self._seen == earlier else waits.busy()
        if not (lasting["on"] or self._told["on"]):
            return
        if lasting != {**self._told, "served": 0} or self._told_on is not self._session.head.connection:
            self._tell(lasting)

    def _look(self) -> tuple[Waits, list[waits.Awaited]]:
        try:
            return waits.look(self.creations)
        except (RuntimeError, LookupError, OSError):  # The main thread has woken and changed what was read.
            return waits.busy(), []

    def _tell(self, found: Waits) -> None:
        self._told, self._told_on = found, self._session.head.connection
        self._session.head.ask(m.Waiting(found), lambda value, error: None)
