"""The cluster as plain data, for `nodes()` and `status`."""

from typing import Any

from actorrt.head.entries import ActorEntry
from actorrt.head.placement.placer import Placer
from actorrt.head.state import ClusterState
from actorrt.resources.quantities import UNIT, Bundle, to_floats, total_of
from actorrt.wire.frames import unpack
from actorrt.wire.schemas import NodeSpec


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


def list_nodes(state: ClusterState, placer: Placer) -> list[dict[str, Any]]:
    nodes = []
    for node in state.nodes.values():
        phase = "draining" if node.draining else "unreachable" if node.id in placer.unreachable else "alive"
        nodes.append(_node(node.spec, phase, node.pool.free, None))
    return nodes + [_node(spec, "dead", {}, reason) for spec, reason in state.lost_nodes.values()]


def list_actors(state: ClusterState) -> list[dict[str, Any]]:
    return [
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
        for actor in state.actors.values()
        if not (actor.spec["is_task"] or "lease" in actor.spec or actor.spec["kind"].startswith("actorrt."))
    ]


def _with_use(listed: dict[str, Any], state: ClusterState) -> dict[str, Any]:
    node = state.nodes.get(listed["id"])
    sample = node.usage if node and listed["state"] != "unreachable" else None
    listed["usage"] = unpack(sample) if sample else None
    listed["store"] = node.store if node else None
    listed["devices_free"] = {
        name: {device: units / UNIT for device, units in shares.items()}
        for name, shares in (node.pool.free_devices.items() if node else ())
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


def overview(state: ClusterState, placer: Placer, now_s: float) -> dict[str, Any]:
    actors = [
        {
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
        for actor in state.actors.values()
    ]
    groups = [
        {
            "id": group.id,
            "title": group.need.get("title"),
            "strategy": group.need["strategy"],
            "bundles": [to_floats(bundle) for bundle in group.need["bundles"]],
            "node_ids": [
                group.places[index].node.id if index in group.places else None
                for index in range(len(group.need["bundles"]))
            ],
        }
        for group in state.groups.values()
    ]
    requests = placer.requests.values()
    waiting = [
        {"id": request.requester.id, "seconds": round(now_s - request.since_s, 1), "reason": reason}
        for request, reason in zip(requests, placer.why_waiting(requests), strict=True)
    ]
    return {
        "resources": to_floats(total_of(node.spec["resources"] for node in state.nodes.values())),
        "available": to_floats(total_of(node.pool.free for node in state.nodes.values())),
        "nodes": [_with_use(listed, state) for listed in list_nodes(state, placer)],
        "actors": actors,
        "placement_groups": groups,
        "waiting": waiting,
    }
