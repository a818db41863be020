"""`init` and `shutdown`: opening, sharing and ending this process's one session."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import importlib
import math
import os
import threading
from collections.abc import AsyncIterator, Generator, Mapping
from typing import Any, NamedTuple

from actorrt.actors import worker_state
from actorrt.actors.client import runtime_env, session
from actorrt.actors.client.session import Session
from actorrt.cluster.discovery import ADDRESS_VARIABLE, resolve_address
from actorrt.cluster.keeper_process import HeadSetup, KeeperProcess
from actorrt.errors import ActorrtError, AuthenticationError
from actorrt.node.setup import NodeSetup
from actorrt.resources.offer import make_offer
from actorrt.wire import messages as m
from actorrt.wire import sockets
from actorrt.wire.auth import tls, tokens
from actorrt.wire.exit_flush import finish_writing
from actorrt.wire.schemas import HEAD_PATIENCE_S, new_id

END_SESSION_S_MAX = 10.0
_LAST_CALLS_S_MAX = 5.0


class _Arguments(NamedTuple):
    address: str | None = None
    num_cpus: float | None = None
    num_gpus: float | None = None
    resources: Mapping[str, float] | None = None
    labels: Mapping[str, str] | None = None
    working_dir: str | None = None

    def __str__(self) -> str:
        return f"init({', '.join(f'{k}={v!r}' for k, v in self._asdict().items() if v is not None)})"


class _SharedSession:
    """A session that this process opened, and how many `init`s share it."""

    def __init__(self, arguments: _Arguments) -> None:
        self.arguments = arguments
        self.users = 0
        self._pid = os.getpid()
        self._keeper: KeeperProcess | None = None
        self._closed: concurrent.futures.Future[None] | None = None
        address = arguments.address or os.environ.get(ADDRESS_VARIABLE)
        root = arguments.working_dir
        runtime_env.use_package({"hash": "", "root": root, "marks": {}} if root else None)
        self.session = self._join(address) if address else self._start_private()
        self.opened = asyncio.run_coroutine_threadsafe(self._open(), self.session.loop)

    async def _open(self) -> None:
        await self.session.locate(wait=self.session.private)
        if (root := self.arguments.working_dir) and not self.session.private:
            runtime_env.use_package(await runtime_env.upload_working_dir(root, self.session.head))

    @property
    def has_failed(self) -> bool:
        started_here = self._keeper is not None and self._pid == os.getpid()
        return bool(
            self.session.failure or (started_here and self._keeper and self._keeper.exit_code is not None)
        )

    def _join(self, address: str) -> Session:
        for name in ("labels", "resources", "num_cpus", "num_gpus"):
            if getattr(self.arguments, name) is not None:
                what = name if name in ("labels", "resources") else f"{name} and other resources"
                raise ValueError(
                    f"When joining an existing cluster ({address}), {what} must not be provided. Drop {name} "
                    "from init(), and give it to `actorrt start` for each node."
                )
        address = resolve_address(address)
        tls.configure_from_environment()
        session_id = new_id()
        return Session(address, tokens.load_token(create=False), HEAD_PATIENCE_S, session_id, session_id)

    def _start_private(self) -> Session:
        _, num_cpus, num_gpus, resources, labels, _ = self.arguments
        offer = make_offer(num_cpus, num_gpus, resources, labels)
        first_profile = runtime_env.capture({})[0]
        try:
            token = tokens.load_token(create=True)
        except (OSError, AuthenticationError):  # With no usable home, nobody else can join; no matter.
            token = tokens.new_token()
        address, session_id = sockets.new_local_address("head"), new_id()
        # Its one node is never timed out, since the keeper sees that daemon's process.
        head = HeadSetup(sockets.listen(address), node_timeout_s=math.inf)
        node = NodeSetup(
            offer, None, address, True, head_patience_s=0, first_session=(session_id, first_profile)
        )
        self._keeper = keeper = KeeperProcess(token, head=head, node=node)
        private = Session(address, token, 0, session_id, session_id)
        private.crash_reports = keeper.crash_reports
        return private

    def close(self) -> concurrent.futures.Future[None]:
        global _shared
        with _lock:
            if _shared is self:
                _shared = session.active = None
            if self._closed is None:
                closed: concurrent.futures.Future[None] = concurrent.futures.Future()
                self._closed = closed
                closed.set_running_or_notify_cancel()  # It goes on if whoever awaits it is cancelled.
                self._closing = asyncio.run_coroutine_threadsafe(self._close(closed), self.session.loop)
                _closings.add(closed)
                closed.add_done_callback(_closings.discard)
            return self._closed

    async def _close(self, closed: concurrent.futures.Future[None]) -> None:
        try:
            self.opened.cancel()
            if self._pid == os.getpid():
                if not self.session.private:  # Calls to actors that outlive this session still count.
                    finish_writing(_LAST_CALLS_S_MAX)
                if self.session.head.connection:
                    with contextlib.suppress(ActorrtError, TimeoutError):
                        async with asyncio.timeout(END_SESSION_S_MAX):
                            await self.session.head.request(m.EndJob())
                self.session.head.close(ActorrtError("The session was shut down."))
                if self._keeper:
                    await self._keeper.stop()
        finally:
            self.session.close(ActorrtError("The session was shut down."))
            closed.set_result(None)


_lock = threading.RLock()
_shared: _SharedSession | None = None
_closings: set[concurrent.futures.Future[None]] = set()


async def _enter(arguments: _Arguments | None) -> _SharedSession | None:
    """Open a session or share the open one, whose arguments must match unless None is given."""
    global _shared
    if worker_state.setup is not None:
        if arguments not in (None, _Arguments(), _Arguments("auto")):
            raise ValueError(f"A worker already belongs to its cluster, so it cannot call {arguments}.")
        return None
    with _lock:
        if _shared and _shared.has_failed:
            _shared.close()
        if _shared is None:
            _shared = _SharedSession(arguments or _Arguments())
        elif arguments is not None and arguments != _shared.arguments:
            raise ValueError(
                f"This process has already called {_shared.arguments}, so it cannot call {arguments}. "
                "Give the same arguments, or `await actorrt.shutdown()` first."
            )
        shared = _shared
        shared.users += 1
    try:
        if shared.session.private:  # The first spawn needs it, and the daemons are still starting.
            importlib.import_module("actorrt.actors.client.spawning")
        await asyncio.shield(asyncio.wrap_future(shared.opened))
    except BaseException:
        await _leave(shared)
        raise
    with _lock:
        if _shared is shared:
            session.active = shared.session
    return shared


async def _leave(shared: _SharedSession | None) -> None:
    if shared is not None:
        with _lock:
            shared.users -= 1
            closed = None if shared.users else shared.close()
        if closed:
            await asyncio.wrap_future(closed)


class _Init:
    def __init__(self, arguments: _Arguments) -> None:
        self._arguments = arguments
        self._entered: list[_SharedSession | None] = []

    def __await__(self) -> Generator[Any, None, None]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> None:
        self._entered.append(await _enter(self._arguments))

    async def __aexit__(self, *exc_info: object) -> None:
        await _leave(self._entered.pop())


def init(
    address: str | None = None,
    *,
    num_cpus: float | None = None,
    num_gpus: float | None = None,
    resources: Mapping[str, float] | None = None,
    labels: Mapping[str, str] | None = None,
    working_dir: str | os.PathLike[str] | None = None,
) -> _Init:
    """Join a cluster, or start a private one that ends with this process.

    Await it and later `shutdown()`, or use it with `async with`. With no address it joins
    `ACTORRT_ADDRESS` if that is set; "auto" also finds the cluster started on this host. `working_dir`
    is shipped to the nodes that lack it. The other arguments describe a private cluster's node.
    """
    if not isinstance(address, str | None):
        raise TypeError(f"address must be a string such as 'host:port' or 'auto', not {address!r}.")
    root = None if working_dir is None else os.path.realpath(os.path.expanduser(working_dir))
    if root is not None and not os.path.isdir(root):
        raise NotADirectoryError(f"working_dir must be a folder, and {root} is none.")
    return _Init(_Arguments(address, num_cpus, num_gpus, resources, labels, root))


async def shutdown() -> None:
    """End this process's session and what it owns. Does nothing if there is none."""
    if shared := _shared:
        await asyncio.wrap_future(shared.close())


@contextlib.asynccontextmanager
async def ensure_session() -> AsyncIterator[Session]:
    """The open session, or a default one for the length of the block."""
    shared = await _enter(None)
    try:
        if not session.current().private or not session.current().head_node_id:
            await session.current().locate(wait=False)
        yield session.current()
    finally:
        await _leave(shared)


@atexit.register
def _close_at_exit() -> None:
    if _shared is not None and _shared._pid == os.getpid():
        _shared.close()
    concurrent.futures.wait(list(_closings), 2 * END_SESSION_S_MAX)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _closings.clear()


os.register_at_fork(after_in_child=_after_fork)
