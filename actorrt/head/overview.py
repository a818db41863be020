"""The cluster as plain data, for `nodes()` and `status`.

The three listings copy only what may change, and that at once. Their rows are made later, as they are sent.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any

from actorrt.head.entries import ActorEntry, Allocation, GroupEntry
from actorrt.head.placement.expected_nodes import ExpectedNodes
from actorrt.head.placement.explain import sentence
from actorrt.head.placement.placer import Placer
from actorrt.head.state import ClusterState
from actorrt.resources.pool import Pool
from actorrt.resources.quantities import UNIT, Bundle, to_floats, total_of
from actorrt.wire.frames import unpack
from actorrt.wire.messages import TasksCounted
from actorrt.wire.schemas import NodeSpec, StoreUse, run_name_of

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
        "last_death": actor.death["message"].partition("\n")[0] if actor.death else None,
        "cold_reason": actor.ready.cold_reason if actor.ready else None,
    }


def _group(group: GroupEntry, places: dict[int, Allocation]) -> Row:
    bundles = group.need["bundles"]
    return {
        "id": group.id,
        "title": group.title if "title" in group.need or "run" in group.need else None,
        "strategy": group.need["strategy"],
        "bundles": [to_floats(bundle) for bundle in bundles],
        "node_ids": [places[index].node.id if index in places else None for index in range(len(bundles))],
    }


def _waiting(requester: ActorEntry | GroupEntry, seconds: float, reason: str) -> Row:
    if isinstance(requester, GroupEntry):
        run = requester.need.get("run")
    else:
        is_rank = requester.spec["is_task"] and "gang" in requester.spec
        run = run_name_of(requester.spec["gang"]) if is_rank else None
    return {
        "id": requester.id,
        "name": requester.title,
        "run": run,
        "seconds": round(seconds, 1),
        "reason": reason,
    }


def _short_runs(state: ClusterState, now_s: float) -> list[Row]:
    """Runs that no present node can serve. They have left the queue, and wait for a node to join."""
    rows = []
    for group in state.groups.values():
        if group.abandoned and "run" in group.need and not group.doomed:
            reason = group.abandoned
            if group.need.get("is_of_agents"):
                reason = f"{sentence(group.title)} needs {group.need['least']} agents, and waits for more."
            rows.append(_waiting(group, now_s - (group.short_since_s or 0.0), reason))
    return rows


@contextmanager
def overview(
    state: ClusterState,
    placer: Placer,
    expected: ExpectedNodes,
    tasks: Mapping[str, TasksCounted],
    clock: Callable[[], float],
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
            "waiting": chain(
                _short_runs(state, now_s),
                (_waiting(it.requester, now_s - it.since_s, reason) for it, reason in placer.queue()),
            ),
            "tasks": (row for counted in list(tasks.values()) for row in counted.counts),
            "task_errors": (row for counted in list(tasks.values()) for row in counted.errors),
        } | expected.overview()
