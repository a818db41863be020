"""The slowest rank, the checkpoints and the useful time of a run, as its journal tells them."""

import time

import pytest

import actorrt
from actorrt import train
from actorrt.elastic import records as r
from actorrt.elastic.ledger import ElasticLedger
from actorrt.elastic.timeline import Slowest
from actorrt.elastic.wall_clock import WallClock
from actorrt.gang.control.commands import ShowStacks
from actorrt.gang.control.stalls import SAMPLE_S
from actorrt.runs.records import Begun, Opened, Reported
from actorrt.storage.checkpoint import CheckpointConfig
from tests.elastic.rig import KILLED, Rig, slots
from tests.elastic.test_quorum import convene


def close_round(rig, at_s, group=0, **fields):
    rig.now_s = at_s
    for rank in range(rig.gang(group).world_size):
        rig.report(rank, group, **fields)


def replayed(rig):
    ledger = ElasticLedger("/run", {"checkpoints": {}})
    for record in rig.journal:
        ledger.apply(record)
    assert ledger.attempts == rig.ledger.attempts
    return ledger


def test_the_slowest_rank_is_journaled_now_and_then_and_at_the_end():
    rig = Rig(2)
    for rig.now_s in range(24):
        for rank, own_share in enumerate([1.0, 0.5]):
            rig.ask(rank, "pulse", True, own_share)
        rig.wait(1)
    assert sum(isinstance(record, r.SlowestRankSeen) for record in rig.journal) == 4
    rig.end(1, KILLED)
    slowest = Slowest(0, "n", 0.5, 1.0, "second", True)
    assert [attempt.slowest for attempt in replayed(rig).attempts] == [slowest, None]
    assert rig.ledger.attempts[0].lags_us == [500_000, 0]


def test_a_lone_rank_is_not_the_slowest():
    rig = Rig(1)
    close_round(rig, 60)
    rig.end(0)
    assert rig.ledger.attempts[0].slowest is None


def test_start_up_waits_and_rewound_results_are_not_useful():
    rig = Rig(1)
    assert rig.ledger.timeline.useful_share(0, 5) is None
    close_round(rig, 10)
    close_round(rig, 20, shard="shard", saving_s=2)
    close_round(rig, 30, saving_s=3)
    assert rig.ledger.timeline.useful_share(0, 40) == 27 / 40
    rig.now_s, rig.slots = 35, []
    rig.end(0, KILLED)
    rig.now_s, rig.start_up_s = 50, 10
    rig.set_slots(slots("n"))
    close_round(rig, 90)
    rig.now_s = 100
    rig.end(0)
    ledger = replayed(rig)
    times = [(it.running_s, it.last_result_time, it.useful_s) for it in ledger.attempts]
    assert times == [(0, 30, 20), (60, 90, 30)]
    assert ledger.timeline.useful_share(0, 5000) == 48 / 100
    clock = WallClock(ledger, 100, is_live=False, owns_checkpoints=True)
    parts = {"useful": 48, "checkpoints": 3, "repeated": 14, "waiting": 15, "recovery": 10, "unreported": 10}
    assert clock.parts() == {"start": 0, **parts}
    assert clock.attempts[0][-3:] == (15, 1, 25)  # Seconds and iterations lost, and seconds down.
    # A script that keeps its own checkpoints may have lost nothing.
    parts = WallClock(ledger, 100, is_live=False, owns_checkpoints=False).parts()
    assert (parts["useful"], parts["repeated"], parts["unreported"]) == (0, 0, 75)


def test_a_run_that_never_reports_has_its_true_time_although_its_controller_is_killed():
    rig = Rig(1)
    for rig.now_s in range(3600):
        rig.wait(0.1)
    assert sum(isinstance(record, r.StillRunning) for record in rig.journal) < 100
    clock = WallClock(replayed(rig), 9000, is_live=False, owns_checkpoints=True)
    [times] = clock.attempts
    assert times.lost_s is None and 0.95 * 3600 < times.ended_s == clock.parts()["unreported"] < 3600


def test_a_stall_is_recorded_with_its_odd_rank_until_there_is_progress():
    rig = Rig(3)

    def sample(written):
        rig.now_s += SAMPLE_S
        rig.core.stalls.on_sample_due()
        rig.core.stalls.on_activity(0, 0, {0: {"written": written, "is_stopped": False}})
        rig.wait(0.1)

    while not rig.take(ShowStacks):
        sample(0)
    rig.core.on_stall_shown(0, 0, [2], "stacks")
    sample(0)
    assert replayed(rig).attempts[0].stall == r.StallSuspected(0, SAMPLE_S, [2], False, "stacks")
    sample(1)
    assert replayed(rig).attempts[0].stall is None


@pytest.mark.parametrize(("averages", "useful_s"), [(False, 11), (True, 21)])
def test_a_group_that_is_never_first_is_useful_up_to_what_it_saved_or_averaged(averages, useful_s):
    rig = Rig(1, groups=2)
    for number in (1, 2, 3):
        if averages and number == 2:
            convene(rig, {0: 2, 1: 2})
        for group in (0, 1):
            close_round(rig, number * 10 + group, group, shard="shard" if number == 1 else None)
    rig.end(0, KILLED, group=1)
    assert [(it.group, it.useful_s) for it in replayed(rig).attempts] == [(0, 30), (1, useful_s), (1, 0)]


def test_the_time_between_calls_does_not_count():
    rig = Rig(1)
    close_round(rig, 10, shard="shard")
    close_round(rig, 20)
    ledger = replayed(rig)
    for record in [
        Opened("second call", 1000),
        r.GroupEnded(0, "interrupted", 1000, None),
        Begun(b"", 1000),
        r.Rewound(1),
        r.GroupStarted(0, 1, ["n"], 1, 1000),
        r.GroupRunning(0, 1005),
        Reported(0, {"training_iteration": 2, "timestamp": 1015}),
    ]:
        ledger.apply(record)
    assert ledger.timeline.useful_share(0, 1020) == 20 / 40
    ledger.apply(r.GroupEnded(0, "interrupted", 1030, None))
    assert ledger.timeline.useful_share(0, 9000) == 20 / 50


async def test_a_real_run_names_its_straggler_and_remembers_discarded_checkpoints(cluster, tmp_path):
    def fit(config):
        for _ in range(3):
            time.sleep(0.2 * (actorrt.context().rank == 1))
            folder = actorrt.new_checkpoint()
            time.sleep(0.01)
            actorrt.report({}, checkpoint=folder, wait=True)

    kept = CheckpointConfig(num_to_keep=1)
    result = await train.run(fit, {}, num_workers=3, storage=tmp_path, checkpoints=kept)
    ledger = train.load(result.path)._ledger
    [attempt], events = ledger.attempts, ledger.commits
    assert attempt.slowest[:2] == (1, attempt.node_ids[1])
    assert attempt.started_s < attempt.running_s < attempt.last_result_time
    assert attempt.useful_s == attempt.last_result_time - attempt.running_s
    assert attempt.saving_s >= 0.03
    assert [(event.group, event.iteration) for event in events] == [(0, 1), (0, 2), (0, 3)]
    assert [events[-1].name] == list(ledger.checkpoints.kept)
    assert attempt.last_result_time < events[-1].time_s < attempt.ended_s
