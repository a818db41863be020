"""What the head knows. It changes only by applying records, so a replay rebuilds it exactly."""

import contextlib
import copy
from collections import OrderedDict
from collections.abc import Generator, Iterator

from actorrt.head import records as r
from actorrt.head.entries import ActorEntry, Allocation, GroupEntry, NodeEntry
from actorrt.head.placement.index import NodeIndex
from actorrt.resources.pool import Pool
from actorrt.wire.codec import Message
from actorrt.wire.schemas import ActorStatus, ExpectedNodeType, NodeSpec, worker_id

TOMBSTONES_MAX = 2_000
LOST_NODES_MAX = 1_000


class ClusterState:
    def __init__(self) -> None:
        self.nodes: dict[str, NodeEntry] = {}
        self.lost_nodes: dict[str, tuple[NodeSpec, str]] = {}
        self.expected_types: dict[str, list[ExpectedNodeType]] = {}  # By source.
        self.sessions: dict[str, None] = {}
        self.actors: dict[str, ActorEntry] = {}
        self.leases: dict[str, ActorEntry] = {}  # The actors that are workers for tasks.
        self.groups: dict[str, GroupEntry] = {}
        self.actor_groups: dict[str, dict[int, ActorEntry]] = {}  # The members that have not ended, by rank.
        self.tombstones: OrderedDict[str, ActorStatus] = OrderedDict()
        self.names: dict[str, ActorEntry] = {}
        self.owned: dict[str, dict[str, ActorEntry | GroupEntry]] = {}
        self.doomed_by_session: dict[str, set[str]] = {}
        self.index = NodeIndex()
        self._last_profile = b""
        self._kept: dict[object, dict[str, ActorEntry]] = {}  # By reader: actors as they were, if changed.

    def creator_actor(self, creator: str) -> ActorEntry | None:
        """The actor behind a worker's id, while that incarnation lives."""
        actor = self.actors.get(creator.partition(".")[0])
        return actor if actor and worker_id(actor.id, actor.incarnation) == creator else None

    def is_live_owner(self, owner: str) -> bool:
        return owner in self.sessions or self.creator_actor(owner) is not None

    @contextlib.contextmanager
    def actors_as_of_now(self) -> Iterator[Iterator[ActorEntry]]:
        """All actors as they are now, however many records are applied while they are read."""
        kept = self._kept[reader := object()] = {}
        try:
            yield (kept.get(actor.id, actor) for actor in list(self.actors.values()))
        finally:
            del self._kept[reader]

    def _to_change(self, actor_id: str) -> ActorEntry:
        actor = self.actors[actor_id]
        for kept in self._kept.values():
            if actor_id not in kept:
                kept[actor_id] = copy.copy(actor)
        return actor

    def apply(self, record: Message) -> None:
        match record:
            case r.ActorAdded():
                self._add_actor(record)
            case r.ActorPlaced(actor_id, node_id, bundle, grant):
                actor, node = self._to_change(actor_id), self.nodes[node_id]
                source = node.pool if bundle is None else self.groups[actor.need["group"] or ""].pools[bundle]
                actor.place = Allocation(node, source, grant, bundle)
                node.actors[actor_id] = actor
                self.index.on_changed(node)
            case r.ActorReady():
                actor = self._to_change(record.actor_id)
                actor.ready = record
                if actor.spec["max_restarts"] == 0 and actor.members is None:  # It is never started again.
                    actor.payload = b""
            case r.ActorDoomed():
                actor = self._to_change(record.actor_id)
                actor.doom = record
                self.doomed_by_session.setdefault(actor.spec["job"], set()).add(actor.id)
                self._drop_name(actor)
            case r.ActorEnded(status):
                self._end_actor(status)
            case r.ActorRestarted(actor_id, death, spends_restart, keeps_place):
                actor = self._to_change(actor_id)
                actor.incarnation += 1
                actor.restarts += spends_restart
                actor.death, actor.ready = death, None
                if not keeps_place:
                    self._vacate(actor)
            case r.JobOpened(session_id):
                self.sessions[session_id] = None
            case r.JobClosed(session_id):
                del self.sessions[session_id]
            case r.NodeAdded(spec):
                self.nodes[spec["id"]] = NodeEntry(spec)
                self.index.add(self.nodes[spec["id"]])
            case r.NodesExpected(source, expected_types):
                self.expected_types[source] = expected_types
                if not expected_types:
                    del self.expected_types[source]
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
                self.groups[group_id] = GroupEntry(record)
                if creator:  # That of a detached actor group has none.
                    self.owned.setdefault(creator, {})[group_id] = self.groups[group_id]
            case r.BundlesPlaced(group_id, places):
                group = self.groups[group_id]
                for index, node_id, grant in places:
                    group.places[index] = Allocation(self.nodes[node_id], self.nodes[node_id].pool, grant)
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
        actor = self.actors[added.actor_id] = ActorEntry(added, self._last_profile)
        if actor.spec["name"] is not None:
            self.names[actor.spec["name"]] = actor
        if "lease" in actor.spec:
            self.leases[actor.id] = actor
        if not actor.spec["detached"]:
            self.owned.setdefault(actor.creator, {})[actor.id] = actor
        if group := self.groups.get(actor.need["group"] or ""):
            group.actors[actor.id] = actor
        if "group" in actor.spec["interface"]:
            actor.members = self.actor_groups.setdefault(actor.spec["gang"], {})
            actor.members[actor.spec["context"]["rank"]] = actor

    def _end_actor(self, status: ActorStatus) -> None:
        if status["id"] in self.actors:
            actor = self._to_change(status["id"])
            del self.actors[actor.id]
            self._vacate(actor)
            self._drop_name(actor)
            self._disown(actor)
            self.leases.pop(actor.id, None)
            if actor.doom:
                self.doomed_by_session[session_id := actor.spec["job"]].remove(actor.id)
                if not self.doomed_by_session[session_id]:
                    del self.doomed_by_session[session_id]
            if group := self.groups.get(actor.need["group"] or ""):
                del group.actors[actor.id]
            if actor.members is not None:
                del actor.members[actor.spec["context"]["rank"]]
                if not actor.members:
                    del self.actor_groups[actor.spec["gang"]]
        self.tombstones[status["id"]] = status
        if len(self.tombstones) > TOMBSTONES_MAX:
            self.tombstones.popitem(last=False)

    def _vacate(self, actor: ActorEntry) -> None:
        if actor.place:
            self._give_back(actor.place)
            del actor.place.node.actors[actor.id]
            actor.place = None

    def _give_back(self, place: Allocation) -> None:
        place.vacate()
        self.index.on_changed(place.node)

    def _drop_name(self, actor: ActorEntry) -> None:
        name = actor.spec["name"]
        if name is not None and self.names.get(name) is actor:
            del self.names[name]

    def _disown(self, thing: ActorEntry | GroupEntry) -> None:
        if (siblings := self.owned.get(thing.creator)) and siblings.pop(thing.id, None) and not siblings:
            del self.owned[thing.creator]

    def _lose_node(self, node: NodeEntry, reason: str) -> None:
        for group in self.groups.values():
            for index in [index for index, place in group.places.items() if place.node is node]:
                del group.places[index], group.pools[index]
        self.index.remove(node)
        self.lost_nodes[node.id] = (node.spec, reason)
        if len(self.lost_nodes) > LOST_NODES_MAX:
            del self.lost_nodes[next(iter(self.lost_nodes))]

    def snapshot(self) -> Generator[Message, None, None]:
        """The fewest records that rebuild the state as it is when the first of them is taken."""
        with self.actors_as_of_now() as actors:
            yield from list(self._snapshot_without_actors())
            for a in actors:
                # The entry may change between two of these, so all are made first.
                added = r.ActorAdded(
                    a.id, a.creator, a.spec, a.profile, a.payload, a.incarnation, a.restarts, a.death
                )
                placed = a.place and r.ActorPlaced(a.id, a.place.node.id, a.place.bundle, a.place.grant)
                yield from filter(None, (added, placed, a.ready, a.doom))

    def _snapshot_without_actors(self) -> Iterator[Message]:
        for spec, reason in self.lost_nodes.values():
            yield from (r.NodeAdded(spec), r.NodeLost(spec["id"], reason))
        for node in self.nodes.values():
            yield r.NodeAdded(node.spec)
            if node.drain:
                yield node.drain
        yield from map(r.NodesExpected, self.expected_types, self.expected_types.values())
        yield from map(r.JobOpened, self.sessions)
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
