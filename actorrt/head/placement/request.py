"""A placement request in the queue, and what it earmarks while it waits."""

from functools import cached_property

from actorrt.head.entries import ActorEntry, Allocation, GroupEntry, NodeEntry
from actorrt.head.placement.bit_slices import NodeSet
from actorrt.head.placement.index import NodeIndex
from actorrt.resources.pool import Grant
from actorrt.resources.quantities import Bundle, total_of

Site = tuple[NodeEntry, int | None]  # A node, and a bundle of the requester's group on it.
Plan = list[tuple[Site, Grant]]


class Earmark:
    """The plan that a request waits for, which younger requests must leave room for."""

    def __init__(self, plan: Plan, index: NodeIndex) -> None:
        self._index = index
        self.by_node: dict[str, Bundle] = {}
        for (node, _), grant in plan:
            self.by_node[node.id] = total_of([self.by_node.get(node.id, {}), grant["amounts"]])

    @cached_property
    def _nodes_by_amount(self) -> dict[tuple[str, int], NodeSet]:
        node_ids: dict[tuple[str, int], list[str]] = {}
        for node_id, amounts in self.by_node.items():
            for amount in amounts.items():
                node_ids.setdefault(amount, []).append(node_id)
        return {amount: self._index.set_of(ids) for amount, ids in node_ids.items()}

    def leaving_room_for(self, bundle: Bundle, among: NodeSet) -> NodeSet:
        free = self._index.free()
        for (name, units), nodes in self._nodes_by_amount.items():
            if name in bundle:
                among &= ~nodes | free.amount(name).at_least(units + bundle[name], nodes)
        return among


class Request:
    __slots__ = (
        "avoids",
        "bundles",
        "earmark",
        "held",
        "is_growth",
        "kinds",
        "most",
        "need",
        "number",
        "requester",
        "shape",
        "since_s",
        "total",
    )

    def __init__(
        self, requester: ActorEntry | GroupEntry, held: list[Allocation], number: int, since_s: float
    ) -> None:
        self.requester = requester
        self.need = need = requester.need
        self.held = held  # What its creator holds, and that one's creators.
        self.earmark: Earmark | None = None  # Set if it has moved from where it would fit alone.
        self.number = number
        self.since_s = since_s
        self.bundles = need["bundles"]
        self.most = len(self.bundles)
        self.is_growth = False  # It takes what is free, and neither earmarks nor is refused.
        self.avoids: list[str] = []  # Nodes.
        self.kinds, self.total = self.bundles, self.bundles[0]  # The distinct bundles, and the sum of all.
        if isinstance(requester, GroupEntry):
            self._ask_for_missing_bundles(requester)
        # Requests of one shape fit alike, so only the oldest of each is tried.
        unique = requester.id if isinstance(requester, GroupEntry) and requester.places else None
        self.shape = repr((need, unique, requester.creator if held else None))

    def _ask_for_missing_bundles(self, group: GroupEntry) -> None:
        self.bundles = [self.bundles[index] for index in group.missing_bundles()]
        self.most = len(self.bundles)
        if least := self.need.get("least"):
            self.bundles = self.bundles[: 1 if group.places else least]
            self.is_growth = len(group.places) >= least
        if self.need["strategy"] == "STRICT_SPREAD":
            self.avoids = [place.node.id for place in group.places.values()]
        self.kinds = [*{tuple(bundle.items()): bundle for bundle in self.bundles}.values()]
        self.total = total_of(self.bundles)
