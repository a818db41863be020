"""Which nodes the waiting requests call for, by the scheduler's own fit test."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from actorrt.engines.node_types import NodeType
from actorrt.resources.fit import fit, fit_most
from actorrt.resources.pool import Grant, Pool, planned_node
from actorrt.resources.quantities import DEVICE_RESOURCES, Bundle, request_bundle, total_of
from actorrt.resources.selectors import Selector, matches
from actorrt.wire.specs import Wanted

_LOOK_AHEAD_BUNDLES_MAX = 256


@dataclass(eq=False)
class Site:
    """A node that is there, on its way, or only thought of."""

    pool: Pool
    labels: Mapping[str, str]
    node_id: str | None = None
    new_type: NodeType | None = None
    wanted_by: list[str] = field(default_factory=list)


def planned_site(node_type: NodeType) -> Site:
    return Site(Pool(planned_node(request_bundle(None, None, node_type.resources))), node_type.labels)


class Packer:
    def __init__(
        self, sites: list[Site], room: Sequence[tuple[NodeType, int]], failures: Mapping[str, int]
    ) -> None:
        """`room` is how many more nodes of each type may be launched. Types with `failures` come last."""
        self._failures = failures
        self.sites = sites
        self._types = {node_type.name: node_type for node_type, _ in room}
        self._room = {node_type.name: count for node_type, count in room}

    def pack(self, requests: Sequence[Wanted]) -> list[Site]:
        """Oldest first, as the head would. Returns the nodes to launch."""
        for index, request in enumerate(requests):
            for selector in request["selectors"]:
                if self._place(request, selector, requests[index:]):
                    break
        return [site for site in self.sites if site.new_type]

    def _place(self, request: Wanted, selector: Selector, queue: Sequence[Wanted]) -> bool:
        sites = [s for s in self.sites if matches(selector, s.labels) and s.node_id not in request["avoids"]]
        best = self._fit(request, sites)
        if len(best) < request["most"]:
            types = [
                t for t in self._types.values() if self._room[t.name] > 0 and matches(selector, t.labels)
            ]
            types.sort(key=lambda it: (self._failures.get(it.name, 0), _preference(it, request, queue)))
            for node_type in types:
                for _ in range(min(self._room[node_type.name], request["most"])):
                    sites.append(site := planned_site(node_type))
                    site.new_type = node_type
                    if len(plan := self._fit(request, sites)) > len(best):
                        best = plan
                    if len(best) == request["most"]:
                        break
                if len(best) == request["most"]:
                    break
        for site, grant in best:
            site.pool.take(grant)
            site.wanted_by.append(request["title"])
            if site.new_type and site not in self.sites:
                self.sites.append(site)
                self._room[site.new_type.name] -= 1
        return bool(best)

    @staticmethod
    def _fit(request: Wanted, sites: list[Site]) -> list[tuple[Site, Grant]]:
        bundles, pools = request["bundles"], [(site, site.pool) for site in sites]
        strategy = "PACK" if request["strategy"] == "SPREAD" else request["strategy"]  # A wish buys no node.
        if request["most"] > len(bundles):
            return fit_most(bundles[0], len(bundles), request["most"], strategy, pools) or []
        return fit(bundles, strategy, pools) or []


def _preference(node_type: NodeType, request: Wanted, queue: Sequence[Wanted]) -> tuple[object, ...]:
    """No accelerators for work that has no use for them; then the most work a node; then the smallest."""
    wanted = total_of(request["bundles"])
    wastes = any(node_type.resources.get(name) and name not in wanted for name in DEVICE_RESOURCES)
    pool, taken = planned_site(node_type).pool, 0
    for bundle in _bundles_for_one_node(node_type, queue):
        if (grant := pool.find(bundle)) is not None:
            pool.take(grant)
            taken += 1
    sizes = [node_type.resources.get(name, 0) for name in (*DEVICE_RESOURCES, "CPU", "memory")]
    return wastes, -taken, sizes, node_type.name


def _bundles_for_one_node(node_type: NodeType, queue: Sequence[Wanted]) -> list[Bundle]:
    bundles: list[Bundle] = []
    for request in queue:
        if any(matches(selector, node_type.labels) for selector in request["selectors"]):
            whole = request["bundles"] + request["bundles"][:1] * (request["most"] - len(request["bundles"]))
            bundles += whole[:1] if request["strategy"] == "STRICT_SPREAD" else whole
        if len(bundles) >= _LOOK_AHEAD_BUNDLES_MAX:
            break
    return bundles
