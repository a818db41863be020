"""One thread's connection to one actor: dialing it, checking its path, and deciding who reads it."""

from __future__ import annotations

import _thread
import abc
import contextlib
import functools
import select
import time
import weakref
from asyncio import _get_running_loop
from threading import get_ident
from typing import Any

from actorrt.actors import call_protocol, worker_state
from actorrt.actors.client.session import ActorView
from actorrt.actors.futures import AnyLoopFuture, announce
from actorrt.actors.hidden_loops import Loop
from actorrt.wire.background_io import LATER, io_thread
from actorrt.wire.connection import Connection, dial
from actorrt.wire.frames import pack
from actorrt.wire.path_check import PathCheck
from actorrt.wire.schemas import ActorStatus, worker_id

_PATH_CHECK_S = 2.0


class ActorLink(abc.ABC):
    """The half of a `CallSender` that knows no calls.

    The loops of its thread read the connection. The I/O thread does while none of them turns.
    """

    def __init__(self, view: ActorView) -> None:
        self.view = view
        self.lock = _thread.RLock()
        self._thread = get_ident()
        self._loop: Loop | None = None  # The last that was attached.
        self._loops: list[Loop] = []
        self._asked: set[Loop] = set()  # Loops that were asked to sync, and have not yet.
        self._is_scheduled = False
        self._is_wanted_elsewhere = False  # Whether someone waits who does not run these loops.
        self._ended: list[AnyLoopFuture[Any]] = []  # Their waiters are told once the lock is free.
        self._connection: Connection | None = None
        self._incarnation = -1  # Of the connection, and of the calls in doubt.
        self._flowing_at: ActorStatus | None = None  # While this is the view's status, calls go straight out.
        self._lost_at_s: float | None = None
        self._path = PathCheck()

    @abc.abstractmethod
    def _has_calls(self) -> bool: ...
    @abc.abstractmethod
    def _sync(self) -> None: ...
    @abc.abstractmethod
    def _on_messages(self, batch: list[Any]) -> None: ...
    @abc.abstractmethod
    def _on_lost(self, fields: list[Any], error: Exception) -> bool: ...
    @abc.abstractmethod
    def _on_proven(self) -> None: ...
    @abc.abstractmethod
    def _on_close(self, error: Exception | None) -> None: ...
    @abc.abstractmethod
    def _on_unreachable(self, error: Exception | None) -> None: ...

    def sync(self) -> None:
        """Bring the connection and the calls in line with what is known of the actor."""
        with self.lock:
            self._sync()
        self._announce()

    def is_idle(self) -> bool:
        """Whether every call has been answered. It never waits for the lock."""
        if not self.lock.acquire(blocking=False):
            return False
        try:
            return not self._has_calls()
        finally:
            self.lock.release()

    def _end(self, future: AnyLoopFuture[Any], value: Any, error: BaseException | None) -> None:
        """End a future while the lock is held."""
        if future.set_outcome(value, error) and future.waiters:
            self._ended.append(future)

    def _announce(self, is_loop_callback: bool = False) -> None:
        """Tell the waiters of what has ended. Listeners take other locks, so this one must be free."""
        if not self._ended:
            return
        if self.lock._is_owned():  # type: ignore[attr-defined]
            if running := _get_running_loop():
                running.call_soon(self._announce)
            self._schedule_io()
            return
        with self.lock:
            ended, self._ended = self._ended, []
        announce(ended, is_loop_callback=is_loop_callback)

    # Who reads

    def attach(self, loop: Loop) -> None:
        """Serve calls on a loop that someone is about to wait on.

        If that loop is another thread's, this thread's loop or the I/O thread serves them instead.
        """
        if loop is self._loop:
            return
        if get_ident() != self._thread:
            self.request_sync()
            return
        self._loop = loop
        if loop not in self._loops:
            with self.lock:
                self._loops = [known for known in self._loops if not known.is_closed()] + [loop]
                self._asked.intersection_update(self._loops)
                if self._connection:
                    self._connection.watch(loop)
            self.sync()
        if connection := self._connection:
            connection.flush()  # The last loop may be blocked, with a batch still held.

    def request_sync(self) -> None:
        """Have `sync` run, and the replies read, on a running loop or else by the I/O thread.

        Any thread may call this.
        """
        self._ask_loops()
        if self._has_calls():
            self._is_wanted_elsewhere = True
            self._schedule_io()

    def _ask_loops(self) -> None:
        for loop in self._loops:
            if loop not in self._asked and loop.is_running():
                self._asked.add(loop)
                with contextlib.suppress(RuntimeError):
                    loop.call_soon_threadsafe(self._answer, loop)

    def _answer(self, loop: Loop) -> None:
        self._asked.discard(loop)
        self.sync()

    def _schedule_io(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            if not io_thread.schedule(self):
                self._is_scheduled = False

    def do_io(self) -> tuple[int, int] | None:
        """Serve the calls that no loop is there for, such as those that a script never waits on.

        A loop that runs but has not answered counts as absent: its thread may be waiting for another.
        """
        wait = LATER
        with self.lock:
            if not any(loop.is_running() and loop not in self._asked for loop in self._loops):
                self._sync()
                while self._connection and self._connection.read():
                    pass
                if self._connection:
                    wait = self._connection.fileno(), select.POLLIN
            elif self._is_wanted_elsewhere or self._flowing_at is not self.view.status:
                self._ask_loops()
            if not (has_calls := self._has_calls()):
                self._is_scheduled = self._is_wanted_elsewhere = False
        self._announce()
        return wait if has_calls else None

    # Dialing

    def _dial(self, status: ActorStatus) -> None:
        if status["incarnation"] != self._incarnation:
            self._incarnation, self._lost_at_s = status["incarnation"], None
        session = self.view.session
        nearby = session.is_on(status["node_id"]) or not status["address"]
        address = status["local_address"] if nearby else status["address"]
        service = worker_id(status["id"], status["incarnation"])
        if not nearby:
            self.view.watch()  # A node can vanish without closing its sockets.
        try:
            self._connection = dial(
                address or "", session.token, service, self._on_messages, self._on_close, self.lock
            )
        except OSError as error:
            self._on_unreachable(error)
            return
        self._connection.on_proven, self._connection.on_lost = self._on_proven, self._on_lost
        # Only a loop reads without holding the lock.
        self._connection.after_read = functools.partial(self._announce, True)
        self._path = PathCheck()
        if not nearby:
            session.call_later(
                _PATH_CHECK_S, functools.partial(self._keep_checking, weakref.ref(self._connection))
            )
        has_retries = self.view.interface["max_retries"]
        self._connection.queue(call_protocol.introduction(None if has_retries else session.owner))
        if not nearby and worker_state.setup:
            self._connection.queue(pack((call_protocol.FROM_NODE, worker_state.setup.node_id)))
        for loop in self._loops:
            if not loop.is_closed():
                self._connection.watch(loop)

    def _keep_checking(self, connection: weakref.ref[Connection]) -> None:
        if self._connection is not None and self._connection is connection():
            if self._has_calls():
                self.request_sync()
            self.view.session.call_later(_PATH_CHECK_S, functools.partial(self._keep_checking, connection))

    def _check_path(self) -> None:
        if (connection := self._connection) and self._path.is_broken(connection, time.monotonic()):
            self._lost_at_s = self._lost_at_s or self._path.stalled_since_s
            connection.abort(TimeoutError("nothing that is sent there is acknowledged"))
