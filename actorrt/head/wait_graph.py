"""Who waits for whom: cycles of calls, and programs that wait for resources that they hold themselves."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from actorrt.head.placement import explain
from actorrt.head.placement.placer import Placer
from actorrt.head.placement.request import Request
from actorrt.head.state import Actor, ClusterState, Group
from actorrt.wire.schemas import Waits, worker_id

Edge = tuple[str, list[Any]]  # A client, and one entry of what it waits on.


class Suspicion(NamedTuple):
    job: str
    subject: str  # The same for as long as it lasts.
    text: str
    clients: list[str]  # It is a deadlock if all of these are certain. If there are none, it cannot be known.
    is_whole_job: bool  # Then their other threads count too.
    victim: Edge | Request | None


def _client(actor: Actor) -> str:
    return worker_id(actor.id, actor.incarnation)


class WaitGraph:
    """One look at the cluster. `work` counts roughly what that has cost."""

    def __init__(self, state: ClusterState, placer: Placer, reports: Mapping[str, Waits]) -> None:
        self.work = len(reports)
        self._state = state
        self._placer = placer
        self._reports = reports
        self._by_job: dict[str, list[Actor | Group]] = {}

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
        """Of the jobs with a request that has waited since then."""
        self.work += len(fronts := self._placer.fronts())
        for job in dict.fromkeys(self._job_of(it.requester) for it in fronts if it.since_s <= since_s):
            if not (requests := self._hopeless_requests(job)):
                continue
            waited = {entry[0] for client in self._clients(job) for entry in self._waits_of(client)}
            awaited = [it for it in requests if waited & {it.requester.id, self._controller_of(it.requester)}]
            # Others have the queue's ordinary notice, but a run's requests wait quietly.
            if not (named := awaited or [it for it in requests if self._controller_of(it.requester)]):
                continue
            # A trial's own request comes first, so that its failure frees something for the others.
            request = max(named, key=lambda it: (bool(it.held), it.number))
            holders = [it.title for it in self._things(job) if self._holds_some(it, request)]
            asked = explain.asked(request.requester.title, request.bundles, request.need)
            clients = self._whole_job(job) if awaited else []
            yield Suspicion(job, "resources", explain.held_by_program(asked, holders), clients, True, request)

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
        job, text = actors[0].spec["job"], explain.cycle(actors, [entry[1] for _, entry in edges])
        victim = next((edge for edge in reversed(edges) if edge[1][1]), None)
        reached = list(cycle)
        for client in reached:
            reached += sorted(set(stuck[client]).difference(reached))
        if not any(self._reports[client]["takes_calls"] for client in reached):
            return Suspicion(job, min(cycle), text, reached, False, victim)
        # An async method can be cancelled by its caller, or by a later call.
        clients = self._whole_job(job) if self._hopeless_requests(job) is not None else []
        return Suspicion(job, min(cycle), text, clients, True, victim)

    def _job_of(self, thing: Actor | Group) -> str:
        actor = thing if isinstance(thing, Actor) else self._state.creator_actor(thing.creator)
        return actor.spec["job"] if actor else thing.creator

    def _things(self, job: str) -> list[Actor | Group]:
        if not self._by_job:
            things: list[Actor | Group] = [*self._state.actors.values(), *self._state.groups.values()]
            self.work += len(things)
            for thing in things:
                self._by_job.setdefault(self._job_of(thing), []).append(thing)
        return self._by_job.get(job, [])

    def _clients(self, job: str) -> list[str]:
        return [job, *(_client(it) for it in self._things(job) if isinstance(it, Actor) and it.place)]

    def _controller_of(self, thing: Actor | Group) -> str | None:
        """The id of its creator, if that is a run's controller."""
        creator = self._state.creator_actor(thing.creator)
        return creator.id if creator and "run" in creator.spec else None

    def _hopeless_requests(self, job: str) -> list[Request] | None:
        """All of the job's requests, or None if one may be placed or a holder may end by itself."""
        things = self._things(job)
        if any(map(self._may_end, things)):
            return None
        held = [it.place for it in things if isinstance(it, Actor) and it.place]
        held += [place for it in things if isinstance(it, Group) for place in it.places.values()]
        requests = [it for thing in things if (it := self._placer.requests.get(thing.id))]
        requests = [it for it in requests if not it.is_growth]
        for request in {it.shape: it for it in requests}.values():
            self.work += len(held)
            if self._placer.fits_beside(request, held):
                return None
        return [it for it in requests if self._placer.is_feasible(it)]

    def _may_end(self, thing: Actor | Group) -> bool:
        if isinstance(thing, Group):  # A controller is about to use an empty group, or to release it.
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

    def _whole_job(self, job: str) -> list[str]:
        """All of its processes, if nobody outside could step in and its caller waits with no timeout."""
        things, clients = self._things(job), self._clients(job)
        is_shared = len(self._state.jobs) > 1
        if any(
            isinstance(it, Actor) and (it.spec["detached"] or (is_shared and it.spec["name"]))
            for it in things
        ):
            return []
        own, waits = {it.id for it in things}, self._waits_of(job)
        if not waits or self._reports[job]["state"] != "certain" or any(map(self._is_working, waits)):
            return []
        return clients if all(entry[0] in own for it in clients for entry in self._waits_of(it)) else []

    @staticmethod
    def _holds_some(thing: Actor | Group, request: Request) -> bool:
        places = list(thing.places.values()) if isinstance(thing, Group) else [thing.place]
        return any(place and place.grant["amounts"].keys() & request.total.keys() for place in places)
