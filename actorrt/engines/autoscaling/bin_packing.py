"""Which nodes the waiting requests call for, by the scheduler's own fit test."""

import bisect
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from actorrt.engines.autoscaling.node_types import NodeType
from actorrt.resources.fit import fit, fit_most
from actorrt.resources.pool import Grant, Pool, planned_node
from actorrt.resources.quantities import DEVICE_RESOURCES, Bundle, request_bundle, total_of
from actorrt.resources.selectors import matches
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


Plan = list[tuple[Site, Grant]]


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
        self._passed: dict[str, int] = {}  # By shape: how many of the first sites have no room for it.

    def pack(self, requests: Sequence[Wanted]) -> list[Site]:
        """Oldest first, as the head would. Returns the nodes to launch."""
        hopeless: set[str] = set()
        for index, request in enumerate(requests):
            shape = repr([request["bundles"], request["most"], request["strategy"], request["selector"]])
            shape += repr(request["avoids"])
            plan = [] if shape in hopeless else self._plan(request, shape, requests[index:])
            for site, grant in plan:
                if site.new_type and not site.wanted_by:
                    self.sites.append(site)
                    self._room[site.new_type.name] -= 1
                site.pool.take(grant)
                site.wanted_by.append(request["title"])
            if not plan:
                hopeless.add(shape)
                self._earmark(request)
        return [site for site in self.sites if site.new_type]

    def _plan(self, request: Wanted, shape: str, queue: Sequence[Wanted]) -> Plan:
        first = self._passed.get(shape, 0)
        while first < len(self.sites) and not _is_of_use(self.sites[first], request):
            first += 1
        self._passed[shape] = first
        useful, again = itertools.tee(site for site in self.sites[first:] if _is_of_use(site, request))
        if len(best := _fit(request, useful)) == request["most"]:
            return best
        sites = list(again)
        types = [t for t in self._types.values() if self._room[t.name] > 0]
        types = [t for t in types if _is_of_use(planned_site(t), request)]
        types.sort(key=lambda it: (self._failures.get(it.name, 0), _preference(it, request, queue)))
        for node_type in types:
            known = len(sites)
            for _ in range(min(self._room[node_type.name], request["most"])):
                sites.append(site := planned_site(node_type))
                site.new_type = node_type
            if (size := len(_fit(request, sites))) > len(best):
                best = _fit_on_fewest(request, size, sites, known)
            if len(best) == request["most"]:
                break
        return best

    def _earmark(self, request: Wanted) -> None:
        """It has to wait for these nodes, so they stay, and are of no use to younger requests."""
        for site in self.sites if request["earmarks"] else ():
            if site.node_id in request["earmarks"]:
                site.wanted_by.append(request["title"])
                for name, units in request["earmarks"][site.node_id].items():
                    site.pool.free[name] = max(0, site.pool.free[name] - units)


def _is_of_use(site: Site, request: Wanted) -> bool:
    if site.node_id in request["avoids"] or not matches(request["selector"], site.labels):
        return False
    return any(site.pool.find(bundle) is not None for bundle, _ in itertools.groupby(request["bundles"]))


def _fit(request: Wanted, sites: Iterable[Site]) -> Plan:
    bundles, pools = request["bundles"], ((site, site.pool) for site in sites)
    strategy = "PACK" if request["strategy"] == "SPREAD" else request["strategy"]  # A wish buys no node.
    if request["most"] > len(bundles):
        return fit_most(bundles[0], len(bundles), request["most"], strategy, list(pools)) or []
    return fit(bundles, strategy, pools) or []


def _fit_on_fewest(request: Wanted, size: int, sites: list[Site], too_few: int) -> Plan:
    """`size` bundles, which do fit on all of `sites`, on as few of the first as will do."""
    rigid: Wanted = {**request, "bundles": _bundles_of(request)[:size], "most": size}
    count = bisect.bisect_left(
        range(len(sites)), True, too_few + 1, key=lambda count: bool(_fit(rigid, sites[:count]))
    )
    return _fit(rigid, sites[:count])


def _bundles_of(request: Wanted) -> list[Bundle]:
    return request["bundles"] + request["bundles"][:1] * (request["most"] - len(request["bundles"]))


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
        if matches(request["selector"], node_type.labels):
            whole = _bundles_of(request)
            bundles += whole[:1] if request["strategy"] == "STRICT_SPREAD" else whole
        if len(bundles) >= _LOOK_AHEAD_BUNDLES_MAX:
            break
    return bundles
