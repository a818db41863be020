import itertools

import pytest

from actorrt.elastic.quorum_protocol import Call, ExchangeLog, Quorum
from actorrt.gang.control import commands
from actorrt.gang.messages import PREEMPTED, Failure
from actorrt.gang.topology import DistributedConfig
from tests.elastic.rig import KILLED, Rig, slots


def call(rig, group, step, rank=0, admits=True, restores=False, has_model=None):
    has_model = group in rig.core._quorum.members if has_model is None else has_model
    fields = Call(step, step, has_model, admits, restores, True, "layout", f"host {group}", 1)
    return rig.ask(rank, "convene", *fields, group=group)


def convene(rig, steps, **fields):
    tickets = {group: call(rig, group, step, **fields) for group, step in steps.items()}
    return {group: Quorum(*rig.replies[ticket]) for group, ticket in tickets.items()}


def ask_outcome(rig, group, quorum_id, exchanges, error=None):
    rig.ask(0, "status", quorum_id, [exchanges, f"result {exchanges}".encode()], error, group=group)
    return rig.ask(0, "outcome", quorum_id, exchanges, group=group)


def test_at_the_start_all_groups_are_waited_for_and_the_quorum_is_then_kept():
    rig = Rig(1, groups=3)
    early = [call(rig, group, 1) for group in (0, 1)]
    assert not rig.replies.keys() & set(early)
    first = Quorum(*rig.replies[call(rig, 2, 1)])
    assert (first.sizes, first.own, first.sources, first.host) == ([1, 1, 1], 2, [0, 1, 2], "host 0")
    assert convene(rig, {0: 2, 1: 2, 2: 2})[2].id == first.id


@pytest.mark.parametrize(("survivors_exchanges", "counts_on_from"), [(7, 4), (8, 5)])
def test_a_dead_groups_report_of_an_exchange_that_is_repeated_is_not_counted_twice(
    survivors_exchanges, counts_on_from
):
    rig = Rig(1, groups=2)
    number = convene(rig, {0: 0, 1: 0})[0].id
    for exchanges in range(4, 9):
        rig.report(0, group=0, after_exchange=(number, exchanges))
    rig.end(0, KILLED, group=0)
    ask_outcome(rig, 1, number, survivors_exchanges)
    assert convene(rig, {1: 1})[1].iteration == counts_on_from


def test_after_a_death_an_exchange_counts_for_all_if_any_survivor_had_completed_it():
    for furthest, outcome in [(7, None), (8, b"result 8")]:
        rig = Rig(1, groups=3)
        number = convene(rig, {0: 1, 1: 1, 2: 1})[0].id
        watch = rig.ask(0, "watch", number, False, group=1)
        asked = ask_outcome(rig, 0, number, 7, "Connection reset")
        assert rig.replies[watch] is False
        rig.ask(0, "status", number, [furthest, b"result 8"], None, group=1)
        assert asked not in rig.replies, "the third group may be further still"
        rig.end(0, KILLED, group=2)
        assert rig.replies[asked] == outcome
        assert rig.replies[rig.ask(0, "outcome", number, furthest, group=1)] is None


def test_a_rank_counts_no_exchange_after_it_has_given_its_status():
    log = ExchangeLog()
    assert log.commit(b"first") and log.end() == (1, b"first")
    assert not log.commit(b"second") and log.end() == (1, b"first")


def test_a_group_that_finishes_leaves_its_last_result_and_a_latecomer_is_dismissed():
    rig = Rig(1, groups=3)
    number = convene(rig, {0: 1, 1: 1, 2: 1})[0].id
    rig.end(0, KILLED, group=2)
    rig.ask(0, "status", number, [9, b"last"], None)
    rig.end(0, group=0)
    assert rig.replies[ask_outcome(rig, 1, number, 8)] == b"last"
    late = call(rig, 2, 0)
    rig.end(0, group=1)
    assert rig.replies[late] is None
    rig.end(0, group=2)
    assert rig.ledger.outcome == "finished"


