"""The queue of placement requests: who goes next, where, and why the others wait."""

import heapq
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from actorrt.head import explain
from actorrt.head.prospects import imagined_nodes
from actorrt.head.state import Actor, ClusterState, Group, Node, Place
from actorrt.resources.fit import fit, fit_most
from actorrt.resources.labels import AGENT_LABEL, SPARK_DRIVER_LABEL
from actorrt.resources.pool import Grant, Pool
from actorrt.resources.quantities import Bundle, total_of
from actorrt.resources.selectors import Selector, matches
from actorrt.wire.specs import Wanted

WANTED_MAX = 1000

Site = tuple[Node, int | None]  # A node, and a bundle of the requester's group on it.
Plan = list[tuple[Site, Grant]]


class Placed(NamedTuple):
    requester: Actor | Group
    plan: Plan


class Refused(NamedTuple):
    requester: Actor | Group
    reason: str


class Request:
    __slots__ = ("bundles", "earmark", "held", "is_growth", "most", "number", "requester", "shape", "since_s")

    def __init__(self, requester: Actor | Group, held: list[Place], number: int, since_s: float) -> None:
        self.requester = requester
        self.held = held  # By its creator, and by that one's creators.
        self.earmark: Plan | None = None  # Once a better place to wait for is known.
        self.number = number
        self.since_s = since_s
        bundles = requester.need["bundles"]
        self.bundles = (
            [bundles[i] for i in requester.missing_bundles()] if isinstance(requester, Group) else bundles
        )
        self.most = len(self.bundles)
        self.is_growth = False  # It takes what is free, and neither earmarks nor is refused.
        if isinstance(requester, Group) and (least := requester.need.get("least")):
            self.bundles = self.bundles[: 1 if requester.places else least]
            self.is_growth = len(requester.places) >= least
        # Requests of one shape fit alike, so only the oldest of each is tried.
        unique = requester.id if isinstance(requester, Group) and requester.places else None
        self.shape = repr((requester.need, unique, requester.creator if held else None))


