"""The autoscaler's synchronous core. It turns the head's demand and the engine's states into commands."""

import zlib
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

from actorrt.engines.autoscaling.bin_packing import Bin, BinPacker, planned_bin
from actorrt.engines.autoscaling.node_types import NodeType, ScalingSettings
from actorrt.engines.base import GONE, UnitState
from actorrt.resources.pool import Pool
from actorrt.resources.quantities import request_bundle
from actorrt.runs.formatting.text import listed
from actorrt.wire.schemas import Demand, ExpectedNodeType, NodeLoad

BACK_OFF_S_MIN, BACK_OFF_S_MAX = 5.0, 300.0
DECISIONS_KEPT = 50
_SHORT_LIFE_S = 10.0
_RETIRED = NodeType(name="retired", resources={}, max_workers=0)  # For a type that the file no longer has.


class StartUnit(NamedTuple):
    name: str
    node_type: NodeType


class StopUnit(NamedTuple):
    name: str


class DrainIfIdle(NamedTuple):
    node_id: str


Command = StartUnit | StopUnit | DrainIfIdle


@dataclass
class _Unit:
    """One node, from the request for it to its end."""

    node_type: NodeType
    since_s: float  # When it was asked for, and then when it joined.
    is_accepted: bool = False
    node_id: str | None = None
    idle_since_s: float | None = None
    is_leaving: bool = False
    asked_to_drain: str | None = None  # Its node's id, until the head answers.
    reason: str = ""  # Why the engine has not started it yet.


