"""Failures that repeat: bad nodes, and runs that get nowhere."""

import pytest

from actorrt.elastic.bad_nodes import SET_ASIDE_S
from actorrt.gang.control.commands import ShowNotice
from actorrt.gang.messages import NODE_LOST, Failure
from actorrt.runs.repeats import NO_PROGRESS
from tests.elastic.rig import KILLED, Rig, slots


def test_a_bad_node_is_set_aside_until_it_is_needed_or_an_hour_is_over():
    rig = Rig(1, most=2)
    rig.set_slots(slots("a", "b"))
    rig.report(0, shard="shard")
    for _ in range(3):
        assert rig.ledger.latest[0].node_ids == ["a", "b"]
        rig.end(1, KILLED)
    [notice] = rig.take(ShowNotice)
    assert "Node b was the first cause of 3 of the last 5 failures, so it is set aside" in notice.text
    rig.report(0, shard="shard")
    assert rig.ledger.latest[0].node_ids == ["a"]
    rig.set_slots(slots("", "b"))
    assert rig.ledger.latest[0].node_ids == ["b"] and "is used again" in rig.take(ShowNotice)[0].text
    rig.set_slots(slots("c", "b"))
    rig.report(0, shard="shard")
    assert rig.ledger.latest[0].node_ids == ["c"]
    rig.now_s += SET_ASIDE_S
    rig.report(0, shard="shard")
    assert rig.ledger.latest[0].node_ids == ["c", "b"]


def test_the_only_node_is_used_without_a_word_and_an_echo_blames_none():
    rig = Rig(1)
    for _ in range(4):
        rig.end(0, Failure("RuntimeError", "Connection reset by peer"))
    assert not rig.ledger.bad_nodes
    for _ in range(4):
        rig.end(0, KILLED)
    assert rig.gang().generation == 8 and not rig.take(ShowNotice)


@pytest.mark.parametrize(("reports", "failure"), [(0, KILLED), (3, KILLED), (0, NODE_LOST)])
def test_a_run_that_always_fails_at_one_point_stops(reports, failure):
    rig = Rig(1)
    for _ in range(10):
        for _ in range(reports):
            rig.report(0)
        rig.end(0, failure)
    assert rig.core.is_finished() and (rig.ledger.outcome, rig.ledger.end.reason) == ("failed", NO_PROGRESS)


@pytest.mark.parametrize(
    "advance",
    [
        lambda rig, n: rig.report(0, shard="shard"),
        lambda rig, n: rig.report(0, step=n),  # It keeps its own checkpoints.
        lambda rig, n: rig.gang().note_steps(0, n),
        lambda rig, n: rig.wait(n * 3),  # It shows nothing, and is killed at any time.
    ],
)
def test_a_run_that_gets_further_between_kills_goes_on(advance):
    rig = Rig(1)
    for number in range(25):
        advance(rig, number)
        rig.end(0, KILLED)
    assert rig.ledger.end is None


def test_a_crash_at_one_step_gets_nowhere_though_each_attempt_is_last_heard_at_another():
    rig = Rig(1)
    for step in range(4999, 4989, -1):
        rig.ask(0, "stepped", step, None)
        rig.end(0, KILLED)
    assert rig.ledger.end.reason == NO_PROGRESS


def test_replica_groups_stop_only_when_all_get_nowhere():
    rig = Rig(1, groups=2)
    for group in [0] * 20 + [1] * 9:
        rig.end(0, KILLED, group)
    assert rig.ledger.end is None
    rig.end(0, KILLED, 1)
    assert rig.ledger.end.reason == NO_PROGRESS
