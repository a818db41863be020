"""Naming a rank that is steadily slower than its peers."""

import pytest

from actorrt.elastic.timeline import Slowest
from actorrt.gang.control.commands import ShowNotice
from actorrt.gang.messages import WAIT_FOR_DISK
from tests.elastic.rig import KILLED, Rig


def pulses(rig, count, *own_shares):
    for _ in range(count):
        for rank, share in enumerate(own_shares):
            rig.ask(rank, "pulse", True, share)
        for rank in range(len(own_shares)):  # As under DDP, they report together.
            rig.report(rank)
        rig.now_s += 1
        rig.wait(1)


def test_it_is_named_once_by_its_own_time():
    rig = Rig(3)
    for _ in range(2):
        pulses(rig, 15, 0.5, 0.5, 1.0)
        rig.end(0, KILLED)
    assert [it.text for it in rig.take(ShowNotice)] == [
        "Rank 2 on node n is steadily slower than its peers: its own work takes 500 ms more per second."
    ]
    assert rig.ledger.attempts[0].slowest == Slowest(2, "n", 0.5, 1.0, "second", True)


@pytest.mark.parametrize(
    "phases",
    [[(1, 0.8, 0.9)], [(1, 0.01, 0.05)], [(4, 1.0, 0.1), (4, 0.9, 0.9)], [(1, 1.0, 0.5), (1, 0.5, 1.0)]],
    ids=["a little slower", "bound by the network", "evaluates alone", "in turns"],
)
def test_other_differences_name_nobody(phases):
    rig = Rig(2)
    for phase in phases * 12:
        pulses(rig, *phase)
    assert not rig.take(ShowNotice) and not rig.ledger.attempts[0].slowest.is_steady


def test_without_collectives_it_is_the_time_between_reports_less_the_wait_in_them():
    rig = Rig(2)
    for number in range(4):
        for rank, own_s in [(1, 0.25), (0, 1.0)]:
            rig.now_s = number + own_s
            rig.report(rank, wait=WAIT_FOR_DISK)
    rig.end(0, KILLED)
    assert rig.ledger.attempts[0].slowest == Slowest(0, "n", 0.75, 1.0, "report", False)


def test_times_for_a_part_are_compared_across_groups():
    rig = Rig(1, groups=3)
    for _ in range(20):
        for group, part_s in enumerate([0.25, 0.5, 0.25]):
            rig.core.note_part_time(rig.gang(group), 0, part_s)
        rig.now_s += 1
        rig.wait(1)
    [notice] = rig.take(ShowNotice)
    assert notice.gang == 1 and "250 ms more per part" in notice.text
    assert [bool(it.slowest and it.slowest.is_steady) for it in rig.ledger.attempts] == [False, True, False]
