"""Which nodes hold shared values of which owners, and which values they have yet to drop.

The values themselves stay with the daemons, which list their owners on joining, so nothing here is
journaled.
"""

from collections.abc import Iterable

from actorrt.head.effects import Effects, ReplyTo
from actorrt.head.reference_counts import ReferenceCounts
from actorrt.head.state import ClusterState
from actorrt.wire import messages as m


class ObjectLocations:
    def __init__(self, state: ClusterState, effects: Effects) -> None:
        self.references = ReferenceCounts(state)
        self._state = state
        self._effects = effects
        self._nodes_by_owner: dict[str, set[str]] = {}
        self._freeing: dict[str, set[str]] = {}  # By object: the nodes that have yet to drop it.

    def on_holds(self, node_id: str, owner: str) -> None:
        # An actor's own id owns what is to outlast its restarts, as the states of a run's controller do.
        if self._state.is_live_owner(owner) or owner in self._state.actors:
            self._nodes_by_owner.setdefault(owner, set()).add(node_id)
        else:
            self._effects.send(node_id, m.Departed(owner))

    def has_stored(self, owner: str) -> bool:
        return owner in self._nodes_by_owner

    def has_stored_on(self, node_id: str, owner: str) -> bool:
        return node_id in self._nodes_by_owner.get(owner, ())

    def on_join(self, node_id: str, holders: Iterable[tuple[str, str]]) -> None:
        for owner, origin_id in holders:
            self.on_holds(node_id, owner)
            if origin_id not in self._state.nodes:
                self._effects.send(node_id, m.NodeGone(origin_id))
        if missed := [object_id for object_id, node_ids in self._freeing.items() if node_id in node_ids]:
            self._effects.send(node_id, m.Drop(missed))

    def owner_gone(self, owner: str) -> None:
        self.references.owner_gone(owner)
        self.references.source_gone(owner)
        self.drop_all_of(owner)

    def drop_all_of(self, owner: str) -> None:
        for node_id in sorted(self._nodes_by_owner.pop(owner, ())):
            self._effects.send(node_id, m.Departed(owner))

    def node_gone(self, node_id: str) -> None:
        self.references.source_gone(node_id)
        self.on_dropped(node_id, list(self._freeing))

    def drop_unused(self) -> None:
        by_node: dict[str, list[str]] = {}
        for object_id, owner in self.references.take_unused():
            for node_id in self._state.nodes.keys() & self._nodes_by_owner.get(owner, ()):
                self._freeing.setdefault(object_id, set()).add(node_id)
                by_node.setdefault(node_id, []).append(object_id)
        for node_id, object_ids in sorted(by_node.items()):
            self._effects.send(node_id, m.Drop(object_ids))

    def free(self, reply_to: ReplyTo, object_id: str) -> None:
        self._effects.answer_later("freed", object_id, reply_to)
        self._freeing[object_id] = set(self._state.nodes)
        for node_id in self._state.nodes:
            self._effects.send(node_id, m.Drop([object_id]))
        self.on_dropped("", [object_id])

    def on_dropped(self, node_id: str, object_ids: list[str]) -> None:
        for object_id in object_ids:
            if (node_ids := self._freeing.get(object_id)) is not None:
                node_ids.discard(node_id)
                if not node_ids:
                    del self._freeing[object_id]
                    self._effects.happened("freed", object_id)
