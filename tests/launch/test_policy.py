"""A launch's policies in the real core, with no processes."""

from actorrt.elastic.records import GroupStarted
from actorrt.gang.topology import DistributedConfig
from actorrt.launch.policy import Agent, LaunchFailures, LaunchPlan, LaunchScaling
from tests.elastic.rig import KILLED, CoreRig, slots


class Rig(CoreRig):
    """Agents are named by one letter each. The first `most` that are present have the slots."""

    def __init__(self, least, most, **fields):
        fields = {"run_id": "fit", "last_call_s": 0, "distributed": DistributedConfig(), **fields}
        self.plan = LaunchPlan(least=least, most=most, **fields)
        self.scaling = LaunchScaling(self.plan)
        super().__init__(self.plan, [], self.scaling, LaunchFailures(self.plan))

    def join(self, node_ids, **fields):
        fields = {"rank_variables": [{}], "generation": -1, "failures": 0, **fields}
        for node_id in node_ids:
            agent = Agent(**dict.fromkeys(Agent._fields) | fields | {"node_id": node_id})
            self.scaling.admit(agent, self.ledger.latest.get(0))
            self.core.on_node_joined(agent.generation, agent.failures)
            self.set_slots(slots(*self.scaling.agents)[: self.plan.most])

    def lose(self, node_id):
        del self.scaling.agents[node_id]
        self.set_slots(slots(*self.scaling.agents)[: self.plan.most])

    @property
    def generations(self):
        return ["".join(attempt.node_ids) for attempt in self.ledger.attempts]


def test_it_waits_out_the_last_call_once_and_then_resizes_at_once_and_for_free():
    rig = Rig(2, 3, last_call_s=1)
    rig.join("a", rank_variables=[{}, {}])
    rig.wait(5)
    rig.join("b")
    rig.wait(0.8)
    assert rig.generations == []
    rig.wait(0.4)
    rig.join("cd")
    assert rig.generations == ["aab", "aabc"]
    rig.lose("b")
    assert (rig.generations[2:], rig.ledger.failures, rig.ledger.end) == (["aacd"], 0, None)


def test_a_full_launch_has_no_last_call_and_is_in_the_order_of_its_node_ranks():
    rig = Rig(1, 2, last_call_s=30)
    rig.join("a", node_rank=1)
    rig.join("b", node_rank=0)
    assert rig.generations == ["ba"]


def test_agents_bring_their_order_and_their_failures_to_a_new_head():
    rig = Rig(3, 4, last_call_s=30, max_failures=2)
    rig.join("n")
    rig.join("b", generation=4, failures=2, group_rank=1)
    rig.join("a", generation=4, failures=2, group_rank=0)
    assert (rig.generations, rig.gang().generation) == (["abn"], 5)
    rig.end(0, KILLED)
    assert rig.ledger.end[:2] == ("failed", "That was failure 3, with --max-restarts 2.")


def test_an_agent_keeps_its_place_though_the_controller_died_before_telling_it():
    rig = Rig(2, 2)
    rig.ledger.apply(GroupStarted(0, 0, ["a", "b"], 0, 0.0))
    rig.join("b", generation=0, group_rank=1)
    rig.join("a")
    assert rig.generations == ["ab", "ab"]


def test_below_its_minimum_it_waits_unless_it_is_of_a_fixed_size_with_no_restarts():
    fixed, patient = Rig(2, 2), Rig(2, 2, max_failures=1, node_wait_s=3)
    for rig in (fixed, patient):
        rig.join("ab")
        rig.lose("b")
        rig.wait(2.5)
    assert (
        fixed.ledger.end.reason
        == "The launch is down to 1 of the 2 agents that it needs, and --max-restarts is 0."
    )
    assert patient.ledger.end is None
    patient.wait(1)
    assert patient.ledger.end[:2] == (
        "failed",
        "After 3 s the launch has only 1 of the 2 agents that it needs.",
    )


def test_a_script_that_said_it_was_done_still_fails_by_its_exit_status():
    rig = Rig(1, 1)
    rig.join("a", rank_variables=[{}, {}])
    rig.ask(0, "done", None, None, False)
    rig.end(0, KILLED)
    assert rig.ledger.outcome == "failed"


def test_a_script_that_exits_well_when_it_is_cancelled_has_not_finished():
    rig = Rig(1, 1)
    rig.join("a")
    rig.core.cancel(None)
    rig.end(0)
    assert (rig.ledger.outcome, rig.core.is_finished()) == ("cancelled", True)


def test_the_workers_of_a_leaving_agent_get_their_time_and_its_peers_then_start_again():
    rig = Rig(1, 2, last_call_s=30)
    rig.join("ab")
    del rig.scaling.agents["b"]
    rig.core.on_node_leaving("b")
    rig.wait(1)
    assert rig.generations == ["ab"]
    rig.end(1)
    assert (rig.generations, rig.ledger.failures) == (["ab", "a"], 0)


def test_an_agent_that_keeps_failing_is_left_out_while_the_others_are_enough():
    rig = Rig(2, 3, max_failures=5)
    rig.join("abc")
    for _ in range(3):
        rig.end(1, KILLED)
    rig.wait(1)
    assert rig.generations[-2:] == ["abc", "ac"]
    rig.lose("c")
    assert rig.generations[-1] == "ab"
