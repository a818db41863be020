"""The deadline of `progress_timeout="auto"`, and that of ranks which may never report."""

from actorrt.elastic.core import ElasticCore
from actorrt.elastic.ledger import ElasticLedger
from actorrt.gang.control.commands import CollectStacks
from actorrt.gang.topology import DistributedConfig
from tests.elastic.rig import Rig, slots

AUTO = DistributedConfig().with_learned_timeout()


def steps(rig, *gaps_s):
    for gap_s in gaps_s:
        rig.wait(gap_s)
        for rank in range(rig.gang().world_size):
            rig.report(rank)
    assert not rig.take(CollectStacks)


def hang(rig, odd=()):
    """Wait for the alarm, let the group start again, and return the alarm's message."""
    while not (alarms := rig.take(CollectStacks)):
        rig.wait(1)
    rig.core.on_stacks(*alarms[0], "", odd)
    rig.flush()
    return alarms[0].message


def test_it_is_learned_from_later_steps_and_outlasts_restarts_and_the_controller():
    rig = Rig(2, distributed=AUTO)
    steps(rig, 200, 100, 1, 1, 1, 20, 1)
    assert hang(rig) == (
        "No progress for 100 s: ranks 0-1 did not report or finish a collective. "
        "That deadline was learned from the run: 5 times its longest gap of 20 s, and at least 60 s."
    )
    ledger = ElasticLedger("/run", {"checkpoints": {}}).fold(rig.journal)
    rig.core = ElasticCore(rig.core._plan, ledger, lambda: 0.0)
    rig.core.start(None)
    rig.set_slots(rig.slots)
    steps(rig, 250, *[1] * 7)
    assert "for 100 s" in hang(rig)
    assert "for 1250 s" in hang(rig)  # Its first steps have taken 250 s.


def test_a_false_alarm_is_not_repeated_and_a_true_one_teaches_nothing():
    rig = Rig(1, distributed=AUTO)
    steps(rig, *[1] * 6)
    assert "for 60 s" in hang(rig)
    steps(rig, *[1] * 8)
    assert "for 60 s" in hang(rig)
    steps(rig, *[1] * 8, 90, 1, 90, 1)
    assert "for 450 s" in hang(rig)


def test_a_rank_at_work_defers_it_but_not_for_ever():
    rig = Rig(2, distributed=AUTO)
    steps(rig, *[1] * 6)
    for _ in range(35):
        rig.wait(50)
        rig.ask(0, "pulse", False, None)
    assert not rig.take(CollectStacks)
    rig.wait(55)
    assert rig.take(CollectStacks)


def test_counted_steps_are_progress_only_while_they_grow():
    rig = Rig(1, distributed=AUTO)
    for step in (10, 20, 30, 40):
        rig.wait(1)
        rig.gang().note_steps(0, step)
    for _ in range(61):
        rig.wait(1)
        rig.gang().note_steps(0, 40)
    assert "for 60 s" in rig.take(CollectStacks)[0].message


def test_a_script_that_never_reports_is_timed_by_its_activity_and_then_by_its_collectives():
    rig = Rig(1, distributed=DistributedConfig(progress_timeout_s=20, counts_collectives=True))
    for has_collectives in [False] * 9 + [True] * 9:
        rig.wait(10)
        rig.ask(0, "pulse", has_collectives, None)
    assert not rig.take(CollectStacks)
    for _ in range(3):
        rig.wait(10)
        rig.ask(0, "pulse", False, None)
    assert rig.take(CollectStacks)


def test_a_hang_is_laid_to_a_node_only_if_its_rank_stands_out():
    rig = Rig(2, distributed=DistributedConfig(progress_timeout_s=5))
    rig.set_slots(slots("a", "b"))
    hang(rig)
    hang(rig, odd=[1])
    assert [it.failure[-2:] for it in rig.ledger.attempts[1:3]] == [(0, None), (1, "b")]
