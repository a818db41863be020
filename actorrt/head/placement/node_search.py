"""Finds the nodes on which a request fits: now, on an empty cluster, or once recent work has ended.

The index only narrows down the nodes to try, and `fit` decides.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from actorrt.head.entries import Allocation, NodeEntry
from actorrt.head.placement.bit_slices import EVERY_NODE, NodeSet
from actorrt.head.placement.expected_nodes import future_nodes
from actorrt.head.placement.index import ResourceIndex, load_of
from actorrt.head.placement.request import Earmark, Plan, Request, Site
from actorrt.head.state import ClusterState
from actorrt.resources.fit import fit, fit_most
from actorrt.resources.pool import Grant, Pool
from actorrt.resources.selectors import Selector, matches

Pools = Iterable[tuple[Site, Pool]]

_WIDE_EARMARK_NODES = 4  # From here on, asking the index is quicker than trying each earmarked node.


class NodeSearch:
    def __init__(self, state: ClusterState, unreachable: set[str]) -> None:
        self.reviewed_nodes = 0  # How many `fit_beside_old_holders` has looked at, in all.
        self._state = state
        self._index = state.index
        self._unreachable = unreachable

    def fit_now(self, request: Request, selector: Selector, earmarks: Sequence[Earmark]) -> Plan | None:
        pools: Pools
        roomy: Pools | None = None
        if request.need["group"] is not None:
            pools = (it for it in self._bundles(request, selector) if it[0][0].id not in self._unreachable)
            if not request.total:
                pools = sorted(pools, key=lambda entry: load_of(entry[0][0]))
        elif nodes := self._worth_trying(request, selector, earmarks):
            in_order = self._index.oldest_first if request.total else self._index.least_loaded_first
            pools = self._beside_earmarks(in_order(nodes), earmarks)
            if len(request.bundles) > 1:
                nodes = self._index.free().covering(request.total, nodes)
                roomy = self._beside_earmarks(in_order(nodes), earmarks)
        else:
            return None
        strategy = request.need["strategy"]
        if request.most == len(request.bundles):
            return fit(request.bundles, strategy, pools, roomy)
        return fit_most(request.bundles[0], len(request.bundles), request.most, strategy, list(pools))

    def fit_alone(self, request: Request, held: list[Allocation]) -> tuple[Selector, Plan] | None:
        """The first selector under which the request would fit if only `held` were taken."""
        for selector in request.need["selectors"]:
            roomy: Pools | None = None
            if request.need["group"] is not None:
                pools = self._bundles(request, selector)
            else:
                nodes = _fitting_any(self._index.total, request, self._allowed(request, selector))
                pools = self._with_future_nodes(nodes, request, selector)
                if len(request.bundles) > 1:
                    nodes = self._index.total.covering(request.total, nodes)
                    roomy = _emptied(self._with_future_nodes(nodes, request, selector), held)
            if plan := fit(request.bundles, request.need["strategy"], _emptied(pools, held), roomy):
                return selector, plan
        return None

    def fit_beside_old_holders(
        self, request: Request, selector: Selector, preferred: Iterable[str], old_s: float
    ) -> Plan | None:
        """As it would fit if only what was placed until `old_s` stayed, on the `preferred` nodes first."""
        index = self._index
        nodes, first = (
            _fitting_any(index.total, request, self._allowed(request, selector)),
            index.set_of(preferred),
        )

        def pools(among: NodeSet) -> Pools:
            for node in itertools.chain(
                index.oldest_first(among & first), index.oldest_first(among & ~first)
            ):
                self.reviewed_nodes += 1
                yield (node, None), _without_young_holders(node, old_s)

        roomy = pools(index.total.covering(request.total, nodes))
        return fit(request.bundles, request.need["strategy"], pools(nodes), roomy)

    def roomiest(self, request: Request, selector: Selector) -> list[Pool]:
        """Pools that include, for each resource of the request, the one with most of it free."""
        if request.need["group"] is not None:
            return [pool for _, pool in self._bundles(request, selector)]
        nodes = self._index.free().roomiest(request.total, self._allowed(request, selector))
        return [node.pool for node in self._index.oldest_first(nodes)]

    def _allowed(self, request: Request, selector: Selector) -> NodeSet:
        nodes = self._index.matching(selector)
        return nodes & ~self._index.set_of(request.avoids) if request.avoids else nodes

    def _worth_trying(self, request: Request, selector: Selector, earmarks: Sequence[Earmark]) -> NodeSet:
        """The nodes with room for one of its bundles, or none if all of them together have too little."""
        free, nodes = self._index.free(), 0
        for bundle in request.kinds:
            # Free resources come before labels: that is cheaper to ask, and a full cluster has none.
            if not (fitting := free.fitting(bundle, EVERY_NODE)):
                continue
            fitting &= self._allowed(request, selector)
            for earmark in earmarks if fitting else ():
                if len(earmark.by_node) >= _WIDE_EARMARK_NODES:
                    fitting = earmark.leaving_room_for(bundle, fitting)
            nodes |= fitting
        if nodes and len(request.bundles) > 1:
            too_few = request.need["strategy"] == "STRICT_SPREAD" and nodes.bit_count() < len(request.bundles)
            if too_few or any(free.amount(name).sum(nodes) < units for name, units in request.total.items()):
                return 0
        return nodes

    def _beside_earmarks(self, nodes: Iterable[NodeEntry], earmarks: Sequence[Earmark]) -> Pools:
        for node in nodes:
            if node.id in self._unreachable:
                continue
            pool = node.pool
            if marked := [earmark.by_node[node.id] for earmark in earmarks if node.id in earmark.by_node]:
                pool = pool.copy()
                for name, units in itertools.chain.from_iterable(amounts.items() for amounts in marked):
                    pool.free[name] = max(0, pool.free[name] - units)
            yield (node, None), pool

    def _with_future_nodes(self, nodes: NodeSet, request: Request, selector: Selector) -> Pools:
        for node in self._index.oldest_first(nodes):
            yield (node, None), node.pool
        for node in future_nodes(self._state, len(request.bundles)):
            if matches(selector, node.spec["labels"]):
                yield (node, None), node.pool

    def _bundles(self, request: Request, selector: Selector) -> Pools:
        group, wanted = self._state.groups[request.need["group"] or ""], request.need["bundle"]
        for index in sorted(group.places) if wanted is None else {wanted} & group.places.keys():
            node = group.places[index].node
            if not node.draining and matches(selector, node.spec["labels"]):
                yield (node, index), group.pools[index]


def _fitting_any(room: ResourceIndex, request: Request, among: NodeSet) -> NodeSet:
    nodes = 0
    for bundle in request.kinds:
        nodes |= room.fitting(bundle, among)
    return nodes


def _without_young_holders(node: NodeEntry, old_s: float) -> Pool:
    young = [place for place in node.places if place.since_s > old_s]
    pool = node.pool.copy() if young else node.pool
    for place in young:
        pool.give_back(place.grant)
    return pool


def _emptied(sites: Pools, held: list[Allocation]) -> Iterator[tuple[Site, Pool]]:
    """The pools as they would be if only `held` were taken."""
    grants: dict[int, list[Grant]] = {}
    for place in held:
        grants.setdefault(id(place.source), []).append(place.grant)
    for site, pool in sites:
        empty = Pool(pool.total)
        for grant in grants.get(id(pool), ()):
            empty.take(grant)
        yield site, empty
