"""Bugs to plant in the real code, one for each invariant. Each is given the method that it replaces."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

import pytest

from actorrt.gang.control.core import Gang
from actorrt.gang.control.disk import Disk
from actorrt.head.supervisor import Supervisor
from actorrt.node.head_client import DaemonHeadClient
from tests.simulation.invariants import ALL_ENDS, FENCED, NOTHING_LOST, ONCE, ONE_HOLDER


class Bug(NamedTuple):
    breaks: str
    cls: type
    method: str
    replacement: Callable


def _free_resources_before_the_process_has_ended(kill, self, actor, reason, grace_s):
    kill(self, actor, reason, grace_s)
    if actor.place:
        self._end(actor, {"message": reason})


def _hand_a_name_on_without_stopping_its_holder(spawn, self, asker, creator, request):
    holder = self._state.names.get(request.spec["name"])
    if holder and holder.id != request.actor_id and not request.get_if_exists:
        self._end(holder, {"message": "was replaced"})
    spawn(self, asker, creator, request)


def _act_before_the_journal_is_synced(after_sync, self, action):
    action()
    after_sync(self, lambda: None)


def _ignore_the_generation_of_a_report(on_report, self, generation, rank, report):
    return on_report(self, self.generation, rank, report)


def _repeat_no_reports_after_a_reconnection(greeting, self):
    join, *output = greeting(self)
    return [join._replace(unconfirmed=[]), *output]


BUGS = {
    "early-free": Bug(ONCE, Supervisor, "kill", _free_resources_before_the_process_has_ended),
    "stolen-name": Bug(ONE_HOLDER, Supervisor, "spawn", _hand_a_name_on_without_stopping_its_holder),
    "early-ack": Bug(NOTHING_LOST, Disk, "after_sync", _act_before_the_journal_is_synced),
    "stale-report": Bug(FENCED, Gang, "on_report", _ignore_the_generation_of_a_report),
    "lost-report": Bug(ALL_ENDS, DaemonHeadClient, "greeting", _repeat_no_reports_after_a_reconnection),
}


@contextlib.contextmanager
def planted(name):
    """None plants nothing."""
    with pytest.MonkeyPatch.context() as patch:
        if name is not None:
            _, cls, method, replacement = BUGS[name]
            real = getattr(cls, method)
            patch.setattr(cls, method, lambda *args: replacement(real, *args))
        yield
