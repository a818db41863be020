"""The cluster as plain data, for `nodes()` and `status`.

The three listings copy only what may change, and that at once. Their rows are made later, as they are sent.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

from actorrt.head.entries import ActorEntry, Allocation, GroupEntry
from actorrt.head.placement.expected_nodes import ExpectedNodes
from actorrt.head.placement.placer import Placer
from actorrt.head.state import ClusterState
from actorrt.resources.pool import Pool
from actorrt.resources.quantities import UNIT, Bundle, to_floats, total_of
from actorrt.wire.frames import unpack
from actorrt.wire.schemas import NodeSpec, StoreUse

Row = dict[str, Any]


def _node(spec: NodeSpec, state: str, available: Bundle, reason: str | None) -> dict[str, Any]:
    return {
        "id": spec["id"],
        "address": spec["address"] or spec["local_address"],
        "hostname": spec["hostname"],
        "pid": spec["pid"],
        "is_head": spec["is_head"],
        "alive": state != "dead",
        "state": state,
        "reason": reason,
        "resources": to_floats(spec["resources"]),
        "available": to_floats(available),
        "devices": spec["devices"],
        "sources": spec["sources"],
        "labels": spec["labels"],
        "origin": spec.get("origin"),
    }


def _nodes(state: ClusterState, placer: Placer) -> Iterator[Row]:
    living = [
        (
            node.spec,
            "draining" if node.draining else "unreachable" if node.id in placer.unreachable else "alive",
            node.pool.free.copy(),
            None,
        )
        for node in state.nodes.values()
    ]
    lost = [(spec, "dead", Bundle(), reason) for spec, reason in state.lost_nodes.values()]
    return (_node(*facts) for facts in chain(living, lost))


@contextmanager
def list_nodes(state: ClusterState, placer: Placer) -> Iterator[Iterator[Row]]:
    yield _nodes(state, placer)


@contextmanager
def list_actors(state: ClusterState) -> Iterator[Iterator[Row]]:
    with state.actors_as_of_now() as actors:
        yield (
            {
                "id": actor.id,
                "class_name": actor.spec["kind"].rpartition(".")[2],
                "name": actor.spec["name"],
                "node_id": actor.place.node.id if actor.place else None,
                "state": "stopping" if actor.doom else actor.status()["state"],
                "resources": to_floats(actor.need["bundles"][0]),
                "restarts": actor.incarnation,
                "rank": actor.spec["context"].get("rank"),
            }
            for actor in actors
            if not (
                actor.spec["is_task"] or "lease" in actor.spec or actor.spec["kind"].startswith("actorrt.")
            )
        )


def _with_use(listed: Row, pool: Pool | None, sample: bytes | None, store: StoreUse | None) -> Row:
    listed["usage"] = unpack(sample) if sample and listed["state"] != "unreachable" else None
    listed["store"] = store
    listed["devices_free"] = {
        name: {device: units / UNIT for device, units in shares.items()}
        for name, shares in (pool.free_devices.items() if pool else ())
    }
    return listed


def _membership(actor: ActorEntry) -> dict[str, Any] | None:
    if not (group := actor.spec["interface"].get("group")):
        return None
    return {
        "id": actor.spec["gang"],
        "class_name": group[0],
        "size": group[1],
        "rank": actor.spec["context"]["rank"],
    }


def _actor(actor: ActorEntry) -> Row:
    return {
        "id": actor.id,
        "label": actor.spec["interface"]["label"],
        "name": actor.spec["name"],
        "job": actor.spec["job"],
        "member_of": _membership(actor),
        "is_task_worker": "lease" in actor.spec,
        "detached": actor.spec["detached"],
        "state": "stopping" if actor.doom else actor.status()["state"],
        "node_id": actor.place.node.id if actor.place else None,
        "resources": to_floats(actor.need["bundles"][0]),
        "placement_group": actor.need["group"],
        "restarts": actor.incarnation,
        "cold_reason": actor.ready.cold_reason if actor.ready else None,
    }


def _group(group: GroupEntry, places: dict[int, Allocation]) -> Row:
    bundles = group.need["bundles"]
    return {
        "id": group.id,
        "title": group.need.get("title"),
        "strategy": group.need["strategy"],
        "bundles": [to_floats(bundle) for bundle in bundles],
        "node_ids": [places[index].node.id if index in places else None for index in range(len(bundles))],
    }


@contextmanager
def overview(
    state: ClusterState, placer: Placer, expected: ExpectedNodes, clock: Callable[[], float]
) -> Iterator[Row]:
    now_s = clock()
    uses = {node.id: (node.pool.copy(), node.usage, node.store) for node in state.nodes.values()}
    groups = [(group, group.places.copy()) for group in state.groups.values()]
    with state.actors_as_of_now() as actors:
        yield {
            "resources": to_floats(total_of(node.spec["resources"] for node in state.nodes.values())),
            "available": to_floats(total_of(node.pool.free for node in state.nodes.values())),
            "nodes": (_with_use(it, *uses.get(it["id"], (None,) * 3)) for it in _nodes(state, placer)),
            "actors": map(_actor, actors),
            "placement_groups": (_group(*facts) for facts in groups),
            "waiting": (
                {"id": request.requester.id, "seconds": round(now_s - request.since_s, 1), "reason": reason}
                for request, reason in placer.queue()
            ),
        } | expected.overview()
