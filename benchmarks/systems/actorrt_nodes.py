"""actorrt's test cluster. Its actors are on another node than the caller."""

import os
import signal
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import actorrt
from actorrt.testing import Cluster
from benchmarks.systems.base import NodeSystem
from benchmarks.usercode.probe import Probe
from benchmarks.workloads.checks import require


class ActorrtNodes(NodeSystem):
    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._nodes: list[Any] = []
        async with AsyncExitStack() as self._stack:
            yield

    async def grow(self, nodes: int) -> int:
        cluster = await self._stack.enter_async_context(Cluster())
        self._nodes = [await cluster.add_node(num_cpus=1) for _ in range(nodes)]
        await cluster.wait_for_nodes()
        await self._stack.enter_async_context(actorrt.init())
        return sum(node.alive for node in await actorrt.nodes())

    async def spawn(self, *, restarts: int = 0) -> Any:
        if not self._nodes:
            await self.grow(2)
        far = self._nodes[-1].id
        require(actorrt.context().node_id != far, "the caller is on the actor's node")
        selectors = [{"actorrt.io/node-id": far}, {}]
        return await actorrt.options(
            label_selector=selectors, max_restarts=restarts, max_retries=restarts
        ).spawn(Probe)

    async def kill_node_of_actors(self) -> None:
        os.kill(self._nodes[-1].pid, signal.SIGKILL)
