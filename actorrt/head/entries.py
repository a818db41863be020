"""The entries in the head's tables: nodes, actors and placement groups, and the resources that they hold."""

from actorrt.head import records as r
from actorrt.resources.pool import Grant, Pool, whole_node
from actorrt.wire import messages as m
from actorrt.wire.schemas import ActorSpec, ActorStatus, GroupView, Need, NodeSpec, StoreUse, bare_status
from actorrt.wire.sockets import split_address


class NodeEntry:
    def __init__(self, spec: NodeSpec) -> None:
        self.id = spec["id"]
        self.spec = spec
        self.host = split_address(spec["address"])[0] if spec["address"] else "127.0.0.1"
        self.pool = Pool(whole_node(spec["resources"], spec["devices"]))
        self.drain: r.NodeDraining | None = None
        self.actors: dict[str, ActorEntry] = {}
        self.places: dict[Allocation, None] = {}  # Those taken from its own pool.
        self.usage: bytes | None = None  # Its last sample, packed. No record holds it.
        self.store: StoreUse | None = None  # Nor this.

    @property
    def draining(self) -> bool:
        return self.drain is not None


class Allocation:
    """A grant, and the pool that it came from."""

    __slots__ = ("bundle", "grant", "node", "since_s", "source")

    def __init__(self, node: NodeEntry, source: Pool, grant: Grant, bundle: int | None = None) -> None:
        self.node, self.source, self.grant, self.bundle = node, source, grant, bundle
        self.since_s = 0.0  # On this head's clock. What an earlier head placed counts as the oldest.
        source.take(grant)
        if bundle is None:
            node.places[self] = None

    def vacate(self) -> None:
        self.source.give_back(self.grant)
        self.node.places.pop(self, None)


class ActorEntry:
    __slots__ = (
        "creator",
        "death",
        "doom",
        "failed_starts",
        "id",
        "incarnation",
        "members",
        "offer",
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
        self.place: Allocation | None = None
        self.ready: r.ActorReady | None = None
        self.doom: r.ActorDoomed | None = None  # Set once it is being killed, and will not restart.
        self.members: dict[int, ActorEntry] | None = None  # Of its actor group, by rank. They share this.
        self.offer: m.Rendezvous | None = None  # From rank 0 of such a group. No record holds it.

    @property
    def need(self) -> Need:
        return self.spec["need"]

    @property
    def title(self) -> str:
        label, name = self.spec["interface"]["label"], self.spec["name"]
        if self.spec["is_task"] or "lease" in self.spec:
            return label
        return f"actor {label}" + (f" {name!r}" if name else "")

    def status(self) -> ActorStatus:
        if self.place is None:
            return bare_status(self.id, "waiting", self.incarnation, None, self.death)
        status = bare_status(self.id, "starting", self.incarnation, self.place.node.id, self.death)
        if self.ready:
            status["state"] = "alive"
            status["local_address"], status["address"] = self.ready.local_address, self.ready.address
        return status


class GroupEntry:
    def __init__(self, added: r.GroupAdded) -> None:
        self.id = added.group_id
        self.creator = added.creator
        self.need = added.need
        run = self.need.get("run")
        self.title = self.need.get("title", f"placement group {self.id}" if run is None else f"run {run!r}")
        self.places: dict[int, Allocation] = {}
        self.pools: dict[int, Pool] = {}
        self.actors: dict[str, ActorEntry] = {}
        self.abandoned: str | None = None  # Why its missing bundles can never be placed.
        self.short_since_s: float | None = None  # When they were first refused. No record holds it.
        self.doomed = False  # It was released, and waits for its actors to end.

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
