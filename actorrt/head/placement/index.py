"""Which nodes match a selector, have room for a bundle or have the fewest actors, without visiting them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from actorrt.head.entries import NodeEntry
from actorrt.head.placement.bit_slices import BitSlices, NodeSet, bits_of
from actorrt.resources.labels import AGENT_LABEL, SPARK_DRIVER_LABEL
from actorrt.resources.pool import Pool
from actorrt.resources.quantities import DEVICE_RESOURCES, UNIT, Bundle
from actorrt.resources.selectors import Selector, parse_expression

_UNUSED_POSITIONS_MIN = 8
_NOTHING = BitSlices()


def load_of(node: NodeEntry) -> int:
    """The load by which actors with no resources are spread. Agents' and Spark drivers' nodes come last."""
    labels = node.spec["labels"]
    return (AGENT_LABEL in labels or SPARK_DRIVER_LABEL in labels) << 24 | len(node.actors)


class ResourceIndex:
    """What is free in one pool of each node."""

    def __init__(self) -> None:
        self._amounts: dict[str, BitSlices] = defaultdict(BitSlices)
        self._roomiest_device = {name: BitSlices() for name in DEVICE_RESOURCES}
        self._whole_devices = {name: BitSlices() for name in DEVICE_RESOURCES}

    def set(self, position: int, pool: Pool) -> None:
        for name, units in pool.free.items():
            self._amounts[name].set(position, units)
        for name in DEVICE_RESOURCES:
            if devices := pool.free_devices.get(name):
                shares = [*devices.values()]
                self._roomiest_device[name].set(position, max(shares))
                self._whole_devices[name].set(position, shares.count(UNIT))

    def amount(self, name: str) -> BitSlices:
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
        for numbers in (*map(self.amount, names), *self._roomiest_device.values()):
            best = numbers.highest(among)
            found |= best & -best
        return found


class NodeIndex:
    """Positions follow the order of joining. A `NodeSet` holds good only until a node is removed."""

    def __init__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        self.total = ResourceIndex()
        self._free = ResourceIndex()
        self._load = BitSlices()
        self._nodes: list[NodeEntry] = []  # By position, with those that were removed.
        self._positions: dict[str, int] = {}
        self._open: NodeSet = 0  # Neither removed nor draining.
        self._labelled: dict[tuple[str, str], NodeSet] = {}
        self._changed: set[NodeEntry] = set()

    def add(self, node: NodeEntry) -> None:
        position = self._positions[node.id] = len(self._nodes)
        self._nodes.append(node)
        self._open |= (not node.draining) << position
        for label in node.spec["labels"].items():
            self._labelled[label] = self._labelled.get(label, 0) | 1 << position
        self.total.set(position, Pool(node.pool.total))
        self._changed.add(node)

    def on_changed(self, node: NodeEntry) -> None:
        """Note that its pool or its actors changed. They are read at the next query, to keep replays fast."""
        self._changed.add(node)

    def close(self, node: NodeEntry) -> None:
        self._open &= ~(1 << self._positions[node.id])

    def remove(self, node: NodeEntry) -> None:
        self.close(node)
        self._changed.discard(node)
        del self._positions[node.id]
        if len(self._nodes) > 2 * len(self._positions) + _UNUSED_POSITIONS_MIN:
            living = [self._nodes[position] for position in self._positions.values()]
            self._clear()
            for other in living:
                self.add(other)

    def _catch_up(self) -> None:
        for node in self._changed:
            position = self._positions[node.id]
            self._free.set(position, node.pool)
            self._load.set(position, load_of(node))
        self._changed.clear()  # Unlike `pop`, this shrinks a table that once held every node.

    def free(self) -> ResourceIndex:
        if self._changed:
            self._catch_up()
        return self._free

    def set_of(self, node_ids: Iterable[str]) -> NodeSet:
        """Ids of no live node are left out."""
        return sum(
            1 << position for position in {self._positions[it] for it in node_ids if it in self._positions}
        )

    def matching(self, selector: Selector) -> NodeSet:
        """The nodes that match, apart from those that are draining."""
        nodes = self._open
        for key, expression in selector.items():
            negated, values = parse_expression(expression)
            labelled = 0
            for value in values:
                labelled |= self._labelled.get((key, value), 0)
            nodes &= ~labelled if negated else labelled
        return nodes

    def oldest_first(self, nodes: NodeSet) -> Iterator[NodeEntry]:
        return map(self._nodes.__getitem__, bits_of(nodes))

    def least_loaded_first(self, nodes: NodeSet) -> Iterator[NodeEntry]:
        self._catch_up()
        while nodes:
            least = self._load.lowest(nodes)
            yield from self.oldest_first(least)
            nodes ^= least
