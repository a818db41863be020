"""Nodes that are expected or could be launched, and what whoever would launch them needs to know."""

from collections import Counter
from collections.abc import Iterable, Iterator

from actorrt.head.state import ClusterState, Group, Node
from actorrt.resources.pool import planned_node
from actorrt.wire.specs import NodeLoad, Prospect


def imagined_nodes(state: ClusterState, count_max: int) -> Iterator[Node]:
    """As many of each type as may yet join, up to `count_max`."""
    if not state.prospects:
        return
    origins = (node.spec.get("origin") for node in state.nodes.values() if not node.draining)
    present = Counter(origin["type"] for origin in origins if origin)
    for prospects in state.prospects.values():
        for prospect in prospects:
            for index in range(min(count_max, prospect["most"] - present[prospect["type"]])):
                yield _imagine(prospect, index)


def _imagine(prospect: Prospect, index: int) -> Node:
    devices = planned_node(prospect["resources"])["devices"]
    return Node(
        {
            "id": f"expected {prospect['type']} {index}",
            "is_head": False,
            "hostname": "",
            "pid": 0,
            "scope": "",
            "local_address": "",
            "address": None,
            "resources": prospect["resources"],
            "devices": {name: list(shares) for name, shares in devices.items()},
            "sources": {},
            "labels": prospect["labels"],
        }
    )


def busy_node_ids(groups: Iterable[Group]) -> set[str]:
    return {place.node.id for group in groups for place in group.places.values()}


def node_loads(state: ClusterState) -> list[NodeLoad]:
    reserved = busy_node_ids(state.groups.values())
    return [
        {
            "id": node.id,
            "origin": node.spec.get("origin"),
            "labels": node.spec["labels"],
            "free": {"amounts": node.pool.free, "devices": node.pool.free_devices},
            "is_idle": not node.actors and node.id not in reserved,
            "is_draining": node.draining,
        }
        for node in state.nodes.values()
    ]
