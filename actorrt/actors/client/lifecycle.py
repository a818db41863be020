"""`init` and `shutdown`: opening, sharing and ending this process's one session.

The session's own code is imported late, once a private cluster is starting.
"""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures
import contextlib
import importlib
import os
import threading
from collections.abc import AsyncIterator, Generator, Mapping
from typing import TYPE_CHECKING, Any

from actorrt._util import forks
from actorrt._util.startup import collector_paused, put_off_full_collection
from actorrt.actors import worker_state
from actorrt.actors.client import early_start
from actorrt.actors.client.init_arguments import Arguments
from actorrt.cluster.discovery import ADDRESS_VARIABLE

if TYPE_CHECKING:
    from actorrt.actors.client.session import Session
    from actorrt.actors.client.shared_session import SharedSession
    from actorrt.cluster.private_start import PrivateStart

_lock = threading.RLock()
_shared: SharedSession | None = None
_closings: set[concurrent.futures.Future[None]] = set()


def _open(arguments: Arguments) -> SharedSession:
    """Start a private cluster's keeper first, so that it and this process import side by side."""
    start: str | PrivateStart = arguments.address or os.environ.get(ADDRESS_VARIABLE, "")
    with collector_paused(), contextlib.ExitStack() as undo:
        if not start:
            start = early_start.take()
            undo.callback(start.abandon)
        early_start.give_up()
        put_off_full_collection()
        from actorrt.actors.client.shared_session import SharedSession

        shared = SharedSession(arguments, start)
        undo.pop_all()
    return shared


def _close(shared: SharedSession) -> concurrent.futures.Future[None]:
    from actorrt.actors.client import session

    global _shared
    with _lock:
        if _shared is shared:
            _shared = session.active = None
        _closings.add(closed := shared.close())
        closed.add_done_callback(_closings.discard)
        return closed


async def _enter(arguments: Arguments | None) -> SharedSession | None:
    """Open a session or share the open one, whose arguments must match unless None is given."""
    global _shared
    if worker_state.setup is not None:
        if arguments not in (None, Arguments(), Arguments("auto")):
            raise ValueError(f"A worker already belongs to its cluster, so it cannot call {arguments}.")
        return None
    with _lock:
        if _shared and _shared.has_failed:
            _close(_shared)
        if _shared is None:
            _shared = _open(arguments or Arguments())
        elif arguments is not None and arguments != _shared.arguments:
            how = " (a task or a run does that by itself)" if _shared.arguments == Arguments() else ""
            raise ValueError(
                f"This process has already called {_shared.arguments}{how}, so it cannot call {arguments}. "
                "Give the same arguments, or `await actorrt.shutdown()` first."
            )
        shared = _shared
        shared.users += 1
    try:
        if shared.session.private:  # The first spawn needs it, and the daemons are still starting.
            with collector_paused():
                importlib.import_module("actorrt.actors.client.spawning")
        await asyncio.shield(asyncio.wrap_future(shared.opened))
    except BaseException:
        await _leave(shared)
        raise
    from actorrt.actors.client import session

    with _lock:
        if _shared is shared:
            session.active = shared.session
    return shared


async def _leave(shared: SharedSession | None) -> None:
    if shared is not None:
        with _lock:
            shared.users -= 1
            closed = None if shared.users else _close(shared)
        if closed:
            await asyncio.wrap_future(closed)


class _Init:
    def __init__(self, arguments: Arguments) -> None:
        self._arguments = arguments
        self._entered: list[SharedSession | None] = []

    def __await__(self) -> Generator[Any, None, None]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> None:
        self._entered.append(await _enter(self._arguments))

    async def __aexit__(self, *exc_info: object) -> None:
        await _leave(self._entered.pop())

    def __enter__(self) -> None:
        from actorrt.actors.loops import block

        block(self.__aenter__())

    def __exit__(self, *exc_info: object) -> None:
        from actorrt.actors.loops import block

        block(self.__aexit__())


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

    Use it in `with` or `async with`, or await it and later await `shutdown()`. A second call with the same
    arguments shares the first call's session. The resources and labels describe a private cluster's node,
    so they are refused together with an address.

    Args:
        address: The head of the cluster to join, as `"host:port"`. The default is `ACTORRT_ADDRESS`, if
            that is set. `"auto"` also finds the cluster that `actorrt start` has started on this host.
        num_cpus: How many CPUs the node offers. The default is what CPU affinity, cgroups and Slurm allow.
        num_gpus: How many GPUs the node offers. The default is all visible ones. GPUs beyond the real ones
            are made up, which is useful in tests.
        resources: Other resources that the node offers, such as `{"licence": 2}`.
        labels: The node's labels, such as `{"region": "us"}`.
        working_dir: A folder to copy to the nodes that lack it, of at most 100 MiB in 50,000 files. It goes
            on the workers' import path, and is their working directory unless yours is inside it. Files
            that `.gitignore` lists, `.git` and virtual environments are left out.

    Raises:
        ValueError: This process already has a session with other arguments.

    Example:
        ```python
        with actorrt.init(num_cpus=2):
            assert actorrt.block(actorrt.submit(pow, 2, 3)) == 8
        ```
    """
    if not isinstance(address, str | None):
        raise TypeError(f"address must be a string such as 'host:port' or 'auto', not {address!r}.")
    root = None if working_dir is None else os.path.realpath(os.path.expanduser(working_dir))
    if root is not None and not os.path.isdir(root):
        raise NotADirectoryError(f"working_dir must be a folder, and {root} is not one.")
    return _Init(Arguments(address, num_cpus, num_gpus, resources, labels, root))


async def shutdown() -> None:
    """End this process's session, with its tasks, its shared values and its actors that are not detached.

    A private cluster ends too. Without a session, this does nothing.

    Example:
        ```python
        await actorrt.init()
        await actorrt.shutdown()
        ```
    """
    if shared := _shared:
        await asyncio.wrap_future(_close(shared))


@contextlib.asynccontextmanager
async def ensure_session() -> AsyncIterator[Session]:
    """The open session, or a default one for the length of the block."""
    from actorrt.actors.client import session

    shared = await _enter(None)
    try:
        if not session.current().private or not session.current().head_node_id:
            await session.current().locate(wait=False)
        yield session.current()
    finally:
        await _leave(shared)


def session_or_default() -> Session:
    """The open session, or else a default one, which lasts until `shutdown` or this process's end."""
    from actorrt.actors.client import session
    from actorrt.actors.loops import block, outside_loop

    if session.active is None and worker_state.setup is None:
        with outside_loop():
            block(_enter(None))
    return session.current()


@atexit.register
def _close_at_exit() -> None:
    if _shared is not None and _shared.pid == os.getpid():
        _shared.is_exiting = True
        _close(_shared)
    if _closings:
        from actorrt.actors.client.shared_session import END_SESSION_S_MAX

        concurrent.futures.wait(list(_closings), 2 * END_SESSION_S_MAX)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _closings.clear()


forks.after_fork(_after_fork)
