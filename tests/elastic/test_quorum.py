from actorrt.elastic.quorum import Part
from actorrt.gang.control import commands
from actorrt.gang.messages import Failure
from actorrt.gang.topology import DistributedConfig
from tests.elastic.rig import KILLED, Rig, slots


def call(rig, group, step, rank=0):
    return rig.ask(rank, "average", step, step, "layout", f"host {group}", 1, group=group)


def exchange(rig, steps):
    """One that all go through with."""
    tickets = {group: call(rig, group, step) for group, step in steps.items()}
    parts = {group: Part(*rig.replies[ticket]) for group, ticket in tickets.items()}
    for group, part in parts.items():
        rig.ask(0, "vote", part.exchange, None, group=group)
    return parts


def test_at_the_start_all_groups_are_waited_for_and_the_process_group_is_then_kept():
    rig = Rig(1, groups=3)
    early = [call(rig, group, 1) for group in (0, 1)]
    assert not rig.replies.keys() & set(early)
    first = Part(*rig.replies[call(rig, 2, 1)])
    assert (first.size, first.position, first.weight, first.host) == (3, 2, 1 / 3, "host 0")
    for group in range(3):
        rig.ask(0, "vote", first.exchange, None, group=group)
    assert exchange(rig, {0: 2, 1: 2, 2: 2})[2].lane == exchange(rig, {0: 3, 1: 3, 2: 3})[2].lane


def test_a_death_is_pushed_to_those_in_an_exchange_and_the_rejoiner_adds_nothing():
    rig = Rig(1, groups=3, least_groups=2)
    exchange(rig, {0: 1, 1: 1, 2: 1})
    tickets = [call(rig, group, 2) for group in range(3)]
    part = Part(*rig.replies[tickets[0]])
    rig.ask(0, "vote", part.exchange, None)
    outcome = rig.ask(0, "outcome", part.exchange)
    assert outcome not in rig.replies
    rig.end(0, KILLED, group=2)
    assert (
        rig.replies[outcome] is False and rig.replies[rig.ask(0, "outcome", part.exchange, group=1)] is False
    )
    parts = exchange(rig, {0: 2, 1: 2})
    assert (parts[0].size, parts[0].weight) == (2, 0.5) and parts[0].lane != part.lane
    parts = exchange(rig, {2: 99, 0: 3, 1: 3})
    assert [(it.weight, it.step, it.iteration) for it in parts.values()] == [
        (0, 3, 3),
        (0.5, 3, 0),
        (0.5, 3, 0),
    ]


def test_below_the_minimum_a_survivor_waits_and_a_dead_groups_call_does_not_count():
    rig = Rig(1, groups=2, least_groups=2)
    exchange(rig, {0: 1, 1: 1})
    call(rig, 1, 2)
    rig.end(0, KILLED, group=1)
    waiting = call(rig, 0, 2)
    rig.wait(11)
    assert waiting not in rig.replies
    call(rig, 1, 1)
    assert Part(*rig.replies[waiting]).weight == 1


def test_a_group_that_others_wait_for_is_named():
    rig = Rig(1, groups=2)
    call(rig, 0, 1)
    rig.wait(11)
    assert [(it.gang, "other replica groups" in it.text) for it in rig.take(commands.ShowNotice)] == [
        (1, True)
    ]


def test_a_latecomer_is_dismissed_once_the_model_is_finished():
    rig = Rig(1, groups=2)
    exchange(rig, {0: 1, 1: 1})
    rig.end(0, KILLED, group=1)
    rig.end(0, group=0)
    assert rig.replies[call(rig, 1, 1)] is None
    rig.end(0, group=1)
    assert rig.ledger.outcome == "finished"


def test_groups_that_cannot_reach_each_other_get_an_error():
    rig = Rig(1, groups=2)
    for _ in range(3):
        call(rig, 0, 1)
        rig.ask(0, "vote", Part(*rig.replies[call(rig, 1, 1)]).exchange, "no route")
    call(rig, 0, 1)
    assert rig.replies[call(rig, 1, 1)] == "The replica groups cannot exchange their tensors: no route"


def test_groups_of_different_sizes_count_equally():
    rig = Rig(1, groups=2, most=2)
    rig.set_slots(slots("n", "n", "n"))
    rig.report(0, shard="shard")
    tickets = [call(rig, 0, 1), call(rig, 0, 1, rank=1), call(rig, 1, 1)]
    assert [Part(*rig.replies[ticket]).weight for ticket in tickets] == [0.25, 0.25, 0.5]


def test_a_rank_that_waits_is_told_when_its_peer_returns():
    rig = Rig(2, groups=2)
    waiting = call(rig, 0, 1)
    rig.ask(1, "done", None, None, False)
    assert "equally often" in rig.replies[waiting]


def test_being_told_of_a_peers_end_is_not_the_first_cause():
    rig = Rig(2, groups=2)
    rig.ask(1, "done", Failure("ConnectionResetError", "by peer"), None, False)
    rig.ask(0, "done", Failure("TrainError", rig.replies[call(rig, 0, 1)]), None, False)
    assert rig.ledger.attempts[0].failure.type_name == "ConnectionResetError"


def test_a_rank_that_freezes_just_before_its_vote_is_found():
    rig = Rig(1, groups=2, distributed=DistributedConfig(progress_timeout_s=5))
    call(rig, 0, 1)
    number = Part(*rig.replies[call(rig, 1, 1)]).exchange
    rig.ask(0, "vote", number, None)
    outcome = rig.ask(0, "outcome", number)
    rig.wait(6)
    assert rig.replies[outcome] is False
    call(rig, 0, 1)
    rig.wait(6)
    assert [it.gang for it in rig.take(commands.CollectStacks)] == [1]


def test_a_replacement_that_the_minimum_needs_is_named():
    rig = Rig(1, groups=2, least_groups=2)
    exchange(rig, {0: 1, 1: 1})
    rig.end(0, KILLED, group=1)
    call(rig, 0, 2)
    rig.wait(11)
    assert [it.gang for it in rig.take(commands.ShowNotice)] == [1]
