"""What the head knows. It changes only by applying records, so a replay rebuilds it exactly."""

from collections import OrderedDict
from collections.abc import Iterator

from actorrt.head import records as r
from actorrt.head.placement.index import NodeIndex
from actorrt.resources.pool import Grant, Pool, whole_node
from actorrt.resources.quantities import total_of
from actorrt.wire.codec import Message
from actorrt.wire.schemas import (
    ActorSpec,
    ActorStatus,
    GroupView,
    Need,
    NodeSpec,
    Prospect,
    bare_status,
    worker_id,
)
from actorrt.wire.sockets import split_address

TOMBSTONES_MAX = 2_000
LOST_NODES_MAX = 1_000


class Node:
    def __init__(self, spec: NodeSpec) -> None:
        self.id = spec["id"]
        self.spec = spec
        self.host = split_address(spec["address"])[0] if spec["address"] else "127.0.0.1"
        self.pool = Pool(whole_node(spec["resources"], spec["devices"]))
        self.drain: r.NodeDraining | None = None
        self.actors: dict[str, Actor] = {}
        self.places: dict[Place, None] = {}  # Those taken from its own pool.
        self.usage: bytes | None = None  # Its last sample, packed. No record holds it.

    @property
    def draining(self) -> bool:
        return self.drain is not None


class Place:
    """A grant, and the pool that it came from."""

    __slots__ = ("bundle", "grant", "node", "since_s", "source")

    def __init__(self, node: Node, source: Pool, grant: Grant, bundle: int | None = None) -> None:
        self.node, self.source, self.grant, self.bundle = node, source, grant, bundle
        self.since_s = 0.0  # By the clock of this head, for which what it inherits is as old as can be.
        source.take(grant)
        if bundle is None:
            node.places[self] = None

    def vacate(self) -> None:
        self.source.give_back(self.grant)
        self.node.places.pop(self, None)


class Actor:
    __slots__ = (
        "creator",
        "death",
        "doom",
        "failed_starts",
        "id",
        "incarnation",
        "payload",
        "place",
        "profile",
        "ready",
        "restarts",
        "spec",
    )

    def __init__(self, added: r.ActorAdded, profile: bytes) -> None:
        self.id = added.actor_id
        self.creator = added.creator
        self.spec: ActorSpec = added.spec
        self.profile = profile
        self.payload = added.payload
        self.incarnation = added.incarnation
        self.restarts = added.restarts
        self.death = added.death
        self.failed_starts = 0  # In a row. A new head counts afresh.
        self.place: Place | None = None
        self.ready: r.ActorReady | None = None
        self.doom: r.ActorDoomed | None = None

    @property
    def need(self) -> Need:
        return self.spec["need"]

    @property
    def title(self) -> str:
        label, name = self.spec["interface"]["label"], self.spec["name"]
        return label if self.spec["is_task"] else f"actor {label}" + (f" {name!r}" if name else "")

    def status(self) -> ActorStatus:
        if self.place is None:
            return bare_status(self.id, "waiting", self.incarnation, None, self.death)
        status = bare_status(self.id, "starting", self.incarnation, self.place.node.id, self.death)
        if self.ready:
            status["state"] = "alive"
            status["local_address"], status["address"] = self.ready.local_address, self.ready.address
        return status


class Group:
    def __init__(self, added: r.GroupAdded) -> None:
        self.id = added.group_id
        self.creator = added.creator
        self.need = added.need
        self.title = f"placement group {self.id}"
        self.places: dict[int, Place] = {}
        self.pools: dict[int, Pool] = {}
        self.actors: dict[str, Actor] = {}
        self.abandoned: str | None = None
        self.doomed = False

    def missing_bundles(self) -> list[int]:
        return [index for index in range(len(self.need["bundles"])) if index not in self.places]

    def view(self) -> GroupView:
        slots = [
            [
                index,
                place.node.id,
                place.node.host,
                [*place.grant["devices"].get("GPU", ())],
                place.node.draining,
            ]
            for index, place in self.places.items()
        ]
        return {"seats": slots, "shortage": self.abandoned}


