"""Nodes that an engine has started or could start, and the loads by which the autoscaler decides."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from actorrt.head import records as r
from actorrt.head.effects import Effects
from actorrt.head.entries import NodeEntry
from actorrt.head.state import ClusterState
from actorrt.resources.pool import planned_node
from actorrt.wire import messages as m
from actorrt.wire.schemas import AUTOSCALER_NAME, ExpectedNodeType, NodeLoad

EXPECTATION_S = 30.0  # Nodes are no longer expected once their source has been silent for this long.


class ExpectedNodes:
    """The sources that have announced nodes, and when each announcement expires."""

    def __init__(self, state: ClusterState, effects: Effects) -> None:
        self._state = state
        self._effects = effects
        self._until_s = dict.fromkeys(state.expected_types, EXPECTATION_S)
        self._autoscaler: tuple[str, dict[str, Any] | None] = ("", None)  # Its name, and its last report.

    def renew(self, expect: m.Expect, now_s: float) -> bool:
        """Returns whether other nodes are expected than before."""
        source, expected_types, report = expect
        self._until_s[source] = now_s + EXPECTATION_S
        if report is not None:
            self._autoscaler = (source, report)
        if has_changed := expected_types != self._state.expected_types.get(source, []):
            self._effects.commit(r.NodesExpected(source, expected_types))
        return has_changed

    def lapsed(self, now_s: float) -> list[str]:
        return [source for source in self._state.expected_types if self._until_s[source] <= now_s]

    def overview(self) -> dict[str, Any]:
        source, report = self._autoscaler
        return {
            "autoscaler": self._up_to_date(report)
            if report and source in self._state.expected_types
            else None,
            "can_grow": any(future_nodes(self._state, 1)),
        }

    def _up_to_date(self, report: dict[str, Any]) -> dict[str, Any]:
        """Correct the autoscaler's counts for the nodes that have joined or left since its report."""
        origins = (node.spec.get("origin") for node in self._state.nodes.values())
        present, types = Counter(origin["type"] for origin in origins if origin), []
        for row in report["node_types"]:
            joined = max(0, present[row["name"]] - row["running"])
            types.append(
                {**row, "running": present[row["name"]], "starting": max(0, row["starting"] - joined)}
            )
        return {**report, "node_types": types}


def future_nodes(state: ClusterState, count_max: int) -> Iterator[NodeEntry]:
    """Stand-ins for the nodes that may yet join, up to `count_max` of each type."""
    if not state.expected_types:
        return
    origins = (node.spec.get("origin") for node in state.nodes.values() if not node.draining)
    present = Counter(origin["type"] for origin in origins if origin)
    for expected_types in state.expected_types.values():
        for expected_type in expected_types:
            for index in range(min(count_max, expected_type["most"] - present[expected_type["type"]])):
                yield _future_node(expected_type, index)


def _future_node(expected_type: ExpectedNodeType, index: int) -> NodeEntry:
    devices = planned_node(expected_type["resources"])["devices"]
    return NodeEntry(
        {
            "id": f"expected {expected_type['type']} {index}",
            "is_head": False,
            "hostname": "",
            "pid": 0,
            "scope": "",
            "local_address": "",
            "address": None,
            "resources": expected_type["resources"],
            "devices": {name: list(shares) for name, shares in devices.items()},
            "sources": {},
            "labels": expected_type["labels"],
        }
    )


def _reserved_node_ids(state: ClusterState) -> set[str]:
    return {place.node.id for group in state.groups.values() for place in group.places.values()}


def _has_work(state: ClusterState, node: NodeEntry) -> bool:
    """Whether a node has actors or shared values.

    A lone autoscaler does not count if it could return to the head node.
    """
    if node.store and node.store["originals"]:
        return True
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