class Placer:
    def __init__(self, state: ClusterState) -> None:
        self.requests: dict[str, Request] = {}
        self.unreachable: set[str] = set()  # Nodes that get nothing until they reconnect.
        self._state = state
        self._shapes: dict[str, dict[str, Request]] = {}
        self._feasible: dict[str, tuple[Selector, Plan]] = {}  # By shape: how it would fit if alone.
        self._earmarks: dict[str, Bundle] = {}
        self._earmarkers: list[Request] = []
        self._numbers = itertools.count()

    def submit(self, requester: Actor | Group, now_s: float) -> None:
        self.withdraw(requester.id)
        request = Request(requester, self._held_by_creators(requester), next(self._numbers), now_s)
        self.requests[requester.id] = request
        self._shapes.setdefault(request.shape, {})[requester.id] = request

    def withdraw(self, requester_id: str) -> None:
        if request := self.requests.pop(requester_id, None):
            del self._shapes[request.shape][requester_id]
            if not self._shapes[request.shape]:
                del self._shapes[request.shape]
                self._feasible.pop(request.shape, None)

    def on_sites_changed(self) -> None:
        """Nodes or bundles came or went, so what could ever fit must be judged again."""
        self._feasible.clear()
        for request in self.requests.values():
            request.earmark = None

    def on_bundles_placed(self) -> None:
        """Only what waits for a group has new sites to consider."""
        for shape in [shape for shape, (_, plan) in self._feasible.items() if plan[0][0][1] is not None]:
            del self._feasible[shape]

    def move_earmarks(self, now_s: float) -> bool:
        """Stop waiting on nodes whose holders do not end. Returns whether any earmark has moved.

        A holder counts as staying once it is half as old as the wait, so that in time any node whose
        work does turn over comes to qualify.
        """
        moved, places = False, [*self._state.places()] if self._earmarkers else []
        for request in self._earmarkers:
            if request.requester.id not in self.requests or request.shape not in self._feasible:
                continue
            staying = [place for place in places if place.since_s <= (request.since_s + now_s) / 2]
            selector, ideal = self._feasible[request.shape]
            current = {site for site, _ in request.earmark or ideal}
            sites = sorted(self._sites(request, selector), key=lambda entry: entry[0] not in current)
            plan = fit(request.bundles, request.requester.need["strategy"], _emptied(sites, staying))
            if plan and {site for site, _ in plan} != current:
                request.earmark, moved = plan, True
        return moved

    def decide(self) -> Iterator[Placed | Refused]:
        """Go through the queue, oldest first. Apply each decision before taking the next."""
        self._earmarks, self._earmarkers = {}, []
        fronts = [(next(iter(queue.values())).number, shape) for shape, queue in self._shapes.items()]
        heapq.heapify(fronts)
        while fronts:
            shape = heapq.heappop(fronts)[1]
            if shape not in self._shapes:
                continue
            request = next(iter(self._shapes[shape].values()))
            if decision := self._try(request):
                self.withdraw(request.requester.id)
                yield decision
                if shape in self._shapes:
                    heapq.heappush(fronts, (next(iter(self._shapes[shape].values())).number, shape))

    def _try(self, request: Request) -> Placed | Refused | None:
        requester, need = request.requester, request.requester.need
        if len(need["selectors"]) == 1 and (plan := self._fit_now(request, need["selectors"][0])):
            return Placed(requester, plan)
        if request.shape not in self._feasible:
            own = [*requester.places.values()] if isinstance(requester, Group) else []
            if not (feasible := self._fit_alone(request, request.held + own)):
                if request.is_growth:
                    return None
                return None if self._awaits_bundles(request) else Refused(requester, self._why_never(request))
            self._feasible[request.shape] = feasible
        selector, ideal = self._feasible[request.shape]
        if len(need["selectors"]) > 1 and (plan := self._fit_now(request, selector)):
            return Placed(requester, plan)
        if need["group"] is None and not request.is_growth:
            self._earmarkers.append(request)
            _add_earmarks(self._earmarks, request.earmark or ideal)
        return None

    def _fit_now(self, request: Request, selector: Selector, *, yielding: bool = True) -> Plan | None:
        pools: Iterable[tuple[Site, Pool]] = (
            (site, self._beside_earmark(request, site, pool) if yielding else pool)
            for site, pool in self._sites(request, selector)
            if site[0].id not in self.unreachable
        )
        if not any(request.bundles):
            pools = sorted(pools, key=lambda entry: _load(entry[0][0]))
        strategy = request.requester.need["strategy"]
        if request.most == len(request.bundles):
            return fit(request.bundles, strategy, pools)
        return fit_most(request.bundles[0], len(request.bundles), request.most, strategy, list(pools))

    def _beside_earmark(self, request: Request, site: Site, pool: Pool) -> Pool:
        # A creator that holds resources may need this request before it can give them up.
        if request.held or site[1] is not None or site[0].id not in self._earmarks:
            return pool
        pool = pool.copy()
        for name, units in self._earmarks[site[0].id].items():
            pool.free[name] = max(0, pool.free[name] - units)
        return pool

    def _fit_alone(self, request: Request, held: list[Place]) -> tuple[Selector, Plan] | None:
        """The first selector under which the request would fit if only `held` were taken."""
        for selector in request.requester.need["selectors"]:
            pools = _emptied(self._sites(request, selector, imagining=True), held)
            if plan := fit(request.bundles, request.requester.need["strategy"], pools):
                return selector, plan
        return None

    def _sites(
        self, request: Request, selector: Selector, *, imagining: bool = False
    ) -> Iterator[tuple[Site, Pool]]:
        requester, need = request.requester, request.requester.need
        sites: Iterable[tuple[Site, Pool]]
        if need["group"] is None:
            imagined = imagined_nodes(self._state, len(request.bundles)) if imagining else ()
            nodes, taken = itertools.chain(self._state.nodes.values(), imagined), _avoided(requester)
            sites = (((node, None), node.pool) for node in nodes if node.id not in taken)
        else:
            group = self._state.groups[need["group"]]
            indexes = (
                sorted(group.places) if need["bundle"] is None else {need["bundle"]} & group.places.keys()
            )
            sites = (((group.places[index].node, index), group.pools[index]) for index in indexes)
        for site, pool in sites:
            if not site[0].draining and matches(selector, site[0].spec["labels"]):
                yield site, pool

    def _held_by_creators(self, requester: Actor | Group) -> list[Place]:
        """What cannot be freed while the requester lives, since it dies with its creators."""
        held: list[Place] = []
        child: Actor | Group = requester
        while isinstance(child, Group) or not child.spec["detached"]:
            if (creator := self._state.creator_actor(child.creator)) is None:
                break
            if creator.place and creator.place.grant["amounts"]:
                held.append(creator.place)
            if group := self._state.groups.get(creator.need["group"] or ""):
                held += [place for place in group.places.values() if place not in held]
            child = creator
        return held

    def _awaits_bundles(self, request: Request) -> bool:
        """Whether its group is about to have bundles that were lost, or are on a draining node, again."""
        group = self._state.groups.get(request.requester.need["group"] or "")
        if group is None or group.abandoned:
            return False
        return group.id in self.requests or any(place.node.draining for place in group.places.values())

    def _why_never(self, request: Request) -> str:
        need = request.requester.need
        asked = explain.asked(request.requester.title, request.bundles, need)
        if request.held and self._fit_alone(request, []):
            within_group = need["group"] is not None
            held = [p.grant["amounts"] for p in request.held if (p.bundle is not None) == within_group]
            return explain.held_by_creator(asked, held)
        if need["group"] is not None:
            return explain.beyond_group(asked, self._state.groups[need["group"]], need["bundle"])
        nodes = [node for node in self._state.nodes.values() if not node.draining]
        requester = request.requester
        if isinstance(requester, Group) and requester.places and need["strategy"] == "STRICT_SPREAD":
            return f"{asked} again, but with STRICT_SPREAD no node is left for that. Add one."
        if isinstance(requester, Group) and requester.places and self._fit_alone(request, request.held):
            return f"{asked} again, but its other bundles leave no room for that. Add a node."
        nodes += imagined_nodes(self._state, len(request.bundles))
        return explain.beyond_cluster(asked, request.bundles, need, nodes)

    def wanted(self) -> list[Wanted]:
        """The oldest requests that a new node could meet."""
        requests = (request for request in self.requests.values() if request.requester.need["group"] is None)
        return [self._as_wanted(request) for request in itertools.islice(requests, WANTED_MAX)]

    def _as_wanted(self, request: Request) -> Wanted:
        need, earmarks = request.requester.need, dict[str, Bundle]()
        selector, ideal = self._feasible.get(request.shape) or (need["selectors"][0], [])
        if not request.is_growth and next(iter(self._shapes[request.shape].values())) is request:
            _add_earmarks(earmarks, request.earmark or ideal)
        return {
            "title": request.requester.title,
            "bundles": request.bundles,
            "most": request.most,
            "strategy": need["strategy"],
            "selector": selector,
            "avoids": _avoided(request.requester),
            "earmarks": earmarks,
        }

    def why_waiting(self, request: Request) -> str:
        need = request.requester.need
        asked = explain.asked(request.requester.title, request.bundles, need)
        if request.is_growth:
            return f"{asked} to grow by, up to {request.most} times, and takes that whenever it is free."
        if request.shape not in self._feasible:
            return f"{asked}, and waits for nodes or bundles to come back."
        selector, ideal = self._feasible[request.shape]
        if any(node.id not in self._state.nodes for (node, _), _ in ideal):
            return f"{asked}, and waits for a node that is expected or can be launched."
        if self._fit_now(request, selector, yielding=False):
            wanted = total_of(request.bundles).keys()
            for older in self._earmarkers:
                if older.number < request.number and wanted & total_of(older.bundles).keys():
                    return f"{asked}, and waits behind {older.requester.title}, which asked earlier."
        return explain.busy(asked, request.bundles, [pool for _, pool in self._sites(request, selector)])


def _add_earmarks(earmarks: dict[str, Bundle], plan: Plan) -> None:
    for (node, _), grant in plan:
        earmarks[node.id] = total_of([earmarks.get(node.id, {}), grant["amounts"]])


def _avoided(requester: Actor | Group) -> list[str]:
    if isinstance(requester, Group) and requester.need["strategy"] == "STRICT_SPREAD":
        return [place.node.id for place in requester.places.values()]
    return []


def _load(node: Node) -> tuple[bool, int]:
    labels = node.spec["labels"]
    return AGENT_LABEL in labels or SPARK_DRIVER_LABEL in labels, len(node.actors)


def _emptied(sites: Iterable[tuple[Site, Pool]], held: list[Place]) -> Iterator[tuple[Site, Pool]]:
    """The pools as they would be if only `held` were taken."""
    grants: dict[int, list[Grant]] = {}
    for place in held:
        grants.setdefault(id(place.source), []).append(place.grant)
    for site, pool in sites:
        empty = Pool(pool.total)
        for grant in grants.get(id(pool), ()):
            empty.take(grant)
        yield site, empty
