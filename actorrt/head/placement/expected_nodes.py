"""Nodes that are expected or could be launched, and what whoever would launch them needs to know."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from actorrt.head import records as r
from actorrt.head.effects import Effects
from actorrt.head.state import ClusterState, Node
from actorrt.resources.pool import planned_node
from actorrt.wire import messages as m
from actorrt.wire.schemas import AUTOSCALER_NAME, NodeLoad, Prospect

EXPECTATION_S = 30.0  # Nodes are no longer expected once their source has been silent for this long.


class Expectations:
    """Who has promised nodes, and until when that is believed."""

    def __init__(self, state: ClusterState, effects: Effects) -> None:
        self._state = state
        self._effects = effects
        self._until_s = dict.fromkeys(state.prospects, EXPECTATION_S)
        self._autoscaler: tuple[str, dict[str, Any] | None] = ("", None)  # Its name, and its last report.

    def renew(self, expect: m.Expect, now_s: float) -> bool:
        """Returns whether other nodes are expected than before."""
        source, prospects, report = expect
        self._until_s[source] = now_s + EXPECTATION_S
        if report is not None:
            self._autoscaler = (source, report)
        if has_changed := prospects != self._state.prospects.get(source, []):
            self._effects.commit(r.NodesExpected(source, prospects))
        return has_changed

    def lapsed(self, now_s: float) -> list[str]:
        return [source for source in self._state.prospects if self._until_s[source] <= now_s]

    def overview(self) -> dict[str, Any]:
        source, report = self._autoscaler
        return {
            "autoscaler": self._up_to_date(report) if report and source in self._state.prospects else None,
            "can_grow": any(imagined_nodes(self._state, 1)),
        }

    def _up_to_date(self, report: dict[str, Any]) -> dict[str, Any]:
        """A node may have joined or left since the autoscaler last looked."""
        origins = (node.spec.get("origin") for node in self._state.nodes.values())
        present, types = Counter(origin["type"] for origin in origins if origin), []
        for row in report["node_types"]:
            joined = max(0, present[row["name"]] - row["running"])
            types.append(
                {**row, "running": present[row["name"]], "starting": max(0, row["starting"] - joined)}
            )
        return {**report, "node_types": types}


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


def _reserved_node_ids(state: ClusterState) -> set[str]:
    return {place.node.id for group in state.groups.values() for place in group.places.values()}


def _has_work(state: ClusterState, node: Node) -> bool:
    """An autoscaler that fled to one of its own nodes does not count once the head node is back."""
    if [*islice(node.actors.values(), 2)] != [state.names.get(AUTOSCALER_NAME)]:
        return bool(node.actors)
    return node.spec["is_head"] or not any(n.spec["is_head"] and not n.draining for n in state.nodes.values())


def is_idle(state: ClusterState, node_id: str) -> bool:
    node = state.nodes.get(node_id)
    return node is not None and not _has_work(state, node) and node_id not in _reserved_node_ids(state)


def node_loads(state: ClusterState) -> list[NodeLoad]:
    reserved = _reserved_node_ids(state)
    return [
        {
            "id": node.id,
            "origin": node.spec.get("origin"),
            "labels": node.spec["labels"],
            "free": {"amounts": node.pool.free, "devices": node.pool.free_devices},
            "is_idle": not _has_work(state, node) and node.id not in reserved,
            "is_draining": node.draining,
        }
        for node in state.nodes.values()
    ]
