"""Keeps a run's groups off the nodes that it has set aside, as far as they can do without them."""

from collections.abc import Collection, Iterable

from actorrt.elastic.ledger import ElasticLedger
from actorrt.gang.topology import Slot
from actorrt.runs.repeats import BAD_NODE

SET_ASIDE_S = 3600.0  # The failures may have been chance, so a node gets another try.


class BadNodes:
    def __init__(self, ledger: ElasticLedger) -> None:
        self._ledger = ledger
        self._told: dict[str, bool] = {}  # By node: whether the user last heard that it is out of use.

    def current(self, now_s: float) -> set[str]:
        return {node for node, since_s in self._ledger.bad_nodes.items() if now_s - since_s < SET_ASIDE_S}

    def notices(self, bad: Collection[str], left: Iterable[str], used: Collection[str]) -> list[str]:
        """What to tell the user when a group that was on the nodes `left` starts on those `used`."""
        told = []
        for node_id in sorted(set(left).intersection(bad).difference(used)):
            if not self._told.get(node_id):
                self._told[node_id] = True
                told.append(f"Node {node_id} {BAD_NODE}, so it is set aside for an hour.")
        for node_id in sorted(used):
            if self._told.pop(node_id, False) and node_id in bad:
                told.append(f"Node {node_id} was set aside, but is used again, as no other has room.")
        return told


def usable(free: list[Slot], bad: Collection[str], needed: int) -> list[Slot]:
    """The slots on good nodes, and as many on bad ones as it takes to have those `needed`."""
    if not bad:
        return free
    good = [slot for slot in free if slot.node_id not in bad]
    return good + [slot for slot in free if slot.node_id in bad][: max(0, needed - len(good))]
