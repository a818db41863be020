"""The queue of placement requests: who goes next, and why the others wait."""

import heapq
import itertools
from collections import OrderedDict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from actorrt.head.entries import ActorEntry, Allocation, GroupEntry
from actorrt.head.placement import explain
from actorrt.head.placement.expected_nodes import future_nodes
from actorrt.head.placement.node_search import NodeSearch
from actorrt.head.placement.request import Earmark, Plan, Request
from actorrt.head.records import GroupAdded
from actorrt.head.state import ClusterState
from actorrt.resources.selectors import Selector
from actorrt.wire.schemas import Wanted

WANTED_MAX = 1000
REVIEWED_NODES_MAX = 2_000  # Once a review of earmarks has looked at so many, the rest wait for the next.


class Placed(NamedTuple):
    requester: ActorEntry | GroupEntry
    plan: Plan


class Rejected(NamedTuple):
    requester: ActorEntry | GroupEntry
    reason: str


class Placer:
    def __init__(self, state: ClusterState) -> None:
        # A plain dict is slow to give its first entry once many were removed from its front.
        self.requests: OrderedDict[str, Request] = OrderedDict()
        self.unreachable: set[str] = set()  # Nodes that get nothing until they reconnect.
        self._state = state
        self._search = NodeSearch(state, self.unreachable)
        self._shapes: dict[str, OrderedDict[str, Request]] = {}
        self._fronts: dict[str, Request] = {}  # By shape: its oldest request.
        self._young: OrderedDict[str, Request] = OrderedDict()  # Not yet given out by `newly_old`.
        self._feasible: dict[str, tuple[Selector, Earmark]] = {}  # By shape: how it would fit if alone.
        self._earmarks: list[Earmark] = []
        self._earmarkers: list[Request] = []
        self._review_from = 0  # The number of a request.
        self._numbers = itertools.count()

    def submit(self, requester: ActorEntry | GroupEntry, now_s: float) -> bool:
        """Returns whether there is anything new to decide: not if it only queues behind one of its shape."""
        replaces = requester.id in self.requests
        self.withdraw(requester.id)
        request = Request(requester, self._held_by_creators(requester), next(self._numbers), now_s)
        self.requests[requester.id] = self._young[requester.id] = request
        if request.shape not in self._shapes:
            self._shapes[request.shape], self._fronts[request.shape] = OrderedDict(), request
        self._shapes[request.shape][requester.id] = request
        return replaces or self._fronts[request.shape] is request

    def withdraw(self, requester_id: str) -> None:
        if request := self.requests.pop(requester_id, None):
            self._young.pop(requester_id, None)
            queue = self._shapes[request.shape]
            del queue[requester_id]
            if queue:
                self._fronts[request.shape] = next(iter(queue.values()))
            else:
                del self._shapes[request.shape], self._fronts[request.shape]
                self._feasible.pop(request.shape, None)

    def newly_old(self, since_s: float) -> list[Request]:
        """Those that have waited since then or longer, oldest first. Each is returned once."""
        old = [*itertools.takewhile(lambda request: request.since_s <= since_s, self._young.values())]
        for request in old:
            del self._young[request.requester.id]
        return old

    def fronts(self) -> Collection[Request]:
        """The oldest request of each shape."""
        return self._fronts.values()

    def is_feasible(self, request: Request) -> bool:
        return request.shape in self._feasible

    def fits_beside(self, request: Request, held: list[Allocation]) -> bool:
        """Whether it would fit if only `held` were taken, counting nodes that may yet join."""
        return self._search.fit_alone(request, held) is not None

    def fit_elsewhere(self, group: GroupEntry, indexes: list[int], avoided: list[str]) -> Plan | None:
        """Where these bundles of a group could be now, beside what waiting requests have earmarked."""
        need = group.need.copy()
        need["bundles"], need["least"] = [need["bundles"][index] for index in indexes], 0
        request = Request(GroupEntry(GroupAdded(group.id, group.creator, need)), [], 0, 0.0)
        taken = group.places.values() if need["strategy"] == "STRICT_SPREAD" else ()
        request.avoids = [*avoided, *(place.node.id for place in taken)]
        feasible = self._search.fit_alone(request, [])
        return self._search.fit_now(request, feasible[0], self._earmarks) if feasible else None

    def on_sites_changed(self) -> None:
        """Nodes or bundles came or went, so what could ever fit must be judged again."""
        self._feasible.clear()
        for request in self._fronts.values():
            request.earmark = None

    def on_bundles_placed(self) -> None:
        """Only what waits for a group has new sites to consider."""
        for shape in [shape for shape in self._feasible if self._fronts[shape].need["group"] is not None]:
            del self._feasible[shape]

    def move_earmarks(self, now_s: float) -> bool:
        """Move earmarks away from nodes whose work does not end. Returns whether any has moved.

        Work that was placed before the middle of a request's wait is assumed to stay. So the longer a
        request waits, the more nodes whose work does end become candidates.
        """
        moved, enough = False, self._search.reviewed_nodes + REVIEWED_NODES_MAX
        for request in sorted(self._earmarkers, key=lambda request: request.number < self._review_from):
            if request.requester.id not in self.requests or request.shape not in self._feasible:
                continue
            if self._search.reviewed_nodes >= enough:
                self._review_from = request.number
                break
            selector, ideal = self._feasible[request.shape]
            current, old_s = (request.earmark or ideal).by_node.keys(), (request.since_s + now_s) / 2
            plan = self._search.fit_beside_old_holders(request, selector, current, old_s)
            if plan and {node.id for (node, _), _ in plan} != current:
                request.earmark, moved = Earmark(plan, self._state.index), True
        return moved

    def decide(self) -> Iterator[Placed | Rejected]:
        """Go through the queue, oldest first. Apply each decision before taking the next."""
        self._earmarks, self._earmarkers = [], []
        fronts = [(request.number, shape) for shape, request in self._fronts.items()]
        heapq.heapify(fronts)
        while fronts:
            shape = heapq.heappop(fronts)[1]
            if (request := self._fronts.get(shape)) and (decision := self._try(request)):
                self.withdraw(request.requester.id)
                yield decision
                if shape in self._fronts:
                    heapq.heappush(fronts, (self._fronts[shape].number, shape))

    def _try(self, request: Request) -> Placed | Rejected | None:
        requester, selectors = request.requester, request.need["selectors"]
        # A creator that holds resources may need this request before it can give them up.
        earmarks = () if request.held else self._earmarks
        if len(selectors) == 1 and (plan := self._search.fit_now(request, selectors[0], earmarks)):
            return Placed(requester, plan)
        if request.shape not in self._feasible:
            own = [*requester.places.values()] if isinstance(requester, GroupEntry) else []
            if not (feasible := self._search.fit_alone(request, request.held + own)):
                if request.is_growth or self._awaits_bundles(request):
                    return None
                return Rejected(requester, self._why_never(request))
            self._feasible[request.shape] = feasible[0], Earmark(feasible[1], self._state.index)
        selector, ideal = self._feasible[request.shape]
        if len(selectors) > 1 and (plan := self._search.fit_now(request, selector, earmarks)):
            return Placed(requester, plan)
        if request.need["group"] is None and not request.is_growth:
            self._earmarkers.append(request)
            self._earmarks.append(request.earmark or ideal)
        return None

    def _held_by_creators(self, requester: ActorEntry | GroupEntry) -> list[Allocation]:
        """What the requester's creators hold. That is never freed for it, since it dies with them."""
        held: dict[Allocation, None] = {}
        child: ActorEntry | GroupEntry = requester
        while isinstance(child, GroupEntry) or not child.spec["detached"]:
            if (creator := self._state.creator_actor(child.creator)) is None:
                break
            if creator.place and creator.place.grant["amounts"]:
                held[creator.place] = None
            if group := self._state.groups.get(creator.need["group"] or ""):
                held |= dict.fromkeys(group.places.values())
            child = creator
        return [*held]

    def _awaits_bundles(self, request: Request) -> bool:
        """Whether its group is about to have bundles that were lost, or are on a draining node, again."""
        group = self._state.groups.get(request.need["group"] or "")
        if group is None or group.abandoned:
            return False
        return group.id in self.requests or any(place.node.draining for place in group.places.values())

    def _why_never(self, request: Request) -> str:
        requester, need = request.requester, request.need
        asked = explain.asked(requester.title, request.bundles, need)
        if request.held and self._search.fit_alone(request, []):
            within_group = need["group"] is not None
            held = [p.grant["amounts"] for p in request.held if (p.bundle is not None) == within_group]
            return explain.held_by_creator(asked, held)
        if need["group"] is not None:
            return explain.beyond_group(asked, self._state.groups[need["group"]], need["bundle"])
        nodes = [node for node in self._state.nodes.values() if not node.draining]
        if request.avoids:
            return f"{asked} again, but with STRICT_SPREAD no node is left for that. Add one."
        if (
            isinstance(requester, GroupEntry)
            and requester.places
            and self._search.fit_alone(request, request.held)
        ):
            return f"{asked} again, but its other bundles leave no room for that. Add a node."
        nodes += future_nodes(self._state, len(request.bundles))
        return explain.beyond_cluster(asked, request.bundles, need, nodes)

    def wanted(self) -> list[Wanted]:
        """The oldest requests that a new node could meet."""
        requests = (request for request in self.requests.values() if request.need["group"] is None)
        return [self._as_wanted(request) for request in itertools.islice(requests, WANTED_MAX)]

    def _as_wanted(self, request: Request) -> Wanted:
        selector, ideal = self._feasible.get(request.shape) or (request.need["selectors"][0], None)
        earmarks = not request.is_growth and self._fronts[request.shape] is request
        return {
            "title": request.requester.title,
            "bundles": request.bundles,
            "most": request.most,
            "strategy": request.need["strategy"],
            "selector": selector,
            "avoids": request.avoids,
            "earmarks": earmark.by_node if earmarks and (earmark := request.earmark or ideal) else {},
        }

    def why_waiting(self, request: Request) -> str:
        return _reason(request, *self._obstacle(request))

    def queue(self) -> Iterator[tuple[Request, str]]:
        """All that waits now, and why. It may be read later, whatever has happened since."""
        obstacles = {shape: self._obstacle(request) for shape, request in self._fronts.items()}
        return (
            (request, _reason(request, *obstacles[request.shape])) for request in list(self.requests.values())
        )

    def _obstacle(self, request: Request) -> tuple[Request | None, str]:
        """The older request that this one may be waiting behind, and the text for why else it waits."""
        if request.is_growth:
            return None, f" to grow by, up to {request.most} times, and takes that whenever it is free."
        if request.shape not in self._feasible:
            return None, ", and waits for nodes or bundles to come back."
        selector, ideal = self._feasible[request.shape]
        if not ideal.by_node.keys() <= self._state.nodes.keys():
            return None, ", and waits for a node that is expected or can be launched."
        rivals = self._earmarkers if self._search.fit_now(request, selector, ()) else []
        rival = next((older for older in rivals if request.total.keys() & older.total.keys()), None)
        return rival, explain.busy(request.bundles, self._search.roomiest(request, selector))


def _reason(request: Request, rival: Request | None, otherwise: str) -> str:
    asked = explain.asked(request.requester.title, request.bundles, request.need)
    if rival and rival.number < request.number:
        return f"{asked}, and waits behind {rival.requester.title}, which asked earlier."
    return asked + otherwise
