"""Ray's test cluster. Its actors are on another node than the caller."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import Any

import ray
from ray.cluster_utils import Cluster

from benchmarks.systems.base import NodeSystem
from benchmarks.systems.ray_actors import RayActors, RemoteProbe


class RayNodes(RayActors, NodeSystem):
    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        with ExitStack() as self._stack:
            yield

    async def grow(self, nodes: int) -> int:
        cluster = Cluster()
        self._stack.callback(cluster.shutdown)
        cluster.add_node(num_cpus=1, include_dashboard=False)
        for number in range(1, nodes):
            cluster.add_node(num_cpus=1, resources={"far": int(number == nodes - 1)})
        cluster.wait_for_nodes()
        ray.init(cluster.address)
        self._stack.callback(ray.shutdown)
        return sum(node["Alive"] for node in ray.nodes())

    async def spawn(self, *, restarts: int = 0) -> Any:
        if not ray.is_initialized():
            await self.grow(2)
        return RemoteProbe.options(resources={"far": 1}).remote()
