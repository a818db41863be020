"""Placement groups: several bundles of resources, reserved all together or not at all."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence

from actorrt.actors.client import session
from actorrt.actors.loops import block
from actorrt.errors import ActorrtError
from actorrt.resources.fit import STRATEGIES
from actorrt.resources.quantities import request_bundle, to_floats
from actorrt.resources.selectors import SelectorArgument, parse_selectors
from actorrt.wire import messages as m
from actorrt.wire.schemas import Need, new_id


class PlacementGroup:
    """Reserved bundles of resources. Pass it to `options(placement_group=...)`, in any process.

    Attributes:
        id: The group's id.
        bundles: The resources of each bundle.
        strategy: How the bundles share nodes.
    """

    def __init__(self, group_id: str, need: Need) -> None:
        self.id = group_id
        self.strategy = need["strategy"]
        self.bundles = [to_floats(bundle) for bundle in need["bundles"]]

    def __repr__(self) -> str:
        return f"<PlacementGroup {self.id}, {len(self.bundles)} bundles, {self.strategy}>"


def group_need(
    bundles: Sequence[Mapping[str, float]], strategy: str, label_selector: SelectorArgument
) -> Need:
    if not isinstance(bundles, list | tuple) or not all(isinstance(bundle, Mapping) for bundle in bundles):
        raise TypeError(
            f"bundles must be a list of dicts such as [{{'CPU': 1}}, {{'GPU': 0.5}}], not {bundles!r}."
        )
    if strategy not in STRATEGIES:
        raise ValueError(f"strategy must be one of {', '.join(STRATEGIES)}, not {strategy!r}.")
    amounts = [request_bundle(None, None, bundle) for bundle in bundles]
    if not amounts or not all(amounts):
        raise ValueError(
            f"A placement group needs at least one bundle, and each must ask for something: {bundles!r}."
        )
    selectors = parse_selectors(label_selector)
    return {"bundles": amounts, "strategy": strategy, "selectors": selectors, "group": None, "bundle": None}


class _Reservation:
    def __init__(self, need: Need) -> None:
        self._need = need

    async def __aenter__(self) -> PlacementGroup:
        current, group = session.current(), PlacementGroup(new_id(), self._need)
        self._head, self._group_id = current.head, group.id
        try:
            await current.track_creation(group.id, self._head.request(m.Reserve(group.id, self._need)))
        except BaseException:
            await self.__aexit__()
            raise
        return group

    async def __aexit__(self, *exc_info: object) -> None:
        with contextlib.suppress(ActorrtError):  # A session that has ended has released it.
            await asyncio.shield(self._head.request(m.Release(self._group_id)))

    def __enter__(self) -> PlacementGroup:
        return block(self.__aenter__())

    def __exit__(self, *exc_info: object) -> None:
        block(self.__aexit__())


def placement_group(
    bundles: Sequence[Mapping[str, float]], strategy: str = "PACK", label_selector: SelectorArgument = None
) -> _Reservation:
    """Reserve several bundles of resources at once, in a `with` or `async with` block.

    Entering the block waits until every bundle is reserved. Leaving it kills the actors that use the group,
    and frees the resources. If a bundle's node is lost, the bundle is reserved again on another node.

    Args:
        bundles: The resources of each bundle, such as `[{"CPU": 1}, {"GPU": 1}]`. A bundle is on one node.
        strategy: `"PACK"` uses few nodes, and `"SPREAD"` as many as possible. `"STRICT_PACK"` requires one
            node for all bundles, and `"STRICT_SPREAD"` a different node for each.
        label_selector: The labels that the nodes must have, as in `options`.

    Raises:
        Unschedulable: The bundles could never fit. The search is bounded, so it can miss a very tight
            packing of many unequal bundles.

    Example:
        ```python
        with actorrt.init(num_cpus=2), actorrt.placement_group([{"CPU": 1}, {"CPU": 1}]) as group:
            call = actorrt.options(placement_group=group, bundle=1).submit(pow, 2, 3)
            assert actorrt.block(call) == 8
        ```
    """
    return _Reservation(group_need(bundles, strategy, label_selector))
