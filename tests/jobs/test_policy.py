"""A job's policies in the real core, with no processes."""

import pytest

from actorrt.elastic.policies import ElasticPlan
from actorrt.gang.control import commands
from actorrt.gang.messages import PREEMPTED
from actorrt.gang.topology import DistributedConfig
from actorrt.jobs.policy import JobFailures, JobScaling
from actorrt.jobs.replicas import Replica
from actorrt.jobs.specs import Resource, RetryPolicy
from tests.elastic.rig import KILLED, CoreRig, slots

REPLICAS = [["trainer", 0], ["trainer", 1], ["server", 0]]


class Rig(CoreRig):
    def __init__(self, policy, max_retries=0, node_ids="abc"):
        plan = ElasticPlan(
            distributed=DistributedConfig(), least=1, most=1, groups=3, least_groups=3, node_wait_s=2
        )
        replicas = [Replica("job", *it, [], {}, "", Resource(), {}, max_retries, policy) for it in REPLICAS]
        super().__init__(plan, slots(*node_ids), JobScaling(plan), JobFailures(replicas), replicas=REPLICAS)

    def fail(self, group):
        self.end(0, KILLED, group)
        self.stop_the_warned()

    def stop_the_warned(self):
        for warning in self.take(commands.WarnRanks):
            self.end(0, PREEMPTED, warning.gang)

    @property
    def generations(self):
        return [attempt.generation for _, attempt in sorted(self.ledger.latest.items())]


def test_it_starts_whole_with_each_replica_in_its_own_bundle():
    rig = Rig(RetryPolicy.REPLICA, node_ids=["a", None, "c"])
    assert rig.generations == []
    rig.set_slots(slots(*"abc")[::-1])
    assert [attempt.node_ids for attempt in rig.ledger.attempts] == [["a"], ["b"], ["c"]]
    for group in range(3):
        assert rig.ledger.end is None
        rig.end(0, None, group)
    assert rig.ledger.outcome == "finished"


def test_a_replica_that_restarts_alone_has_a_budget_of_its_own():
    rig = Rig(RetryPolicy.REPLICA, 1)
    rig.fail(0)
    rig.fail(1)
    assert (rig.generations, rig.ledger.end) == ([1, 1, 0], None)
    rig.fail(1)
    assert rig.ledger.end.reason.startswith("trainer 1 on node b")
    assert rig.ledger.end.reason.endswith("That was failure 2, with max_retries=1.")
    assert rig.core.is_finished() and not rig.take(commands.KillRanks)


def test_an_application_restarts_its_finished_replicas_too_and_counts_failures_by_role():
    rig = Rig(RetryPolicy.APPLICATION, 1)
    rig.end(0, None, 1)
    rig.fail(0)
    rig.fail(2)
    assert (rig.generations, rig.ledger.end) == ([2, 2, 2], None)
    rig.fail(1)
    assert (rig.generations, rig.ledger.outcome) == ([2, 2, 2], "failed")


@pytest.mark.parametrize(
    ("policy", "generations"), [(RetryPolicy.REPLICA, [0, 1, 0]), (RetryPolicy.APPLICATION, [1, 1, 1])]
)
def test_a_lost_node_follows_the_policy_but_spends_no_retry_and_is_waited_for_a_while(policy, generations):
    rig = Rig(policy)
    for replacement in ("d", None):
        rig.set_slots(slots("a", replacement, "c"), None if replacement else "There is no room.")
        rig.stop_the_warned()
        rig.wait(1.5)
        assert (rig.generations, rig.ledger.end) == (generations, None)
    rig.wait(1)
    assert rig.ledger.end[:2] == ("failed", "It waited 2 s for a node. There is no room.")
    assert rig.ledger.end.failure is None


@pytest.mark.parametrize(
    ("policy", "outcome"), [(RetryPolicy.REPLICA, "failed"), (RetryPolicy.APPLICATION, None)]
)
def test_a_replica_that_fails_before_its_preempted_peer_has_ended_spends_no_retry(policy, outcome):
    rig = Rig(policy)
    rig.ask(0, "warned", group=1)
    rig.fail(0)
    assert rig.ledger.outcome == outcome and (outcome or rig.generations == [1, 1, 1])


def test_a_cancelled_job_retries_nothing():
    rig = Rig(RetryPolicy.APPLICATION, -1)
    rig.core.cancel(None)
    for group, failure in enumerate([KILLED, PREEMPTED, None]):
        rig.end(0, failure, group)
    assert (rig.generations, rig.ledger.outcome, rig.core.is_finished()) == ([0, 0, 0], "cancelled", True)