def test_a_newcomer_is_announced_and_joins_only_where_the_others_can_hand_on_their_state():
    rig = Rig(1, groups=3)
    convene(rig, {0: 1, 1: 1, 2: 1})
    rig.end(0, KILLED, group=2)
    watch = rig.ask(0, "watch", convene(rig, {0: 2, 1: 2})[0].id, False)
    joining = call(rig, 2, 99)
    assert rig.replies[watch] is True
    assert convene(rig, {0: 3, 1: 3}, admits=False)[0].sizes == [1, 1] and joining not in rig.replies
    convene(rig, {0: 4, 1: 4})
    quorum = Quorum(*rig.replies[joining])
    assert (quorum.own, quorum.sources, quorum.step, quorum.iteration) == (2, [0, 1], 4, 4)


def test_below_the_minimum_a_survivor_waits_and_the_replacement_is_named():
    rig = Rig(1, groups=2, least_groups=2)
    convene(rig, {0: 1, 1: 1})
    call(rig, 1, 2)
    rig.end(0, KILLED, group=1)
    waiting = call(rig, 0, 2)
    rig.wait(11)
    assert waiting not in rig.replies
    assert [(it.gang, "other replica groups" in it.text) for it in rig.take(commands.ShowNotice)] == [
        (1, True)
    ]
    call(rig, 1, 0)
    assert Quorum(*rig.replies[waiting]).sources == [0]


def test_once_a_group_has_finished_none_starts_and_so_none_is_waited_for():
    rig = Rig(1, groups=3, least_groups=3)
    convene(rig, {0: 1, 1: 1, 2: 1})
    rig.end(0, group=0)
    rig.end(0, KILLED, group=1)
    assert convene(rig, {2: 2})[2].sizes == [1]


@pytest.mark.parametrize("restores", [True, False], ids=["Replica", "average"])
def test_when_the_last_holder_dies_the_latest_checkpoint_counts_and_not_a_newcomers_older_one(restores):
    rig = Rig(1, groups=2)
    convene(rig, {0: 1, 1: 1})
    rig.end(0, KILLED, group=1)
    convene(rig, {0: 2})
    rig.report(0, shard="shard")
    call(rig, 1, 0, restores=restores)
    rig.slots = slots(None, "n")  # So group 0 cannot come back.
    rig.end(0, KILLED, group=0)
    started = [it for it in rig.take(commands.StartRanks) if it.restore]
    assert len(started) == 1 and rig.ledger.failures == 2
    assert convene(rig, {started[0].gang: 1}, restores=restores)[started[0].gang].sources == [0]


def test_a_newcomer_waits_for_the_checkpoint_of_a_last_holder_that_is_preempted():
    rig = Rig(2, groups=2)
    for group, rank in itertools.product((0, 1), repeat=2):
        call(rig, group, 0, rank)
    rig.end(0, KILLED, group=1)
    tickets = [call(rig, 1, 0, rank, restores=True) for rank in (0, 1)]
    for rank in (0, 1):
        rig.report(rank, shard=f"shard {rank}")
        rig.end(rank, PREEMPTED)
    assert not any(isinstance(rig.replies.get(ticket), Quorum) for ticket in tickets)
    assert rig.gang(1).restored.iteration == 1


def test_the_only_holder_is_not_resized_while_a_newcomer_lacks_the_model():
    rig = Rig(1, groups=2, most=2)
    convene(rig, {0: 1, 1: 1})
    rig.end(0, KILLED, group=1)
    rig.set_slots(slots("n", "n", "n"))
    rig.report(0, shard="shard")
    assert rig.gang(0).generation == 0
    convene(rig, {1: 0, 0: 1})
    rig.report(0, shard="shard")
    assert rig.gang(0).world_size == 2


