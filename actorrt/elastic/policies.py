"""The decisions in which kinds of elastic run differ. These defaults are those of training.

A policy only advises. The core acts, and does all the recording.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from actorrt.elastic.ledger import ElasticLedger
from actorrt.elastic.records import GroupEnded
from actorrt.gang.control.distributed_gang import DistributedGang
from actorrt.gang.control.stragglers import TICK_S
from actorrt.gang.messages import Failure
from actorrt.gang.topology import DistributedConfig, Slot
from actorrt.resources.rank_layout import by_node
from actorrt.runs.core import RestartBudget

NODE_WAIT_S = 30.0


@dataclass(frozen=True, kw_only=True)
class ElasticPlan:
    distributed: DistributedConfig
    least: int  # Slots for each group.
    most: int
    groups: int = 1
    least_groups: int = 1
    max_failures: int = 0
    node_wait_s: float = NODE_WAIT_S


class GroupsView(NamedTuple):
    """What a scaling policy may read."""

    ledger: ElasticLedger
    gangs: Mapping[int, DistributedGang]  # By group.
    waiting: list[int]  # The groups that are to start.
    free: list[Slot]  # In rank order, and on nodes that stay.
    is_below_minimum: bool
    shortage: str | None
    last_failure: Failure | None


class GiveUp(NamedTuple):
    reason: str
    cause: Failure | None


class RestartAll(NamedTuple):
    """Stop every group, and then start all of them again."""


class ScalingPolicy:
    """Each group takes an equal share of the free slots, and grows when that loses least."""

    def __init__(self, plan: ElasticPlan) -> None:
        self._plan = plan
        self._short_for_s = 0.0

    def assign(self, view: GroupsView) -> dict[int, list[Slot]]:
        """The waiting groups that start now, each with a slot for every rank."""
        plan, free, assigned = self._plan, view.free, {}
        for started, group in enumerate(view.waiting):
            if len(free) < plan.least:
                break
            count = min(plan.most, max(plan.least, len(free) // (len(view.waiting) - started)))
            if plan.groups > 1:  # On as few nodes as can be, so that the loss of one hits few groups.
                free = [s for slots in sorted(by_node(free).values(), key=len, reverse=True) for s in slots]
            assigned[group], free = free[:count], free[count:]
        return assigned

    def resize(self, view: GroupsView, *, has_just_saved: bool) -> int | None:
        """A group that is to stop, and start again at another size. Only one, so the rest keep the model."""
        plan, working = self._plan, {key: gang for key, gang in view.gangs.items() if gang.is_working}
        if view.waiting:
            missing = plan.least - len(view.free)
            roomy = (key for key, gang in working.items() if len(gang.slots) - plan.least >= missing > 0)
            return next(roomy, None) if view.is_below_minimum else None
        if has_just_saved and view.free and len(working) == len(view.gangs):
            smallest = min(working, key=lambda key: len(working[key].slots))
            return smallest if len(working[smallest].slots) < plan.most else None
        return None

    def awaited(self, view: GroupsView) -> str | None:
        """What keeps every group from starting, if that is something that the head cannot tell."""
        return None

    def on_tick(self, view: GroupsView) -> GiveUp | None:
        is_stuck = view.shortage and view.waiting and (view.is_below_minimum or not view.gangs)
        if not self._has_waited_too_long(bool(is_stuck)):
            return None
        return GiveUp(
            f"It waited {self._plan.node_wait_s:g} s for a node. {view.shortage}", view.last_failure
        )

    def _has_waited_too_long(self, is_stuck: bool) -> bool:
        self._short_for_s = self._short_for_s + TICK_S if is_stuck else 0.0
        return self._short_for_s > self._plan.node_wait_s


class FailurePolicy:
    """A group that fails starts again alone. All groups share one budget."""

    # Whether ranks are scripts: one may fail as it exits, or exit well on a signal without having finished.
    counts_exit_status = False
    heeds_repeats = True  # Whether bad nodes are set aside, and a run that gets nowhere is stopped.
    warns_on_giving_up = False  # Whether the other groups then get their grace period.

    def __init__(self, budget: RestartBudget) -> None:
        self._budget = budget

    def is_needed_by_all(self, group: int) -> bool:
        """Whether the other groups may fail only because this one is being preempted."""
        return False

    def decide(
        self, ledger: ElasticLedger, ended: GroupEnded, failure: Failure | None
    ) -> GiveUp | RestartAll | None:
        """Decide what follows a group's end. With None it starts again, unless it has finished."""
        if ended.ending == "failed" and self._budget.is_spent(ledger.failures):
            return GiveUp(self._budget.explain(ledger.failures), failure)
        return None
