import pytest

from actorrt import CheckpointConfig
from actorrt.gang.control.commands import CommitCheckpoint, KillRanks, Outbox, ResumeRank, StartRanks
from actorrt.gang.control.core import Gang
from actorrt.gang.control.rounds import ReportCallbackHandler
from actorrt.gang.messages import (
    NEVER,
    STOP,
    WAIT_FOR_DECISION,
    WAIT_FOR_DISK,
    WAIT_FOR_WINDOW,
    Failure,
    Report,
)
from actorrt.gang.retention import CheckpointManager, Committed

BOOM = Failure("ValueError", "boom")
NAN = float("nan")


class Rig:
    def __init__(self, world_size):
        self.outbox = Outbox()
        self.gang = Gang(7, self.outbox, world_size=world_size)
        self.gang.start(None, NEVER)

    def report(self, rank, ruling=NEVER, generation=None, **fields):
        generation = self.gang.generation if generation is None else generation
        closed = self.gang.on_report(generation, rank, Report({"rank": rank}, **fields))
        if closed is None:
            return None
        result = self.gang.result_of(closed, 0.0)
        self.gang.decide(closed, result, ruling)
        return result

    def take(self, kind):
        return [command for command in self.outbox.take()[1] if isinstance(command, kind)]


def test_a_round_closes_with_the_last_rank_and_has_rank_zeros_metrics():
    rig = Rig(10)
    assert rig.report(3, shard="s3") is None
    assert [rig.report(rank) for rank in (0, 0, 1, 2, 4, 5, 6, 7, 8)] == [None] * 9
    assert rig.take(CommitCheckpoint) == []
    result = rig.report(9)
    assert (result["rank"], result["training_iteration"]) == (0, 1)
    assert [commit.shards for commit in rig.take(CommitCheckpoint)] == [[*[None] * 3, "s3", *[None] * 6]]
    assert [rig.report(rank) for rank in range(1, 10)][-1]["training_iteration"] == 2
    assert rig.take(CommitCheckpoint) == []


def test_starting_a_group_empties_its_queues():
    handler = ReportCallbackHandler()
    handler.on_group_start(2, 0)
    handler.on_report(0, Report({"old": 1}))
    handler.on_group_start(2, 5)
    assert handler.on_report(1, Report({})) is None
    closed = handler.on_report(0, Report({"new": 1}))
    assert (closed.iteration, closed.reports[0].metrics) == (6, {"new": 1})


def test_all_ranks_hear_the_same_ruling_and_errors_while_unwinding_do_not_count():
    rig = Rig(2)
    rig.report(0, wait=WAIT_FOR_DECISION)
    assert rig.take(ResumeRank) == []
    rig.report(1, ruling=STOP, wait=WAIT_FOR_DECISION)
    assert [(release.rank, release.next_decision) for release in rig.take(ResumeRank)] == [
        (0, STOP),
        (1, STOP),
    ]
    rig.gang.on_rank_ended(0, None)
    rig.gang.on_rank_ended(1, BOOM)
    assert rig.gang.has_ended and rig.gang.failure is None


def test_a_ruling_waits_for_no_commit_a_window_for_earlier_ones_and_durability_for_its_own():
    rig = Rig(1)
    rig.report(0, shard="a", wait=WAIT_FOR_DECISION)
    assert len(rig.take(ResumeRank)) == 1
    rig.report(0, shard="b", wait=WAIT_FOR_WINDOW)
    assert rig.take(ResumeRank | CommitCheckpoint) == []
    assert rig.gang.on_commit_ended(None).iteration == 1
    assert [release.durable for release in rig.take(ResumeRank)] == [False]
    rig.report(0, shard="c", wait=WAIT_FOR_DISK)
    rig.gang.on_commit_ended(None)
    assert rig.take(ResumeRank) == []
    rig.gang.on_commit_ended(None)
    assert [release.durable for release in rig.take(ResumeRank)] == [True]


def test_a_failure_kills_the_rest_and_keeps_the_first_cause():
    rig = Rig(2)
    rig.gang.on_rank_ended(1, BOOM)
    assert (len(rig.take(KillRanks)), rig.gang.has_ended) == (1, False)
    rig.gang.on_rank_ended(0, Failure("ActorDied", "an echo"))
    assert rig.gang.has_ended and rig.gang.failure == BOOM


def test_a_restart_waits_for_the_commit_under_way_and_drops_older_reports():
    rig = Rig(1)
    rig.report(0, shard="a", elapsed_s=2.0)
    rig.gang.on_rank_ended(0, BOOM)
    assert not rig.gang.has_ended
    checkpoint = rig.gang.on_commit_ended(None)
    assert rig.gang.has_ended
    rig.outbox.take()
    rig.gang = Gang(7, rig.outbox, world_size=1, generation=0)
    rig.gang.start(checkpoint, NEVER)
    assert rig.take(StartRanks) == [StartRanks(7, 1, 1, checkpoint, NEVER)]
    assert rig.report(0, generation=0, shard="late", wait=WAIT_FOR_DECISION) is None
    assert rig.outbox.take()[1] == [ResumeRank(7, 0, 0, STOP)]
    result = rig.report(0, elapsed_s=0.5)
    assert (result["training_iteration"], result["time_total_s"]) == (2, 2.5)


def test_a_failed_commit_fails_the_gang():
    rig = Rig(1)
    rig.report(0, shard="a")
    rig.gang.on_rank_ended(0, None)
    assert rig.gang.on_commit_ended(BOOM) is None
    assert rig.gang.has_ended and rig.gang.failure == BOOM


def test_different_steps_fail_the_gang_and_name_the_ranks():
    rig = Rig(2)
    rig.report(0, step=1)
    assert rig.report(1, step=2) is None
    assert "rank 0: 1, rank 1: 2" in rig.gang.failure.message


@pytest.mark.parametrize("exit_first", [True, False])
def test_a_rank_that_exits_without_its_report_fails_the_gang(exit_first):
    rig = Rig(2)
    events = [lambda: rig.gang.on_rank_ended(1, None), lambda: rig.report(0, wait=WAIT_FOR_DECISION)]
    for event in events if exit_first else reversed(events):
        event()
    assert "Ranks [1] exited without the report that ranks [0] made" in rig.gang.failure.message
    assert len(rig.take(KillRanks)) == 1


def retain(scores, in_use=(), **config):
    manager = CheckpointManager(CheckpointConfig(**config))
    for index, score in enumerate(scores):
        manager.register(Committed(str(index), index + 1, {} if score == "absent" else {"m": score}))
        for name in manager.surplus(in_use):
            manager.forget(name)
    return "".join(manager.kept), manager.best and manager.best.name


@pytest.mark.parametrize(("mode", "best"), [("min", "1"), ("max", "3")])
def test_retention_keeps_the_best_number_and_the_latest(mode, best):
    scores = [NAN, 0.5, None, 0.9, "absent"]
    assert retain(scores, num_to_keep=1, metric="m", mode=mode) == (f"{best}4", best)


def test_retention_of_ties_unscored_and_restored_checkpoints():
    assert retain([1, 1, 2], num_to_keep=1, metric="m", mode="min") == ("12", "1")
    assert retain([NAN, NAN], num_to_keep=1, metric="m", mode="min") == ("1", None)
    assert retain([1, 2, 3, 4], num_to_keep=2) == ("23", "3")
    assert retain([1, 2, 3, 4], in_use=["0"], num_to_keep=1) == ("03", "3")
    assert retain([3, 1, 2], metric="m", mode="min") == ("012", "1")
