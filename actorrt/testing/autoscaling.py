"""A test cluster that grows and shrinks by itself."""

from collections.abc import Mapping
from typing import Any, Self

from actorrt.engines.autoscaling.autoscaler import start_autoscaler
from actorrt.engines.autoscaling.node_types import ScalingSettings, node_type_of, timeout_of
from actorrt.testing.local_cluster import Cluster


class AutoscalingCluster(Cluster):
    """A test `Cluster` whose autoscaler adds and removes nodes on this host. It starts with a head node.

    Args:
        head_resources: What the head node offers, such as `{"CPU": 1}`.
        worker_node_types: The kinds of node that may be added, by name. Each is a dict with `resources` and
            `max_workers`, and optionally `labels` and `min_workers`.
        idle_timeout: Seconds after which an idle node is removed.

    Example:
        ```python
        from actorrt.testing import AutoscalingCluster

        types = {"small": {"resources": {"CPU": 1}, "max_workers": 2}}
        async with AutoscalingCluster({"CPU": 0}, types), actorrt.init():
            assert await actorrt.submit(pow, 2, 3) == 8  # This adds a node.
        ```
    """

    def __init__(
        self,
        head_resources: Mapping[str, float],
        worker_node_types: Mapping[str, Mapping[str, Any]],
        idle_timeout: float = 60,
    ) -> None:
        super().__init__()
        if not isinstance(worker_node_types, Mapping):
            raise TypeError(
                f"worker_node_types must be a dict of node types by name, not {worker_node_types!r}."
            )
        types = [node_type_of(name, given) for name, given in worker_node_types.items()]
        self._head_resources = head_resources
        self._settings = ScalingSettings(types=types, idle_timeout_s=timeout_of("idle_timeout", idle_timeout))

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        try:
            await self.add_node(resources=self._head_resources)
            await start_autoscaler(self.address, self._settings)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    def _least_nodes(self) -> int:
        return super()._least_nodes() + sum(node_type.min_workers for node_type in self._settings.types)