class ScalingCore:
    def __init__(self, settings: ScalingSettings, prefix: str, rng: Random) -> None:
        self.decisions: deque[dict[str, Any]] = deque(maxlen=DECISIONS_KEPT)
        self._settings = settings
        # By the prefix of their units' names.
        self._types = {f"{prefix}-{zlib.crc32(t.name.encode()):08x}": t for t in settings.types}
        self._prefix = prefix
        self._rng = rng
        self._units: dict[str, _Unit] = {}
        self._stopping: set[str] = set()
        self._failures: Counter[str] = Counter()  # In a row, by type.
        self._short_lived: set[str] = set()  # Types of which a node was lost just after it joined.
        self._back_at_s: dict[str, float] = {}
        self._commands: list[Command] = []

    @property
    def expected_types(self) -> list[ExpectedNodeType]:
        return [
            {
                "type": t.name,
                "resources": request_bundle(None, None, t.resources),
                "labels": t.labels,
                "most": t.max_workers,
            }
            for t in self._settings.types
        ]

    @property
    def unit_names(self) -> set[str]:
        return self._units.keys() | self._stopping

    def take_commands(self) -> list[Command]:
        commands, self._commands = self._commands, []
        return commands

    def report(self, now_s: float) -> dict[str, Any]:
        """What `actorrt status` shows of the autoscaler."""
        types = []
        for node_type in self._settings.types:
            units = self._units_of(node_type)
            types.append(
                {
                    "name": node_type.name,
                    "running": sum(unit.node_id is not None for unit in units),
                    "starting": sum(unit.node_id is None for unit in units),
                    "min_workers": node_type.min_workers,
                    "max_workers": node_type.max_workers,
                    "backing_off_s": round(max(0, self._back_at_s.get(node_type.name, 0) - now_s)),
                    "waiting_for": next((unit.reason for unit in units if unit.reason), None),
                }
            )
        return {"engine": self._settings.engine, "node_types": types, "decisions": list(self.decisions)}

    def on_started(self, name: str, error: str | None, now_s: float) -> None:
        if name in self._units and error is not None:
            self._fail(name, f"could not be launched: {error}", now_s)
        elif name in self._units:
            self._units[name].is_accepted = True

    def on_stopped(self, name: str) -> None:
        self._stopping.discard(name)

    def on_drain_answered(self, node_id: str, is_draining: bool, now_s: float) -> None:
        for unit in self._units.values():
            if unit.asked_to_drain == node_id:
                unit.is_leaving, unit.asked_to_drain, unit.idle_since_s = is_draining, None, None
                if is_draining:
                    self.log_decision(
                        now_s, f"Drains {unit.node_type.name} node {node_id}: it has been idle."
                    )

    def on_states(self, states: Mapping[str, UnitState], asked_about: set[str], now_s: float) -> None:
        """`asked_about` are the units that the engine had accepted before it was asked."""
        for name, state in states.items():
            if name not in self.unit_names and name not in asked_about and state.phase != "ended":
                self._adopt(name, now_s)
        for name in sorted(asked_about & self._units.keys()):
            unit, state = self._units[name], states.get(name, GONE)
            unit.reason = state.reason if state.phase == "pending" and unit.node_id is None else ""
            if state.phase == "ended" and unit.node_id is None:
                self._fail(name, f"ended before it joined: {state.reason}", now_s)

    @property
    def accepted(self) -> set[str]:
        return {name for name, unit in self._units.items() if unit.is_accepted} | self._stopping

    def on_demand(self, demand: Demand, now_s: float) -> None:
        nodes = {node["origin"]["unit"]: node for node in demand["nodes"] if node["origin"]}
        self._follow_nodes(nodes, now_s)
        for node_type in self._settings.types:
            staying = sum(not unit.is_leaving for unit in self._units_of(node_type))
            for _ in range(min(node_type.min_workers - staying, self._room(node_type, now_s))):
                self._launch(node_type, f"min_workers is {node_type.min_workers}", now_s)
        bins = [_bin_of(node) for node in demand["nodes"] if not node["is_draining"]]
        bins += [planned_bin(unit.node_type) for unit in self._units.values() if unit.node_id is None]
        # A failure counts until every other type has had time to start.
        since_s = now_s - len(self._types) * self._settings.start_timeout_s
        recent = {name: count for name, count in self._failures.items() if self._back_at_s[name] > since_s}
        packer = BinPacker(bins, [(it, self._room(it, now_s)) for it in self._settings.types], recent)
        for candidate in packer.pack(demand["requests"]):
            assert candidate.new_type is not None
            wanted_by = list(dict.fromkeys(candidate.wanted_by))
            self._launch(candidate.new_type, f"for {listed(wanted_by, 1)}", now_s)
        self._drain_idle(
            nodes, {candidate.node_id for candidate in packer.bins if candidate.wanted_by}, now_s
        )

    def log_decision(self, now_s: float, text: str) -> None:
        self.decisions.append({"time": now_s, "text": text})

    def _units_of(self, node_type: NodeType) -> list[_Unit]:
        return [unit for unit in self._units.values() if unit.node_type is node_type]

    def _room(self, node_type: NodeType, now_s: float) -> int:
        """A node that is leaving or being released still counts, so the maximum holds at every moment."""
        if self._back_at_s.get(node_type.name, 0) > now_s:
            return 0
        released = sum(self._types.get(name.rpartition("-")[0]) is node_type for name in self._stopping)
        return node_type.max_workers - len(self._units_of(node_type)) - released

    def _adopt(self, name: str, now_s: float) -> None:
        """Take over a unit that this cluster's autoscaler launched before a restart."""
        if name.startswith(f"{self._prefix}-"):
            node_type = self._types.get(name.rpartition("-")[0], _RETIRED)
            self._units[name] = _Unit(node_type, now_s, is_accepted=True)

    def _follow_nodes(self, nodes: Mapping[str, NodeLoad], now_s: float) -> None:
        for name in nodes.keys() - self.unit_names:
            self._adopt(name, now_s)
        for name, unit in list(self._units.items()):
            if node := nodes.get(name):
                if unit.node_id is None:
                    unit.since_s = now_s
                    if unit.node_type.name not in self._short_lived:
                        self._failures.pop(unit.node_type.name, None)
                elif now_s - unit.since_s > _SHORT_LIFE_S:
                    self._short_lived.discard(unit.node_type.name)
                unit.node_id, unit.reason = node["id"], ""
                # A drain is undone if the node joins again under a new id, or the head loses its record.
                unit.is_leaving = node["is_draining"] or unit.asked_to_drain == node["id"]
            elif unit.node_id is not None and self._is_second_early_loss(unit, now_s):
                self._fail(name, "was lost soon after it joined, as was the one before", now_s)
            elif unit.node_id is not None:
                how = "has left" if unit.is_leaving else "was lost"
                self.log_decision(now_s, f"Releases {unit.node_type.name} node {unit.node_id}: it {how}.")
                self._release(name)
            elif now_s - unit.since_s > (limit_s := self._settings.start_timeout_s):
                self._fail(
                    name, f"did not join in {limit_s:g} s" + (unit.reason and f" ({unit.reason})"), now_s
                )

    def _is_second_early_loss(self, unit: _Unit, now_s: float) -> bool:
        if unit.is_leaving or now_s - unit.since_s > _SHORT_LIFE_S:
            return False
        is_again = unit.node_type.name in self._short_lived
        self._short_lived.add(unit.node_type.name)
        return is_again

    def _launch(self, node_type: NodeType, why: str, now_s: float) -> None:
        stem = next(stem for stem, candidate in self._types.items() if candidate is node_type)
        self._units[name := f"{stem}-{self._rng.getrandbits(32):08x}"] = _Unit(node_type, now_s)
        self._commands.append(StartUnit(name, node_type))
        self.log_decision(now_s, f"Launches a {node_type.name} node: {why}.")

    def _release(self, name: str) -> None:
        del self._units[name]
        self._stopping.add(name)
        self._commands.append(StopUnit(name))

    def _fail(self, name: str, how: str, now_s: float) -> None:
        type_name = self._units[name].node_type.name
        self._release(name)
        if self._back_at_s.get(type_name, 0) <= now_s:  # Nodes launched together count as one failure.
            pause_s = min(BACK_OFF_S_MAX, BACK_OFF_S_MIN * 2 ** min(self._failures[type_name], 16))
            self._failures[type_name] += 1
            self._back_at_s[type_name] = now_s + pause_s
        left_s = self._back_at_s[type_name] - now_s
        self.log_decision(
            now_s, f"A {type_name} node {how.rstrip('.')}. Backs off from that type for {left_s:.0f} s."
        )

    def _drain_idle(self, nodes: Mapping[str, NodeLoad], wanted: set[str | None], now_s: float) -> None:
        """Drain the nodes that have been idle for too long, except those that a waiting request needs."""
        for node_type in (*self._settings.types, _RETIRED):
            staying = [
                (name, u) for name, u in self._units.items() if u.node_type is node_type and not u.is_leaving
            ]
            spare = sum(unit.node_id is not None for _, unit in staying) - node_type.min_workers
            for name, unit in staying:
                if unit.node_id is None or not nodes[name]["is_idle"] or unit.node_id in wanted:
                    unit.idle_since_s = None
                    continue
                if unit.idle_since_s is None:
                    unit.idle_since_s = now_s
                elif spare > 0 and now_s - unit.idle_since_s >= self._settings.idle_timeout_s:
                    spare, unit.is_leaving, unit.asked_to_drain = spare - 1, True, unit.node_id
                    self._commands.append(DrainIfIdle(unit.node_id))


def _bin_of(node: NodeLoad) -> Bin:
    return Bin(Pool(node["free"]), node["labels"], node["id"])
