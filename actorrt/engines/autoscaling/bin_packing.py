"""Works out which new nodes the waiting requests need, with the scheduler's own fit test."""

import bisect
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from actorrt.engines.autoscaling.node_types import NodeType
from actorrt.resources.fit import fit, fit_most
from actorrt.resources.pool import Grant, Pool, planned_node
from actorrt.resources.quantities import DEVICE_RESOURCES, Bundle, request_bundle, total_of
from actorrt.resources.selectors import matches
from actorrt.wire.schemas import Wanted

_LOOK_AHEAD_BUNDLES_MAX = 256


@dataclass(eq=False)
class Bin:
    """A node to pack requests onto. It is running, starting, or only planned."""

    pool: Pool
    labels: Mapping[str, str]
    node_id: str | None = None
    new_type: NodeType | None = None
    wanted_by: list[str] = field(default_factory=list)


Plan = list[tuple[Bin, Grant]]


def planned_bin(node_type: NodeType) -> Bin:
    return Bin(Pool(planned_node(request_bundle(None, None, node_type.resources))), node_type.labels)


class BinPacker:
    def __init__(
        self, bins: list[Bin], room: Sequence[tuple[NodeType, int]], failures: Mapping[str, int]
    ) -> None:
        """`room` is how many more nodes of each type may be launched. Types with `failures` come last."""
        self._failures = failures
        self.bins = bins
        self._types = {node_type.name: node_type for node_type, _ in room}
        self._room = {node_type.name: count for node_type, count in room}
        self._passed: dict[str, int] = {}  # For each shape of request, how many leading bins have no room.

    def pack(self, requests: Sequence[Wanted]) -> list[Bin]:
        """Place the requests oldest first, as the head would, and return the nodes to launch."""
        unplaceable: set[str] = set()
        for index, request in enumerate(requests):
            shape = repr([request["bundles"], request["most"], request["strategy"], request["selector"]])
            shape += repr(request["avoids"])
            plan = [] if shape in unplaceable else self._plan(request, shape, requests[index:])
            for candidate, grant in plan:
                if candidate.new_type and not candidate.wanted_by:
                    self.bins.append(candidate)
                    self._room[candidate.new_type.name] -= 1
                candidate.pool.take(grant)
                candidate.wanted_by.append(request["title"])
            if not plan:
                unplaceable.add(shape)
                self._earmark(request)
        return [candidate for candidate in self.bins if candidate.new_type]

    def _plan(self, request: Wanted, shape: str, queue: Sequence[Wanted]) -> Plan:
        first = self._passed.get(shape, 0)
        while first < len(self.bins) and not _is_of_use(self.bins[first], request):
            first += 1
        self._passed[shape] = first
        useful, again = itertools.tee(
            candidate for candidate in self.bins[first:] if _is_of_use(candidate, request)
        )
        if len(best := _fit(request, useful)) == request["most"]:
            return best
        bins = list(again)
        types = [t for t in self._types.values() if self._room[t.name] > 0]
        types = [t for t in types if _is_of_use(planned_bin(t), request)]
        types.sort(key=lambda it: (self._failures.get(it.name, 0), _preference(it, request, queue)))
        for node_type in types:
            known = len(bins)
            for _ in range(min(self._room[node_type.name], request["most"])):
                bins.append(candidate := planned_bin(node_type))
                candidate.new_type = node_type
            if (size := len(_fit(request, bins))) > len(best):
                best = _fit_on_fewest(request, size, bins, known)
            if len(best) == request["most"]:
                break
        return best

    def _earmark(self, request: Wanted) -> None:
        """Keep the nodes that this request waits for, and withhold their resources from younger ones."""
        for candidate in self.bins if request["earmarks"] else ():
            if candidate.node_id in request["earmarks"]:
                candidate.wanted_by.append(request["title"])
                for name, units in request["earmarks"][candidate.node_id].items():
                    candidate.pool.free[name] = max(0, candidate.pool.free[name] - units)


def _is_of_use(candidate: Bin, request: Wanted) -> bool:
    if candidate.node_id in request["avoids"] or not matches(request["selector"], candidate.labels):
        return False
    return any(candidate.pool.find(bundle) is not None for bundle, _ in itertools.groupby(request["bundles"]))


def _fit(request: Wanted, bins: Iterable[Bin]) -> Plan:
    bundles, pools = request["bundles"], ((candidate, candidate.pool) for candidate in bins)
    strategy = "PACK" if request["strategy"] == "SPREAD" else request["strategy"]  # It is only a preference.
    if request["most"] > len(bundles):
        return fit_most(bundles[0], len(bundles), request["most"], strategy, list(pools)) or []
    return fit(bundles, strategy, pools) or []


def _fit_on_fewest(request: Wanted, size: int, bins: list[Bin], too_few: int) -> Plan:
    """Place `size` bundles on the shortest prefix of `bins` that has room. The whole list must have room."""
    rigid: Wanted = {**request, "bundles": _bundles_of(request)[:size], "most": size}
    count = bisect.bisect_left(
        range(len(bins)), True, too_few + 1, key=lambda count: bool(_fit(rigid, bins[:count]))
    )
    return _fit(rigid, bins[:count])


def _bundles_of(request: Wanted) -> list[Bundle]:
    return request["bundles"] + request["bundles"][:1] * (request["most"] - len(request["bundles"]))


def _preference(node_type: NodeType, request: Wanted, queue: Sequence[Wanted]) -> tuple[object, ...]:
    """A sort key. It prefers no unused accelerators, then the most bundles per node, then the smallest."""
    wanted = total_of(request["bundles"])
    wastes = any(node_type.resources.get(name) and name not in wanted for name in DEVICE_RESOURCES)
    pool, taken = planned_bin(node_type).pool, 0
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
