"""Resource managers: how a `TuneController` decides that a trial may start."""

from collections.abc import Mapping

from actorrt.errors import Unschedulable
from actorrt.gang.bundles import Bundles
from actorrt.resources.fit import fit
from actorrt.resources.pool import Grant, Pool, planned_node
from actorrt.resources.quantities import (
    describe,
    gather_amounts,
    request_bundle,
    total_of,
)


class PlacementGroupResourceManager:
    """Makes a `TuneController` start a trial when the cluster has reserved its bundles. This is the default.

    Example:
        ```python
        controller = tune.TuneController(resource_manager=tune.PlacementGroupResourceManager())
        ```
    """


class FixedResourceManager:
    """Makes a `TuneController` start a trial only when its bundles fit in a fixed budget.

    Args:
        total: The resources that all running trials may hold together. The default is the cluster's total.

    Example:
        ```python
        controller = tune.TuneController(resource_manager=tune.FixedResourceManager({"CPU": 4}))
        ```
    """

    def __init__(self, total: Mapping[str, float] | None = None) -> None:
        gather_amounts(None, None, total)
        self.total = None if total is None else dict(total)


class Budget:
    """The resources of a whole sweep. As on a node, a fraction of a GPU never spans two devices."""

    def __init__(self, total: Mapping[str, float]) -> None:
        self._pool = Pool(planned_node(gather_amounts(None, None, total)))
        self._grants: dict[int, list[Grant]] = {}

    def take(self, key: int, bundles: Bundles) -> bool:
        wanted = [request_bundle(None, None, bundle) for bundle in bundles]
        plan = fit(wanted, "PACK", [(None, self._pool)])
        if plan is None and not self._grants:
            offer = {name: self._pool.free.get(name, 0) for name in total_of(wanted)}
            raise Unschedulable(
                f"A trial needs {', '.join(map(describe, wanted))}, but the whole budget is "
                f"{describe(offer)}. Ask for less, or raise the budget."
            )
        if plan is not None:
            self._grants[key] = [grant for _, grant in plan]
            for grant in self._grants[key]:
                self._pool.take(grant)
        return plan is not None

    def give_back(self, key: int) -> None:
        for grant in self._grants.pop(key):
            self._pool.give_back(grant)
