"""Who waits for whom: cycles of calls, and programs that wait for resources that they hold themselves."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from actorrt.head.entries import ActorEntry, GroupEntry
from actorrt.head.placement import explain
from actorrt.head.placement.placer import Placer
from actorrt.head.placement.request import Request
from actorrt.head.state import ClusterState
from actorrt.wire.schemas import Waits, worker_id

Edge = tuple[str, list[Any]]  # A client, and one entry of what it waits on.


class Suspicion(NamedTuple):
    session_id: str
    subject: str  # The same for as long as it lasts.
    text: str
    clients: list[str]  # It is a deadlock if all of these are certain. If there are none, it cannot be known.
    is_whole_session: bool  # If so, the clients must have no other threads either.
    victim: Edge | Request | None


def _client(actor: ActorEntry) -> str:
    return worker_id(actor.id, actor.incarnation)


class WaitGraph:
    """The waits of the cluster at one moment. `work` counts roughly what examining them has cost."""

    def __init__(self, state: ClusterState, placer: Placer, reports: Mapping[str, Waits]) -> None:
        self.work = len(reports)
        self._state = state
        self._placer = placer
        self._reports = reports
        self._by_session: dict[str, list[ActorEntry | GroupEntry]] = {}

    def cycles(self) -> Iterator[Suspicion]:
        stuck, visited = self._waiting_on_each_other(), set()
        for client in stuck:
            path = []
            while client not in visited:
                visited.add(client)
                path.append(client)
                client = stuck[client][0]
            if client in path:
                yield self._suspect_cycle(path[path.index(client) :], stuck)

    def shortages(self, since_s: float) -> Iterator[Suspicion]:
        """Sessions whose request, waiting since `since_s`, needs resources that they hold themselves."""
        self.work += len(fronts := self._placer.fronts())
        for session_id in dict.fromkeys(
            self._session_of(it.requester) for it in fronts if it.since_s <= since_s
        ):
            if not (requests := self._blocked_requests(session_id)):
                continue
            waited = {entry[0] for client in self._clients(session_id) for entry in self._waits_of(client)}
            awaited = [it for it in requests if waited & {it.requester.id, self._controller_of(it.requester)}]
            # Others have the queue's ordinary notice, but a run's requests wait quietly.
            if not (named := awaited or [it for it in requests if self._controller_of(it.requester)]):
                continue
            # A trial's own request comes first, so that its failure frees something for the others.
            request = max(named, key=lambda it: (bool(it.held), it.number))
            holders = [it.title for it in self._things(session_id) if self._holds_some(it, request)]
            asked = explain.asked(request.requester.title, request.bundles, request.need)
            clients = self._whole_session(session_id) if awaited else []
            yield Suspicion(
                session_id, "resources", explain.held_by_program(asked, holders), clients, True, request
            )

    def _waits_of(self, client: str) -> list[list[Any]]:
        return self._reports[client]["on"] if client in self._reports else []

    def _waiting_on_each_other(self) -> dict[str, list[str]]:
        """The clients that wait only for others of these, and for which."""
        actors = self._state.actors
        stuck = {
            client: [_client(actors[entry[0]]) if entry[0] in actors else "" for entry in waits["on"]]
            for client, waits in self._reports.items()
            if waits["on"]
        }
        while free := [client for client, others in stuck.items() if any(it not in stuck for it in others)]:
            self.work += len(stuck)
            for client in free:
                del stuck[client]
        return stuck

    def _suspect_cycle(self, cycle: list[str], stuck: Mapping[str, list[str]]) -> Suspicion:
        actors = [self._state.actors[client.partition(".")[0]] for client in cycle]
        edges = [(client, self._waits_of(client)[0]) for client in cycle]
        session_id, text = actors[0].spec["job"], explain.cycle(actors, [entry[1] for _, entry in edges])
        victim = next((edge for edge in reversed(edges) if edge[1][1]), None)
        reached = list(cycle)
        for client in reached:
            reached += sorted(set(stuck[client]).difference(reached))
        if not any(self._reports[client]["takes_calls"] for client in reached):
            return Suspicion(session_id, min(cycle), text, reached, False, victim)
        # An async method can be cancelled by its caller, or by a later call.
        clients = self._whole_session(session_id) if self._blocked_requests(session_id) is not None else []
        return Suspicion(session_id, min(cycle), text, clients, True, victim)

    def _session_of(self, thing: ActorEntry | GroupEntry) -> str:
        actor = thing if isinstance(thing, ActorEntry) else self._state.creator_actor(thing.creator)
        return actor.spec["job"] if actor else thing.creator

    def _things(self, session_id: str) -> list[ActorEntry | GroupEntry]:
        if not self._by_session:
            things: list[ActorEntry | GroupEntry] = [
                *self._state.actors.values(),
                *self._state.groups.values(),
            ]
            self.work += len(things)
            for thing in things:
                self._by_session.setdefault(self._session_of(thing), []).append(thing)
        return self._by_session.get(session_id, [])

    def _clients(self, session_id: str) -> list[str]:
        return [
            session_id,
            *(_client(it) for it in self._things(session_id) if isinstance(it, ActorEntry) and it.place),
        ]

    def _controller_of(self, thing: ActorEntry | GroupEntry) -> str | None:
        """The id of its creator, if that is a run's controller."""
        creator = self._state.creator_actor(thing.creator)
        return creator.id if creator and "run" in creator.spec else None

    def _blocked_requests(self, session_id: str) -> list[Request] | None:
        """All of the session's requests, or None if one may be placed or a holder may end by itself."""
        things = self._things(session_id)
        if any(map(self._may_end, things)):
            return None
        held = [it.place for it in things if isinstance(it, ActorEntry) and it.place]
        held += [place for it in things if isinstance(it, GroupEntry) for place in it.places.values()]
        requests = [it for thing in things if (it := self._placer.requests.get(thing.id))]
        requests = [it for it in requests if not it.is_growth]
        for request in {it.shape: it for it in requests}.values():
            self.work += len(held)
            if self._placer.fits_beside(request, held):
                return None
        return [it for it in requests if self._placer.is_feasible(it)]

    def _may_end(self, thing: ActorEntry | GroupEntry) -> bool:
        if isinstance(thing, GroupEntry):  # A controller is about to use an empty group, or to release it.
            is_empty = not any(actor.place for actor in thing.actors.values())
            return thing.doomed or bool(thing.places and is_empty and self._controller_of(thing))
        is_working = thing.spec["is_task"] and thing.place and not self._waits_of(_client(thing))
        return bool(thing.doom or is_working or any(map(self._is_working, self._waits_of(_client(thing)))))

    def _is_working(self, entry: list[Any]) -> bool:
        """Whether this is a wait for an actor that runs, and that neither waits nor only controls a run."""
        actor = self._state.actors.get(entry[0])
        if actor is None:
            return entry[0] not in self._placer.requests
        return bool(actor.place and "run" not in actor.spec and not self._waits_of(_client(actor)))

    def _whole_session(self, session_id: str) -> list[str]:
        """All of its processes, if nobody outside could step in and its caller waits with no timeout."""
        things, clients = self._things(session_id), self._clients(session_id)
        is_shared = len(self._state.sessions) > 1
        if any(
            isinstance(it, ActorEntry) and (it.spec["detached"] or (is_shared and it.spec["name"]))
            for it in things
        ):
            return []
        own, waits = {it.id for it in things}, self._waits_of(session_id)
        if not waits or self._reports[session_id]["state"] != "certain" or any(map(self._is_working, waits)):
            return []
        return clients if all(entry[0] in own for it in clients for entry in self._waits_of(it)) else []

    @staticmethod
    def _holds_some(thing: ActorEntry | GroupEntry, request: Request) -> bool:
        places = list(thing.places.values()) if isinstance(thing, GroupEntry) else [thing.place]
        return any(place and place.grant["amounts"].keys() & request.total.keys() for place in places)
