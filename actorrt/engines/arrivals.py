"""How many of a run's nodes there can still be, by what its head and its engine say."""

from collections.abc import Mapping, Sequence
from typing import Any

from actorrt.engines.base import ClusterRun, State
from actorrt.resources.labels import NODE_ID_LABEL
from actorrt.resources.quantities import request_bundle
from actorrt.wire.specs import Prospect

_LEAVING = ("draining", "dead")


def prospects_of(
    run: ClusterRun, nodes: Sequence[dict[str, Any]], units: Mapping[str, State] | None, is_late: bool
) -> list[Prospect]:
    """`units` is None if the engine replaces nodes. Once it `is_late`, those not yet seen have given up."""
    prospects: list[Prospect] = []
    for name, group in run.units.items():
        seen = [node for node in nodes if (node["origin"] or {}).get("type") == group.type]
        resources = request_bundle(None, None, seen[0]["resources"] if seen else group.resources)
        labels = dict(seen[0]["labels"] if seen else group.labels)  # With those that a node detects.
        labels.pop(NODE_ID_LABEL, None)
        most = group.count
        if units is not None:
            unit, phases = units.get(name, State("running")), [node["state"] for node in seen]
            ended = group.count if unit.phase == "ended" else max(unit.nodes_ended, phases.count("dead"))
            staying = sum(phase not in _LEAVING for phase in phases)
            most = staying if is_late else max(staying, group.count - ended - phases.count("draining"))
        prospects.append({"type": group.type, "resources": resources, "labels": labels, "most": most})
    return prospects
