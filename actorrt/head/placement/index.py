"""Which nodes match a selector, have room for a bundle or have the fewest actors, without visiting them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from actorrt.head.placement.bit_slices import Gauge, NodeSet, slots_of
from actorrt.resources.labels import AGENT_LABEL, SPARK_DRIVER_LABEL
from actorrt.resources.pool import Pool
from actorrt.resources.quantities import DEVICE_RESOURCES, UNIT, Bundle
from actorrt.resources.selectors import Selector, parse_expression

if TYPE_CHECKING:
    from actorrt.head.state import Node

_EMPTY_SLOTS_MIN = 8
_NOTHING = Gauge()


def load_of(node: "Node") -> int:
    """Actors that ask for nothing go where this is least. A launcher's agent or a Spark driver is last."""
    labels = node.spec["labels"]
    return (AGENT_LABEL in labels or SPARK_DRIVER_LABEL in labels) << 24 | len(node.actors)


class Room:
    """What is free in one pool of each node."""

    def __init__(self) -> None:
        self._amounts: dict[str, Gauge] = defaultdict(Gauge)
        self._roomiest_device = {name: Gauge() for name in DEVICE_RESOURCES}
        self._whole_devices = {name: Gauge() for name in DEVICE_RESOURCES}

    def set(self, slot: int, pool: Pool) -> None:
        for name, units in pool.free.items():
            self._amounts[name].set(slot, units)
        for name in DEVICE_RESOURCES:
            if devices := pool.free_devices.get(name):
                shares = [*devices.values()]
                self._roomiest_device[name].set(slot, max(shares))
                self._whole_devices[name].set(slot, shares.count(UNIT))

    def amount(self, name: str) -> Gauge:
        return self._amounts.get(name, _NOTHING)

    def fitting(self, bundle: Bundle, among: NodeSet) -> NodeSet:
        """Those where `Pool.find` succeeds."""
        for name, units in bundle.items():
            if not (among := self._amounts.get(name, _NOTHING).at_least(units, among)):
                break
            if name in DEVICE_RESOURCES and units <= UNIT:
                among = self._roomiest_device[name].at_least(units, among)
            elif name in DEVICE_RESOURCES:
                among = self._whole_devices[name].at_least(units // UNIT, among)
        return among

    def covering(self, amounts: Bundle, among: NodeSet) -> NodeSet:
        """Those that have these amounts, on whichever devices."""
        for name, units in amounts.items():
            among = self.amount(name).at_least(units, among)
        return among

    def roomiest(self, names: Iterable[str], among: NodeSet) -> NodeSet:
        """For each of these resources, and each kind of device, one node that has the most of it."""
        found = 0
        for gauge in (*map(self.amount, names), *self._roomiest_device.values()):
            best = gauge.highest(among)
            found |= best & -best
        return found


class NodeIndex:
    """Slots follow the order of joining. A `NodeSet` holds good only until a node is removed."""

    def __init__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        self.total = Room()
        self._free = Room()
        self._load = Gauge()
        self._nodes: list[Node] = []  # By slot, with those that were removed.
        self._slots: dict[str, int] = {}
        self._open: NodeSet = 0  # Neither removed nor draining.
        self._labelled: dict[tuple[str, str], NodeSet] = {}
        self._changed: set[Node] = set()

    def add(self, node: "Node") -> None:
        slot = self._slots[node.id] = len(self._nodes)
        self._nodes.append(node)
        self._open |= (not node.draining) << slot
        for label in node.spec["labels"].items():
            self._labelled[label] = self._labelled.get(label, 0) | 1 << slot
        self.total.set(slot, Pool(node.pool.total))
        self._changed.add(node)

    def on_changed(self, node: "Node") -> None:
        """Its pool or its actors. They are read at the next question, so a replay costs little."""
        self._changed.add(node)

    def close(self, node: "Node") -> None:
        self._open &= ~(1 << self._slots[node.id])

    def remove(self, node: "Node") -> None:
        self.close(node)
        self._changed.discard(node)
        del self._slots[node.id]
        if len(self._nodes) > 2 * len(self._slots) + _EMPTY_SLOTS_MIN:
            living = [self._nodes[slot] for slot in self._slots.values()]
            self._clear()
            for other in living:
                self.add(other)

    def _catch_up(self) -> None:
        for node in self._changed:
            slot = self._slots[node.id]
            self._free.set(slot, node.pool)
            self._load.set(slot, load_of(node))
        self._changed.clear()  # Unlike `pop`, this shrinks a table that once held every node.

    def free(self) -> Room:
        if self._changed:
            self._catch_up()
        return self._free

    def set_of(self, node_ids: Iterable[str]) -> NodeSet:
        """Ids of no live node are left out."""
        return sum(1 << slot for slot in {self._slots[it] for it in node_ids if it in self._slots})

    def matching(self, selector: Selector) -> NodeSet:
        """Of those that are not draining."""
        nodes = self._open
        for key, expression in selector.items():
            negated, values = parse_expression(expression)
            labelled = 0
            for value in values:
                labelled |= self._labelled.get((key, value), 0)
            nodes &= ~labelled if negated else labelled
        return nodes

    def oldest_first(self, nodes: NodeSet) -> Iterator["Node"]:
        return map(self._nodes.__getitem__, slots_of(nodes))

    def least_loaded_first(self, nodes: NodeSet) -> Iterator["Node"]:
        self._catch_up()
        while nodes:
            least = self._load.lowest(nodes)
            yield from self.oldest_first(least)
            nodes ^= least
