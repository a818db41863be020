"""Ending a notebook's unnamed actor once its handle is gone, so that running a cell again leaks nothing."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from actorrt._util import forks
from actorrt.actors.client.actor_link import ActorLink
from actorrt.actors.client.session import ActorView
from actorrt.wire import messages as m
from actorrt.wire.schemas import worker_id

_LOOK_S = 0.1

_fork_count = 0


class HandleLifetime:
    """Only the handle from `spawn`, and the methods taken from it, refer to this object.

    Copies of the handle in other processes are not counted. So the actor stays if there may be one.
    """

    def __init__(self, views: Sequence[ActorView], end_actor: Callable[[], None]) -> None:
        """The handles of a group share one, with a view for each member."""
        self.is_passed_on = False
        self._fork_count = _fork_count
        self._loop = views[0].session.loop
        self._end_when_idle = lambda: _end_when_idle(views, end_actor)

    def __del__(self) -> None:
        if not self.is_passed_on and self._fork_count == _fork_count:
            with contextlib.suppress(RuntimeError):  # The session has ended.
                self._loop.call_soon_threadsafe(self._loop.call_later, _LOOK_S, self._end_when_idle)


def _end_when_idle(views: Sequence[ActorView], end_actor: Callable[[], None]) -> None:
    """Wait for the actor's calls. Then end it, unless actors or shared values would end with it."""
    view, *others = views

    def on_answer(owns_something: Any, error: Exception | None) -> None:
        if not (owns_something or error):
            _end_when_idle(others, end_actor) if others else end_actor()

    if not all(isinstance(it, ActorLink) and it.is_idle() for it in list(view.senders.values())):
        view.session.call_later(_LOOK_S, lambda: _end_when_idle(views, end_actor))
    elif view.status["state"] != "dead":
        view.session.head.ask(m.OwnsAnything(worker_id(view.id, view.status["incarnation"])), on_answer)


def _count_fork() -> None:
    global _fork_count
    _fork_count += 1


forks.before_fork(_count_fork)
