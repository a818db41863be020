"""This process's membership of a cluster.

Calls run on the caller's own loop. The connections to the head and the node, which bring actors' deaths
and workers' output, run on one background thread, so that they are served between
loops and while the caller computes. A worker starts that thread only if it needs it.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from actorrt._util import forks, linux
from actorrt._util.aio import settle_threadsafe
from actorrt._util.descriptors import OutOfDescriptors
from actorrt.actors import worker_state
from actorrt.actors.client.printer import Printer
from actorrt.actors.debugger import clock
from actorrt.errors import ActorrtError
from actorrt.wire import messages as m
from actorrt.wire.client import Attachment, Client
from actorrt.wire.codec import Message
from actorrt.wire.schemas import (
    HEAD_SERVICE,
    ActorStatus,
    Interface,
    bare_status,
    new_id,
    node_service,
    worker_id,
)

if TYPE_CHECKING:
    from actorrt.actors.client.call_futures import SenderProtocol
    from actorrt.actors.client.waits import WaitReporter
    from actorrt.actors.debugger.console import Console

T = TypeVar("T")

logger = logging.getLogger("actorrt")

_OUTAGE_NOTICE_S = 3.0
_REMOTE_NODE_PATIENCE_S = 15.0
_RELOCATE_S = 0.1
_LOST_NODES_MAX = 1000
_PROGRESS = {"waiting": 0, "starting": 1, "alive": 2, "dead": 3}


class HomeNode(NamedTuple):
    """The node that a process is on or, if it is on none, the head node."""

    id: str
    address: str
    labels: dict[str, str]
    is_here: bool


_NO_NODE = HomeNode("", "", {}, False)


def _recency(status: ActorStatus) -> tuple[bool, int, int]:
    return status["state"] == "dead", status["incarnation"], _PROGRESS[status["state"]]


class ActorView:
    """What this process knows of one actor. All of its handles and threads share it."""

    def __init__(self, session: Session, interface: Interface, status: ActorStatus) -> None:
        self.session = session
        self.interface = interface
        self.id = status["id"]
        self.label = interface["label"]
        self.status = status
        self.kill: m.Kill | None = None  # If this process has asked for that.
        self.senders: dict[int, SenderProtocol] = {}  # By thread.
        self._lock = threading.RLock()
        self._listeners: list[Callable[[ActorStatus], bool]] = []

    def update(self, status: ActorStatus) -> None:
        """Apply a status, from any thread. An older one, as in a handle that travelled, is ignored."""
        with self._lock:
            if _recency(status) <= _recency(self.status):
                return
            self.status = status
            self._listeners = [listener for listener in self._listeners if not listener(status)]
        if status["state"] == "dead":
            self.session.watched.pop(self.id, None)
        for sender in list(self.senders.values()):
            sender.request_sync()

    def give_up(self, message: str, *, unschedulable: bool = False) -> None:
        self.update(bare_status(self.id, "dead", death={"message": message, "unschedulable": unschedulable}))

    def on_answer(self, status: Any, error: Exception | None) -> None:
        """Handle the head's answer to a request that returns this actor's status."""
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
        """Drop the other threads' state in a forked child, where only the forking thread exists."""
        self.senders.clear()
        self._lock, self._listeners = threading.RLock(), []


