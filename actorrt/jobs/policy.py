"""The policies of a job. Each replica is a group of one rank, in the bundle of the same number."""

from dataclasses import dataclass

from actorrt.elastic.ledger import ElasticLedger
from actorrt.elastic.policies import ElasticPlan, FailurePolicy, GiveUp, GroupsView, RestartAll, ScalingPolicy
from actorrt.elastic.records import GroupEnded
from actorrt.gang.messages import Failure
from actorrt.gang.topology import Slot
from actorrt.jobs.replicas import Replica
from actorrt.jobs.specs import RetryPolicy
from actorrt.jobs.summary import describe_failure
from actorrt.runs.core import RestartBudget


@dataclass(frozen=True, kw_only=True)
class JobPlan(ElasticPlan):
    replicas: list[Replica]


class JobScaling(ScalingPolicy):
    def assign(self, view: GroupsView) -> dict[int, list[Slot]]:
        """An application starts whole, or not at all."""
        free = {slot.bundle: slot for slot in view.free}
        ready = {group: [free[group]] for group in view.waiting if group in free}
        return ready if view.gangs or len(ready) == len(view.waiting) else {}

    def resize(self, view: GroupsView, *, has_just_saved: bool) -> int | None:
        return None

    def on_tick(self, view: GroupsView) -> GiveUp | None:
        """If it gives up for want of a node, no replica is the cause."""
        return super().on_tick(view._replace(last_failure=None))


class JobFailures(FailurePolicy):
    """Each role has its own budget and says whether a replica restarts alone."""

    heeds_repeats = False  # A command shows no progress, and its role says where it runs.
    warns_on_giving_up = True

    def __init__(self, replicas: list[Replica]) -> None:
        self._replicas = replicas

    def is_needed_by_all(self, group: int) -> bool:
        return self._replicas[group].retry_policy is not RetryPolicy.REPLICA

    def decide(
        self, ledger: ElasticLedger, ended: GroupEnded, failure: Failure | None
    ) -> GiveUp | RestartAll | None:
        if failure is None or ended.ending == "interrupted":
            return None
        replica = self._replicas[ended.group]
        is_alone = replica.retry_policy is RetryPolicy.REPLICA
        of_role = (group for group in ledger.failures_of if self._replicas[group].role == replica.role)
        spent = sum(ledger.failures_of[group] for group in ([ended.group] if is_alone else of_role))
        budget = RestartBudget(replica.max_retries, "max_retries=")
        if ended.ending == "failed" and budget.is_spent(spent):
            return GiveUp(
                f"{describe_failure(ledger, ended.group, failure)} {budget.explain(spent)}", failure
            )
        return None if is_alone else RestartAll()
