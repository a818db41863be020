"""A bit-sliced index: one whole number for each node, kept so that all can be compared at once."""

from collections.abc import Iterator

NodeSet = int  # Bit n stands for the node at position n.
EVERY_NODE: NodeSet = -1

_ANSWERS_MAX = 64


def bits_of(nodes: NodeSet) -> Iterator[int]:
    """The positions of these nodes, lowest first."""
    while nodes:
        lowest = nodes & -nodes
        yield lowest.bit_length() - 1
        nodes ^= lowest


class BitSlices:
    """Plane b is the set of nodes whose number has bit b, so a question takes one step for each plane."""

    __slots__ = ("_at_least", "_planes", "_values")

    def __init__(self) -> None:
        self._values: dict[int, int] = {}
        self._planes: list[NodeSet] = []
        self._at_least: dict[int, NodeSet] = {}  # Answers since the last change.

    def set(self, position: int, value: int) -> None:
        if flipped := value ^ self._values.get(position, 0):
            self._values[position] = value
            self._at_least.clear()
            planes, node = self._planes, 1 << position
            planes += [0] * (flipped.bit_length() - len(planes))
            while flipped:
                bit = flipped.bit_length() - 1
                planes[bit] ^= node
                flipped ^= 1 << bit

    def at_least(self, bound: int, among: NodeSet) -> NodeSet:
        if bound <= 0:
            return among
        if bound not in self._at_least:
            if len(self._at_least) == _ANSWERS_MAX:
                self._at_least.clear()
            self._at_least[bound] = self._above(bound - 1)
        return self._at_least[bound] & among

    def _above(self, bound: int) -> NodeSet:
        above = 0  # Judging by the bits so far, from the lowest up.
        for plane in self._planes:
            above = above & plane if bound & 1 else above | plane
            bound >>= 1
        return 0 if bound else above

    def lowest(self, among: NodeSet) -> NodeSet:
        for plane in reversed(self._planes):
            among = among ^ (among & plane) or among
        return among

    def highest(self, among: NodeSet) -> NodeSet:
        for plane in reversed(self._planes):
            among = among & plane or among
        return among

    def sum(self, among: NodeSet) -> int:
        return sum((plane & among).bit_count() << bit for bit, plane in enumerate(self._planes))