def test_a_slow_rank_of_a_group_that_finishes_gets_the_last_result_after_the_others_have_gone_on():
    rig = Rig(2, groups=2)
    tickets = [call(rig, group, 1, rank) for group in (0, 1) for rank in (0, 1)]
    number = Quorum(*rig.replies[tickets[0]]).id
    rig.ask(0, "status", number, [1, b"last"], None)
    rig.ask(0, "done", None, None, False)
    call(rig, 1, 2), call(rig, 1, 2, rank=1)
    assert rig.replies[rig.ask(1, "outcome", number, 0)] == b"last"


def test_groups_that_cannot_reach_each_other_get_an_error():
    rig = Rig(1, groups=2)
    for _ in range(3):
        number = convene(rig, {0: 1, 1: 1})[0].id
        for group in (0, 1):
            ask_outcome(rig, group, number, 0, "no route")
    call(rig, 0, 1)
    assert rig.replies[call(rig, 1, 1)] == "The replica groups cannot exchange their tensors: no route"


def test_a_newcomer_that_cannot_be_reached_fails_alone():
    rig = Rig(1, groups=2)
    convene(rig, {0: 1, 1: 1})
    rig.end(0, KILLED, group=1)
    for _ in range(4):
        joining, holding = call(rig, 1, 0, has_model=False), call(rig, 0, 2)
        if holding in rig.replies:
            ask_outcome(rig, 0, Quorum(*rig.replies[holding]).id, 0, "no route")
    assert "no route" in rig.replies[joining]
    rig.end(0, KILLED, group=1)
    assert Quorum(*rig.replies[holding]).sizes == [1]


def test_groups_of_different_sizes_each_have_a_whole_model():
    rig = Rig(1, groups=2, most=2)
    rig.set_slots(slots("n", "n", "n"))
    rig.report(0, shard="shard")
    call(rig, 0, 1), call(rig, 0, 1, rank=1)
    quorum = Quorum(*rig.replies[call(rig, 1, 1)])
    assert (quorum.sizes, quorum.is_sharded) == ([2, 1], False)


def test_a_rank_that_waits_is_told_when_its_peer_returns():
    rig = Rig(2, groups=2)
    waiting = call(rig, 0, 1)
    rig.ask(1, "done", None, None, False)
    assert "equally often" in rig.replies[waiting]


def test_being_told_of_a_peers_end_is_not_the_first_cause():
    rig = Rig(2, groups=2)
    rig.ask(1, "done", Failure("ConnectionResetError", "by peer"), None, False)
    rig.ask(0, "done", Failure("ActorrtError", rig.replies[call(rig, 0, 1)]), None, False)
    assert rig.ledger.attempts[0].failure.type_name == "ConnectionResetError"


def test_only_the_frozen_rank_misses_its_deadline_and_a_quorum_that_is_all_stuck_ends():
    for waiting, named, is_ended in [([0], [1], False), ([0, 1], [], True)]:
        rig = Rig(1, groups=2, distributed=DistributedConfig(progress_timeout_s=5))
        watch = rig.ask(0, "watch", convene(rig, {0: 1, 1: 1})[0].id, False)
        for _ in range(12):
            for group in waiting:
                rig.ask(0, "waiting", group=group)
            rig.wait(0.5)
        assert [it.gang for it in rig.take(commands.CollectStacks)] == named
        assert (watch in rig.replies) == is_ended


def test_a_quorum_ends_when_one_group_is_stuck_in_an_exchange_that_the_other_has_completed():
    rig = Rig(1, groups=2, distributed=DistributedConfig(progress_timeout_s=5))
    watch = rig.ask(0, "watch", convene(rig, {0: 1, 1: 1})[0].id, False)
    call(rig, 1, 2)
    for _ in range(12):
        rig.ask(0, "waiting")
        rig.wait(0.5)
    assert rig.replies[watch] is False and not rig.take(commands.CollectStacks)