class ClusterState:
    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.lost_nodes: dict[str, tuple[NodeSpec, str]] = {}
        self.prospects: dict[str, list[Prospect]] = {}  # By source.
        self.jobs: dict[str, None] = {}
        self.actors: dict[str, Actor] = {}
        self.groups: dict[str, Group] = {}
        self.tombstones: OrderedDict[str, ActorStatus] = OrderedDict()
        self.names: dict[str, Actor] = {}
        self.owned: dict[str, dict[str, Actor | Group]] = {}
        self.doomed_by_job: dict[str, set[str]] = {}
        self.index = NodeIndex()
        self._last_profile = b""

    def creator_actor(self, creator: str) -> Actor | None:
        """The actor behind a worker's id, while that incarnation lives."""
        actor = self.actors.get(creator.partition(".")[0])
        return actor if actor and worker_id(actor.id, actor.incarnation) == creator else None

    def is_live_owner(self, owner: str) -> bool:
        return owner in self.jobs or self.creator_actor(owner) is not None

    def places(self) -> Iterator[Place]:
        yield from (actor.place for actor in self.actors.values() if actor.place)
        yield from (place for group in self.groups.values() for place in group.places.values())

    def apply(self, record: Message) -> None:
        match record:
            case r.ActorAdded():
                self._add_actor(record)
            case r.ActorPlaced(actor_id, node_id, bundle, grant):
                actor, node = self.actors[actor_id], self.nodes[node_id]
                source = node.pool if bundle is None else self.groups[actor.need["group"] or ""].pools[bundle]
                actor.place = Place(node, source, grant, bundle)
                node.actors[actor_id] = actor
                self.index.on_changed(node)
            case r.ActorReady():
                actor = self.actors[record.actor_id]
                actor.ready = record
                if actor.spec["max_restarts"] == 0:  # It is never started again.
                    actor.payload = b""
            case r.ActorDoomed():
                actor = self.actors[record.actor_id]
                actor.doom = record
                self.doomed_by_job.setdefault(actor.spec["job"], set()).add(actor.id)
                self._drop_name(actor)
            case r.ActorEnded(status):
                self._end_actor(status)
            case r.ActorRestarted(actor_id, death, spends_restart, keeps_place):
                actor = self.actors[actor_id]
                actor.incarnation += 1
                actor.restarts += spends_restart
                actor.death, actor.ready = death, None
                if not keeps_place:
                    self._vacate(actor)
            case r.JobOpened(job):
                self.jobs[job] = None
            case r.JobClosed(job):
                del self.jobs[job]
            case r.NodeAdded(spec):
                self.nodes[spec["id"]] = Node(spec)
                self.index.add(self.nodes[spec["id"]])
            case r.NodesExpected(source, prospects):
                self.prospects[source] = prospects
                if not prospects:
                    del self.prospects[source]
            case r.NodeDraining():
                self.nodes[record.node_id].drain = record
                self.index.close(self.nodes[record.node_id])
            case r.NodeLost(node_id, reason):
                self._lose_node(self.nodes.pop(node_id), reason)
            case _:
                self._apply_to_group(record)

    def _apply_to_group(self, record: Message) -> None:
        match record:
            case r.GroupAdded(group_id, creator):
                self.groups[group_id] = Group(record)
                self.owned.setdefault(creator, {})[group_id] = self.groups[group_id]
            case r.BundlesPlaced(group_id, places):
                group = self.groups[group_id]
                for index, node_id, grant in places:
                    group.places[index] = Place(self.nodes[node_id], self.nodes[node_id].pool, grant)
                    group.pools[index] = Pool(grant)
                    self.index.on_changed(self.nodes[node_id])
            case r.BundlesVacated(group_id, indexes):
                for index in indexes:
                    self._give_back(self.groups[group_id].places.pop(index))
                    del self.groups[group_id].pools[index]
            case r.BundlesAbandoned(group_id, reason):
                self.groups[group_id].abandoned = reason
            case r.GroupDoomed(group_id):
                self.groups[group_id].doomed = True
            case r.GroupRemoved(group_id):
                group = self.groups.pop(group_id)
                for place in group.places.values():
                    self._give_back(place)
                self._disown(group)
            case _:
                raise AssertionError(f"unknown record {record!r}")

    def _add_actor(self, added: r.ActorAdded) -> None:
        if added.profile != self._last_profile:  # Runs of actors share one copy.
            self._last_profile = added.profile
        actor = self.actors[added.actor_id] = Actor(added, self._last_profile)
        if actor.spec["name"] is not None:
            self.names[actor.spec["name"]] = actor
        if not actor.spec["detached"]:
            self.owned.setdefault(actor.creator, {})[actor.id] = actor
        if group := self.groups.get(actor.need["group"] or ""):
            group.actors[actor.id] = actor

    def _end_actor(self, status: ActorStatus) -> None:
        if actor := self.actors.pop(status["id"], None):
            self._vacate(actor)
            self._drop_name(actor)
            self._disown(actor)
            if actor.doom:
                self.doomed_by_job[job := actor.spec["job"]].remove(actor.id)
                if not self.doomed_by_job[job]:
                    del self.doomed_by_job[job]
            if group := self.groups.get(actor.need["group"] or ""):
                del group.actors[actor.id]
        self.tombstones[status["id"]] = status
        if len(self.tombstones) > TOMBSTONES_MAX:
            self.tombstones.popitem(last=False)

    def _vacate(self, actor: Actor) -> None:
        if actor.place:
            self._give_back(actor.place)
            del actor.place.node.actors[actor.id]
            actor.place = None

    def _give_back(self, place: Place) -> None:
        place.vacate()
        self.index.on_changed(place.node)

    def _drop_name(self, actor: Actor) -> None:
        name = actor.spec["name"]
        if name is not None and self.names.get(name) is actor:
            del self.names[name]

    def _disown(self, thing: Actor | Group) -> None:
        if (siblings := self.owned.get(thing.creator)) and siblings.pop(thing.id, None) and not siblings:
            del self.owned[thing.creator]

    def _lose_node(self, node: Node, reason: str) -> None:
        for group in self.groups.values():
            for index in [index for index, place in group.places.items() if place.node is node]:
                del group.places[index], group.pools[index]
        self.index.remove(node)
        self.lost_nodes[node.id] = (node.spec, reason)
        if len(self.lost_nodes) > LOST_NODES_MAX:
            del self.lost_nodes[next(iter(self.lost_nodes))]

    def snapshot(self) -> Iterator[Message]:
        """The fewest records that rebuild this state."""
        for spec, reason in self.lost_nodes.values():
            yield from (r.NodeAdded(spec), r.NodeLost(spec["id"], reason))
        for node in self.nodes.values():
            yield r.NodeAdded(node.spec)
            if node.drain:
                yield node.drain
        yield from map(r.NodesExpected, self.prospects, self.prospects.values())
        yield from map(r.JobOpened, self.jobs)
        yield from map(r.ActorEnded, self.tombstones.values())
        for group in self.groups.values():
            yield r.GroupAdded(group.id, group.creator, group.need)
            yield r.BundlesPlaced(
                group.id, [(i, place.node.id, place.grant) for i, place in group.places.items()]
            )
            if group.abandoned:
                yield r.BundlesAbandoned(group.id, group.abandoned)
            if group.doomed:
                yield r.GroupDoomed(group.id)
        for a in self.actors.values():
            yield r.ActorAdded(
                a.id, a.creator, a.spec, a.profile, a.payload, a.incarnation, a.restarts, a.death
            )
            if a.place:
                yield r.ActorPlaced(a.id, a.place.node.id, a.place.bundle, a.place.grant)
            yield from filter(None, (a.ready, a.doom))

    def check(self) -> None:
        """Cross-check the ledger and the indexes against the records that they derive from."""
        places = list(self.places())
        assert all(self.nodes.get(place.node.id) is place.node for place in places)
        pools = [node.pool for node in self.nodes.values()]
        pools += [pool for group in self.groups.values() for pool in group.pools.values()]
        for pool in pools:
            taken = [place.grant["amounts"] for place in places if place.source is pool]
            assert total_of([pool.free, *taken]) == pool.total["amounts"]
        on_nodes = {place for node in self.nodes.values() for place in node.places}
        assert on_nodes == {place for place in places if place.bundle is None}
        assert set().union(*self.doomed_by_job.values()) == {a.id for a in self.actors.values() if a.doom}
        holders = [a for a in self.actors.values() if a.spec["name"] is not None and not a.doom]
        assert len(holders) == len(self.names)
        assert all(self.names[actor.spec["name"] or ""] is actor for actor in holders)
        for owner, things in self.owned.items():
            doomed = (t.doom if isinstance(t, Actor) else t.doomed for t in things.values())
            assert self.is_live_owner(owner) or all(doomed)