class Session:
    def __init__(
        self, address: str, token: bytes, patience_s: float, session_id: str, owner: str | None
    ) -> None:
        self.address = address
        self.token = token
        self.private = not patience_s
        self.id = session_id
        self.owner = owner
        self.client_id = owner or new_id()
        self.is_forked = False
        self.node = _NO_NODE
        self.head_node_id = ""
        self.node_keeps_warm = False
        self.lost_nodes: deque[str] = deque(maxlen=_LOST_NODES_MAX)
        self.leaving_nodes: deque[str] = deque(maxlen=_LOST_NODES_MAX)
        self.watched: dict[str, ActorView] = {}
        self.views: weakref.WeakValueDictionary[str, ActorView] = weakref.WeakValueDictionary()
        self.crash_reports: Callable[[], str] = str  # Of a private cluster's processes.
        self.on_give_way: Callable[[m.GiveWay], None] = lambda _: None  # Until it has tasks.
        self.on_node_leaving: Callable[[str], None] = lambda _: None  # Until a result stays on a node.
        self._patience_s = patience_s
        self._reset_thread()

    def _reset_thread(self) -> None:
        self._lock = threading.RLock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._head: _SessionHeadClient | None = None
        self._node_client: Client | None = None
        self._streams: dict[str, tuple[Client, asyncio.Lock]] = {}  # By node.
        self._wait_reporter: WaitReporter | None = None

    def is_on(self, node_id: str | None) -> bool:
        return self.node.is_here and self.node.id == node_id

    @property
    def failure(self) -> Exception | None:
        return self._head.failure if self._head else None

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                loop = asyncio.SelectorEventLoop()
                threading.Thread(target=_run_then_close, args=[loop], name="actorrt", daemon=True).start()
                self._loop = loop
            return self._loop

    @property
    def head(self) -> Client:
        with self._lock:
            if self._head is None:
                self._head = _SessionHeadClient(self, self._patience_s)
                self.loop.call_soon_threadsafe(self._head.connect)
            return self._head

    @property
    def node_client(self) -> Client:
        with self._lock:
            if self.failure:
                raise self.failure
            if self._node_client is None or self._node_client.failure:
                patience_s = 0 if self.node.is_here else _REMOTE_NODE_PATIENCE_S
                self._node_client = Client(
                    self.node.address, self.token, node_service(self.node.id), patience_s
                )
                self.loop.call_soon_threadsafe(self._node_client.connect)
            return self._node_client

    async def ask_node(
        self, question: Message, attached: Attachment = (), convert: Callable[[Any], Any] | None = None
    ) -> Any:
        """Ask this process's node or, if a caller's node has died, the one that takes its place."""
        deadline_s = time.monotonic() + _REMOTE_NODE_PATIENCE_S
        while True:
            if not self.node.id:
                await self.locate(wait=False)
            if not self.node.id:
                raise ActorrtError(
                    "The cluster has no node to hold shared values. Start one with `actorrt start`."
                )
            client = self.node_client
            try:
                return await client.request(question, attached, convert)
            except ActorrtError as error:
                has_died = client.failure and not isinstance(error.__cause__, OutOfDescriptors)
                may_move = has_died and not self.private and worker_state.setup is None
                if not may_move or self.failure or time.monotonic() > deadline_s:
                    raise
            await asyncio.sleep(_RELOCATE_S)

    async def stream_from_origin(self, fetch: m.FetchObject) -> memoryview:
        """Read a value straight from the node that made it, with no copy on the way. Call it on `loop`."""
        node_id = fetch.origin_id
        if node_id in self.lost_nodes:
            raise ActorrtError(f"Node {node_id} has died.")
        if node_id not in self._streams or self._streams[node_id][0].failure:
            address = fetch.origin_address or ""
            client = Client(address, self.token, node_service(node_id), _REMOTE_NODE_PATIENCE_S)
            self._streams[node_id] = client, asyncio.Lock()
            client.connect()
        client, turn = self._streams[node_id]
        async with turn:
            whole: memoryview = (await client.request(m.StreamObject(fetch.object_id)))[0]
        return whole

    async def locate(self, *, wait: bool) -> None:
        """Learn which node is the head's and, in a caller, which to use. `wait` is for the first node."""
        scope = linux.local_socket_scope()
        while (found := await self.head.request(m.Locate(scope, wait))) is None and wait:
            pass
        self._on_located(found, None) if found else self._locate_later()

    def _locate_later(self) -> None:
        self.head.ask(m.Locate(linux.local_socket_scope(), True), self._on_located)

    def _on_located(self, found: Any, error: Exception | None) -> None:
        if found:
            self.head_node_id, spec = found
            self.node_keeps_warm = spec.get("keeps_warm", False)
            here = spec["scope"] == linux.local_socket_scope()
            if not self.node.id:
                self.node = HomeNode(
                    spec["id"], spec["local_address" if here else "address"], spec["labels"], here
                )
        elif not error:
            self._locate_later()

    def on_node_gone(self, node_id: str) -> None:
        if node_id not in self.lost_nodes:
            self.lost_nodes.append(node_id)
        for view in self.list_views():  # One on this very host may still answer, and so give no other sign.
            if view.status["node_id"] == node_id:
                view.watch()
        if stream := self._streams.pop(node_id, None):
            stream[0].close(ActorrtError(f"Node {node_id} has died."))
        if node_id == self.node.id and not self.private:
            with self._lock:
                client, self._node_client, self.node = self._node_client, None, _NO_NODE
            if client:
                client.close(ActorrtError(f"Node {node_id} has died."))
            self._locate_later()

    def call_later(self, delay_s: float, callback: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # Closed, and every view has been told.
            self.loop.call_soon_threadsafe(self.loop.call_later, delay_s, callback)

    def wait_reporter(self) -> WaitReporter:
        """Look for deadlocks from now on. Only a process that calls or creates something can be in one."""
        if self._wait_reporter is None:
            from actorrt.actors.client.waits import LOOK_S, WaitReporter

            with self._lock:
                if self._wait_reporter is None:
                    self._wait_reporter = WaitReporter(self.head, self.loop)
                    if self.owner and not self.is_forked:  # A child does not report for its parent.
                        self.call_later(LOOK_S, self._wait_reporter.poll)
        return self._wait_reporter

    def track_creation(self, created_id: str, future: asyncio.Future[T]) -> asyncio.Future[T]:
        """Note that a future ends when this actor or placement group exists."""
        with contextlib.suppress(OSError, MemoryError):
            self.wait_reporter().creations[future] = created_id
        return future

    def list_views(self) -> list[ActorView]:
        with self._lock:
            return list(self.views.values())

    def view_for(self, interface: Interface, status: ActorStatus) -> ActorView:
        with self._lock:
            if (view := self.views.get(status["id"])) is None:
                view = self.views[status["id"]] = ActorView(self, interface, status)
        view.update(status)
        return view

    def close(self, error: Exception) -> None:
        """Close the connections and stop the background loop. Call this on that loop."""
        for client in (self._head, self._node_client, *(client for client, _ in self._streams.values())):
            if client:
                client.close(error)
        self.loop.call_soon(self.loop.stop)

    def after_fork(self) -> None:
        """A child keeps its handles and acts for the same owner, over connections of its own."""
        senders = [dict(view.senders) for view in self.views.values()]
        _inherited.append((self._loop, self._head, self._node_client, self._streams, senders))
        self._reset_thread()
        self.client_id, self.is_forked = new_id(), True
        self.watched.clear()
        for view in self.views.values():
            view.forget_threads()


def _run_then_close(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    if unfinished := asyncio.all_tasks(loop):  # Other threads may be waiting for them.
        for task in unfinished:
            task.cancel()
        loop.run_until_complete(asyncio.wait(unfinished))
    loop.close()


class _SessionHeadClient(Client):
    def __init__(self, session: Session, patience_s: float) -> None:
        super().__init__(session.address, session.token, HEAD_SERVICE, patience_s)
        self.waits_for_first = worker_state.setup is not None
        self._session = session
        self._warned = False
        self._printer = Printer()
        self._console: Console | None = None

    def greeting(self) -> list[Message]:
        session, self._warned = self._session, False
        if self.was_connected:  # The new connection watches nothing yet.
            session.loop.call_soon(self._watch_again)
            self._end_debugging()
        return [m.Hello(m.VERSIONS, session.client_id, session.owner, self.was_connected)]

    def _watch_again(self) -> None:
        for view in list(self._session.watched.values()):
            self.ask(view.kill or m.Watch(view.id), view.on_answer)  # A power cut may have taken the kill.

    def on_message(self, message: Message) -> None:
        match message:
            case m.ActorUpdate(status):
                if view := self._session.views.get(status["id"]):
                    view.update(status)
            case m.Output():
                self._printer.show(message)
            case m.NodeGone(node_id):
                self._session.on_node_gone(node_id)
            case m.NodeLeaving(node_id):
                self._session.leaving_nodes.append(node_id)
                self._session.on_node_leaving(node_id)
            case m.GiveWay():
                self._session.on_give_way(message)
            case m.CheckWaits():
                self._session.wait_reporter().report_now()
            case m.FailCall():
                self._session.wait_reporter().fail(message)
            case m.StillWaiting(explanation):
                logger.warning("Still waiting: %s", explanation)
            case m.Debugging(is_on):
                clock.set_paused(is_on)
            case m.AskCaller() | m.LeaveDebugger():
                from actorrt.actors.debugger.console import Console

                self._console = self._console or Console(self, self._printer)
                self._console.on_message(message)
            case _:
                super().on_message(message)

    def _end_debugging(self) -> None:
        clock.set_paused(False)
        if self._console:
            self._console.close()

    def on_refused(self) -> None:
        if worker_state.on_given_up:
            worker_state.on_given_up()

    def on_outage(self, duration_s: float) -> None:
        if duration_s > _OUTAGE_NOTICE_S and not self._warned and worker_state.setup is None:
            self._warned = True
            logger.warning(
                "The head at %s does not answer. Calls go on; all else waits up to %g s for it.",
                self.address,
                self.patience_s,
            )

    def explain(self, cause: Exception | None) -> Exception:
        if self._session.private:
            reports = self._session.crash_reports()
            if not self._session.node.id:
                return ActorrtError(f"The local cluster could not start.{reports}")
            return ActorrtError(f"The local cluster has ended. Call init() to start another.{reports}")
        return super().explain(cause)

    def on_failure(self, error: Exception) -> None:
        for view in self._session.list_views():
            view.on_answer(None, error)
        self._end_debugging()
        self._printer.close()


active: Session | None = None
_inherited: list[object] = []  # Never freed, as freeing a loop would touch the parent's poller.
_creation_lock = threading.Lock()


def current() -> Session:
    global active
    if active is not None:
        return active
    setup = worker_state.setup
    if setup is None:
        raise ActorrtError("There is no cluster to use. Call `await actorrt.init()` first.")
    with _creation_lock:
        if active is None:
            own_id = worker_id(setup.actor_id, setup.incarnation)
            owner = setup.spec["lease"]["owner"] if "lease" in setup.spec else own_id
            created = Session(
                setup.head_address, setup.token, setup.head_patience_s, setup.spec["job"], owner
            )
            created.node = HomeNode(setup.node_id, setup.node_local_address, setup.node_labels, True)
            created.is_forked = os.getpid() != worker_state.pid
            created.client_id = new_id() if created.is_forked else own_id
            active = created
        return active


def _after_fork() -> None:
    if active:
        active.after_fork()


forks.after_fork(_after_fork)
