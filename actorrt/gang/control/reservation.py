"""A gang's placement group, followed as its bundles are placed, lost and placed again."""

import asyncio
import contextlib
from collections.abc import Callable, Collection
from functools import partial

from actorrt.actors.client import session
from actorrt.actors.client.placement_groups import PlacementGroup
from actorrt.wire import messages as m
from actorrt.wire.schemas import GroupView, Need, new_id


class Reservation:
    def __init__(self, need: Need, on_view: Callable[[GroupView], None] | None = None) -> None:
        """If the group can never fit, `on_view` gets a shortage, and workers that wait for it fail."""
        self.group = PlacementGroup(new_id(), need)
        self._head = session.current().head
        self._loop = asyncio.get_running_loop()
        self._on_view = on_view
        self._watch_number = 0
        self._head.ask(m.Reserve(self.group.id, need))
        if on_view is not None:
            self.refresh()

    def refresh(self) -> None:
        """Have the next view be no older than this moment, and come even if nothing has changed."""
        self._watch(None)

    def move_off(self, node_ids: Collection[str], held: Collection[int]) -> None:
        """Move the bundles on these nodes, other than those `held`, to wherever there is room now."""
        self._head.ask(m.MoveBundles(self.group.id, sorted(node_ids), sorted(held)))

    def release(self) -> None:
        self._on_view = None
        self._head.ask(m.Release(self.group.id))

    def _watch(self, known: GroupView | None) -> None:
        self._watch_number += 1
        self._head.ask(m.WatchGroup(self.group.id, known), partial(self._hand_over, self._watch_number))

    def _hand_over(self, number: int, view: GroupView | None, error: Exception | None) -> None:
        with contextlib.suppress(RuntimeError):  # The loop is closed.
            self._loop.call_soon_threadsafe(self._on_answer, number, view)

    def _on_answer(self, number: int, view: GroupView | None) -> None:
        if view is not None and self._on_view is not None and number == self._watch_number:
            self._watch(view)
            self._on_view(view)
