"""What this process knows of one actor. All of its handles and threads share it."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from actorrt._util.aio import settle_threadsafe
from actorrt.actors.client.actor_connection import Link
from actorrt.wire import messages as m
from actorrt.wire.schemas import ActorStatus, Interface, bare_status

if TYPE_CHECKING:
    from actorrt.actors.client.session import Session

_PROGRESS = {"waiting": 0, "starting": 1, "alive": 2, "dead": 3}


def _age(status: ActorStatus) -> tuple[bool, int, int]:
    return status["state"] == "dead", status["incarnation"], _PROGRESS[status["state"]]


class ActorView:
    def __init__(self, session: Session, interface: Interface, status: ActorStatus) -> None:
        self.session = session
        self.interface = interface
        self.id = status["id"]
        self.label = interface["label"]
        self.status = status
        self.kill: m.Kill | None = None  # If this process has asked for that.
        self.links: dict[int, Link] = {}  # By thread.
        self._lock = threading.RLock()
        self._listeners: list[Callable[[ActorStatus], bool]] = []

    def new_link(self) -> Link:
        with contextlib.suppress(OSError, MemoryError):  # The call itself reports a shortage, if it has one.
            self.session.watch_waits()
        link = self.links[threading.get_ident()] = Link(self)
        return link

    def update(self, status: ActorStatus) -> None:
        """From any thread. Old news, such as the status in a handle that travelled, is ignored."""
        with self._lock:
            if _age(status) <= _age(self.status):
                return
            self.status = status
            self._listeners = [listener for listener in self._listeners if not listener(status)]
        if status["state"] == "dead":
            self.session.watched.pop(self.id, None)
        for link in list(self.links.values()):
            link.poke()

    def give_up(self, message: str, *, unschedulable: bool = False) -> None:
        self.update(bare_status(self.id, "dead", death={"message": message, "unschedulable": unschedulable}))

    def on_answer(self, status: Any, error: Exception | None) -> None:
        """For questions that the head answers with this actor's status."""
        if error:
            self.give_up(f"Actor {self.label} is out of reach. {error}")
        else:
            self.update(status)

    def watch(self) -> None:
        """Have the head report every change from now on."""
        if self.start_watching():
            self.session.head.ask(m.Watch(self.id), self.on_answer)

    def start_watching(self) -> bool:
        if self.id in self.session.watched or self.status["state"] == "dead":
            return False
        self.session.watched[self.id] = self
        return True

    def listen(self, listener: Callable[[ActorStatus], bool]) -> None:
        """Call it, on any thread, with this status and each later one until it returns True."""
        with self._lock:
            if not listener(self.status):
                self._listeners.append(listener)

    def reaching(self, *states: str) -> asyncio.Future[ActorStatus]:
        future: asyncio.Future[ActorStatus] = asyncio.get_running_loop().create_future()

        def listener(status: ActorStatus) -> bool:
            if reached := status["state"] in states:
                settle_threadsafe(future, status, None)
            return reached

        self.listen(listener)
        return future

    def forget_threads(self) -> None:
        """In a forked child, where only the forking thread exists."""
        self.links.clear()
        self._lock, self._listeners = threading.RLock(), []
