"""Asks for the workers of tasks back when other work needs their resources.

A lease is an actor whose spec has the key "lease". Only its holder knows whether it is running a task, so
the head asks, and the holder ends it. The worker is told too, in case its holder is suspended. Nothing
here is journaled: a new head asks again.
"""

from actorrt.head.effects import Effects
from actorrt.head.entries import ActorEntry
from actorrt.head.placement.placer import Placer
from actorrt.head.placement.request import Request
from actorrt.head.state import ClusterState
from actorrt.resources.selectors import matches
from actorrt.wire import messages as m


class Leases:
    def __init__(self, state: ClusterState, effects: Effects, placer: Placer) -> None:
        self._state = state
        self._effects = effects
        self._placer = placer
        self._asked: dict[str, bool] = {}  # By lease: whether it was asked to give way at once.

    def review(self) -> None:
        """Call this when the queue has been gone through."""
        leases, requests = self._state.leases, self._placer.fronts()
        self._asked = {actor_id: at_once for actor_id, at_once in self._asked.items() if actor_id in leases}
        for lease in leases.values():
            if lease.place is None or lease.doom:
                continue
            if lease.place.node.draining:
                self._ask(lease, at_once=True)
            elif lease.id not in self._asked and any(_is_in_the_way(lease, it) for it in requests):
                self._ask(lease, at_once=False)

    def ask_again(self) -> None:
        """A client has connected again, and may have missed its messages."""
        self._asked.clear()
        self.review()

    def is_backlog(self, requester: ActorEntry) -> bool:
        """Whether it asks for one more worker for tasks that already have some."""
        lease = requester.spec.get("lease")
        others = self._state.leases.values() if lease else ()
        return any(it.place and it.spec["lease"] == lease for it in others)

    def _ask(self, lease: ActorEntry, *, at_once: bool) -> None:
        if self._asked.get(lease.id) != at_once:
            self._asked[lease.id] = at_once
            assert lease.place is not None
            for peer in (lease.spec["lease"]["holder"], lease.place.node.id):
                self._effects.send(peer, m.GiveWay(lease.id, at_once))


def _is_in_the_way(lease: ActorEntry, request: Request) -> bool:
    """Whether the lease holds something that the request is short of, at a place that would suit it."""
    place, requester = lease.place, request.requester
    assert place is not None
    if isinstance(requester, ActorEntry) and requester.spec.get("lease") == lease.spec["lease"]:
        return False
    return (
        request.need["group"] == lease.need["group"]
        and any(_is_short_of(name, request, lease) for name in place.grant["amounts"])
        and any(matches(selector, place.node.spec["labels"]) for selector in request.need["selectors"])
    )


def _is_short_of(name: str, request: Request, lease: ActorEntry) -> bool:
    assert lease.place is not None
    pool = lease.place.source
    if len(request.bundles) > 1:
        return pool.free[name] < request.total.get(name, 0)
    return name in request.total and pool.find({name: request.total[name]}) is None
