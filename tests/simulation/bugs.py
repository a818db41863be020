"""Bugs to plant in the real code, one for each invariant. Each is given the method that it replaces."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

import pytest

from actorrt.elastic.core import ElasticCore
from actorrt.elastic.policies import RestartAll
from actorrt.elastic.quorum import QuorumCoordinator
from actorrt.gang.control.commits import Commits
from actorrt.gang.control.core import Gang
from actorrt.gang.control.disk import Disk
from actorrt.head.reference_counts import ReferenceCounts
from actorrt.head.supervisor import Supervisor
from actorrt.jobs.policy import JobFailures
from actorrt.launch.policy import LaunchScaling
from actorrt.node.head_client import DaemonHeadClient
from actorrt.runs.core import RunCore
from actorrt.tasks.core import PoolCore
from actorrt.wire.references import ReferenceCounter
from tests.simulation.invariants import (
    AGENTS,
    ALL_ENDS,
    ALL_FREED,
    ALL_OR_NONE,
    BUDGET,
    EVERY_PART,
    FENCED,
    FROM_LATEST,
    NOTHING_LOST,
    ONCE,
    ONE_HOLDER,
    ONLY_ITSELF,
    STILL_THERE,
    TRUE_END,
    TWO_STATES,
    WHOLE,
)


class Bug(NamedTuple):
    breaks: str
    cls: type
    method: str
    replacement: Callable
    only: str | None = None  # The kind of run that has it, if few of the usual seeds do.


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


def _record_every_stop_as_a_cancel(stop, self, state, reason):
    stop(self, "cancelled", reason)


def _count_a_resize_as_a_failure(ending_of, self, gang):
    return "failed" if (ending := ending_of(self, gang)) == "resized" else ending


def _reverse_the_agents_of_every_other_generation(usable, self, view):
    return usable(self, view)[:: -1 if view.ledger.last_generation(0) % 2 else 1]


def _restart_every_replica_alone(decide, self, *args):
    return None if isinstance(decision := decide(self, *args), RestartAll) else decision


def _count_references_only_after_sending_them(give, self, keys, holder):
    self.process.call_later(0.2, give, self, keys, holder)


def _run_again_what_a_dead_worker_had_started(on_death, self, lease, cause, last_started, is_free):
    on_death(self, lease, cause, 0, is_free)


def _make_room_for_a_state_at_any_cost(make_room, self, *_, **__):
    self.held.clear()
    return []


def _pass_on_no_result(on_status, self, group, rank, quorum_id, status, error):
    on_status(self, group, rank, quorum_id, status._replace(exchanges=0), error)


def _pass_on_a_result_that_the_rank_has_had(on_outcome_asked, self, *asker):
    on_outcome_asked(self, *asker[:-1], max(asker[-1] - 1, 0))


def _let_any_group_supply_the_model(update, self, live, finishing, saved_iteration):
    update(self, live, finishing, 0)


BUGS = {
    "overwritten-state": Bug(TWO_STATES, Commits, "make_room", _make_room_for_a_state_at_any_cost),
    "early-drop": Bug(STILL_THERE, ReferenceCounter, "give", _count_references_only_after_sending_them),
    "kept-value": Bug(ALL_FREED, ReferenceCounts, "holder_gone", lambda *_: None),
    "rerun-task": Bug(ONLY_ITSELF, PoolCore, "on_death", _run_again_what_a_dead_worker_had_started),
    "early-free": Bug(ONCE, Supervisor, "kill", _free_resources_before_the_process_has_ended),
    "stolen-name": Bug(ONE_HOLDER, Supervisor, "spawn", _hand_a_name_on_without_stopping_its_holder),
    "early-ack": Bug(NOTHING_LOST, Disk, "after_sync", _act_before_the_journal_is_synced),
    "stale-report": Bug(FENCED, Gang, "on_report", _ignore_the_generation_of_a_report),
    "lost-report": Bug(ALL_ENDS, DaemonHeadClient, "greeting", _repeat_no_reports_after_a_reconnection),
    "wrong-end": Bug(TRUE_END, RunCore, "stop", _record_every_stop_as_a_cancel),
    "costly-resize": Bug(BUDGET, ElasticCore, "_ending_of", _count_a_resize_as_a_failure),
    "reordered-agents": Bug(AGENTS, LaunchScaling, "_usable", _reverse_the_agents_of_every_other_generation),
    "lone-restart": Bug(WHOLE, JobFailures, "decide", _restart_every_replica_alone),
    "withheld-result": Bug(ALL_OR_NONE, QuorumCoordinator, "on_status", _pass_on_no_result, "replicas"),
    "stale-result": Bug(
        EVERY_PART, QuorumCoordinator, "on_outcome_asked", _pass_on_a_result_that_the_rank_has_had, "replicas"
    ),
    "old-start": Bug(FROM_LATEST, QuorumCoordinator, "update", _let_any_group_supply_the_model, "replicas"),
}


@contextlib.contextmanager
def planted(name):
    """None plants nothing."""
    with pytest.MonkeyPatch.context() as patch:
        if name is not None:
            _, cls, method, replacement, _ = BUGS[name]
            real = getattr(cls, method)
            patch.setattr(cls, method, lambda *args, **keywords: replacement(real, *args, **keywords))
        yield
