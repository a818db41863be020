"""A head and any number of daemons on loopback, which a test can kill one by one."""

import asyncio
import contextlib
import os
import signal
import socket
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import psutil

from actorrt._util.environment import variables_set
from actorrt.actors.client import session
from actorrt.actors.client.lifecycle import shutdown
from actorrt.cluster import admin
from actorrt.cluster.discovery import ADDRESS_VARIABLE
from actorrt.cluster.keeper_config import HeadSetup, start_keeper
from actorrt.cluster.keeper_process import KeeperProcess
from actorrt.errors import ActorrtError
from actorrt.node.reaper import send_signal
from actorrt.node.setup import NodeSetup
from actorrt.resources.offer import make_offer
from actorrt.wire import sockets
from actorrt.wire.auth import tls, tokens
from actorrt.wire.schemas import NODE_TIMEOUT_S, NODE_TIMEOUT_S_MIN

_HOST = "127.0.0.1"


@dataclass(frozen=True)
class ClusterNode:
    """A node of a test cluster, as `Cluster.add_node` returns it.

    Attributes:
        id: The node's id, as in `actorrt.nodes()`.
        pid: The process id of its daemon.
    """

    id: str
    pid: int


class Cluster:
    """A real cluster on loopback, whose head and nodes a test can kill. Use it with `async with`.

    It starts with no nodes. While it is open it sets `ACTORRT_ADDRESS`, so that `actorrt.init()` joins it,
    and a temporary `ACTORRT_HOME`.

    Args:
        node_timeout: Seconds of silence after which the head declares a node dead.

    Attributes:
        address: The head's address.

    Example:
        ```python
        from actorrt.testing import Cluster

        async with Cluster() as cluster:
            node = await cluster.add_node(num_cpus=1)
            async with actorrt.init():
                assert [info.id for info in await actorrt.nodes()] == [node.id]
        ```
    """

    def __init__(self, *, node_timeout: float = NODE_TIMEOUT_S) -> None:
        if not node_timeout >= NODE_TIMEOUT_S_MIN:
            raise ValueError(
                f"node_timeout must be at least {NODE_TIMEOUT_S_MIN:g} second, not {node_timeout!r}."
            )
        self.address = ""
        self._node_timeout_s = node_timeout
        self._home = ""
        self._token = b""
        self._head: KeeperProcess | None = None
        self._keepers: dict[str, KeeperProcess] = {}
        self._removed: set[str] = set()
        self._exit_stack = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as stack:
            self._home = stack.enter_context(tempfile.TemporaryDirectory(prefix="actorrt-cluster-"))
            # Bound but not listening, it keeps the port from others while the head is down.
            placeholder = stack.enter_context(socket.socket())
            placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            placeholder.bind((_HOST, 0))
            self.address = sockets.join_address(_HOST, placeholder.getsockname()[1])
            stack.enter_context(variables_set({ADDRESS_VARIABLE: self.address, "ACTORRT_HOME": self._home}))
            tls.configure_from_environment()
            self._token = tokens.load_token(create=True)
            stack.push_async_callback(self._stop)
            self._start_head()
            self._exit_stack = stack.pop_all()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._exit_stack.aclose()

    async def add_node(
        self,
        *,
        num_cpus: float | None = None,
        num_gpus: float | None = None,
        resources: Mapping[str, float] | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> ClusterNode:
        """Start a node, and return once it has joined. The first node is the head node.

        The arguments say what the node offers, as in `actorrt.init`.
        """
        offer = make_offer(num_cpus, num_gpus, resources, labels)
        async with self._observing() as observer:
            node = NodeSetup(offer, _HOST, self.address, is_head=not self._keepers)
            keeper = start_keeper(self._token, node=node)
            self._keepers[keeper.node_id] = keeper
            listed = await admin.wait_until_joined(observer, keeper, "stderr")
        return ClusterNode(listed["id"], listed["pid"])

    async def remove_node(self, node: ClusterNode) -> None:
        """Kill a node's daemon with SIGKILL, and wait until its processes are gone and the head knows."""
        if node.id not in self._keepers:
            raise ValueError(f"{node!r} is not a node that add_node of this cluster returned.")
        self._removed.add(node.id)
        await _kill_child(self._keepers[node.id])
        if self._head:
            async with self._observing() as observer:
                await observer.wait_for_node(node.id, lambda listed: not listed["alive"])

    async def wait_for_nodes(self) -> None:
        """Wait until the head has heard from every running node, and has declared the others dead."""
        async with self._observing() as observer, asyncio.timeout(admin.START_S_MAX + self._node_timeout_s):
            while True:
                nodes = await observer.live_nodes()
                if len(nodes) >= self._least_nodes() and not any(
                    node["state"] == "unreachable" or node["id"] in self._removed for node in nodes
                ):
                    return
                await asyncio.sleep(0.01)

    async def kill_head(self) -> None:
        """Kill the head with SIGKILL. All daemons and actors keep running, even on the head node."""
        head, self._head = self._head, None
        if head:
            await _kill_child(head)

    async def restart_head(self) -> None:
        """Restart the head from its journal, and wait for the nodes. A running head is killed first."""
        await self.kill_head()
        self._start_head()
        await self.wait_for_nodes()

    def _least_nodes(self) -> int:
        return sum(keeper.exit_code is None for keeper in self._keepers.values())

    def _start_head(self) -> None:
        folder = os.path.join(self._home, "head")
        head = HeadSetup(sockets.listen(self.address), folder, self._node_timeout_s, restarts=False)
        self._head = start_keeper(self._token, head=head)

    def _observing(self) -> contextlib.AbstractAsyncContextManager[admin.Observer]:
        if self._head is None:
            raise ActorrtError(
                "The cluster's head is down. Enter it with `async with`, or call restart_head()."
            )
        return admin.observing(self.address, self._token, keeper=self._head)

    async def _stop(self) -> None:
        if session.active and session.active.address == self.address:
            await shutdown()
        await asyncio.gather(*(keeper.stop() for keeper in self._keepers.values()))
        if self._head:
            await self._head.stop()
        self._head, self._keepers = None, {}


async def _kill_child(keeper: KeeperProcess) -> None:
    """SIGKILL the keeper's child, and wait until the keeper has cleaned up and exited."""
    ended = asyncio.ensure_future(keeper.wait())
    while not ended.done():  # It may not have forked yet.
        with contextlib.suppress(psutil.NoSuchProcess):
            for child in psutil.Process(keeper.pid).children():
                send_signal(child.pid, signal.SIGKILL)
        await asyncio.wait([ended], timeout=0.05)
