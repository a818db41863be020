import pytest

from actorrt.gang.control import commands
from actorrt.gang.messages import NO_WAIT, PREEMPTED, WAIT_FOR_WINDOW, Failure, Report
from actorrt.gang.stack_text import group_stacks
from actorrt.gang.topology import DistributedConfig
from tests.elastic.rig import KILLED, Rig, slots

ECHO = Failure("RuntimeError", "Connection reset by peer")


def test_one_checkpoint_among_ten_reports_is_registered_once():
    rig = Rig(10)
    for rank in range(10):
        rig.report(rank, shard="shard" if rank == 4 else None)
    assert rig.registered == ["checkpoint_000001-0"]


def test_ten_reports_of_only_metrics_register_nothing():
    rig = Rig(10)
    for rank in range(10):
        rig.report(rank)
    assert (rig.registered, len(rig.ledger.history)) == ([], 1)


def test_nothing_is_registered_until_the_tenth_rank_reports():
    rig = Rig(10)
    for rank in range(9):
        rig.report(rank, shard="shard" if rank == 0 else None)
    assert rig.registered == []
    rig.report(9)
    assert len(rig.registered) == 1


def test_a_group_that_starts_again_has_ten_empty_queues_and_drops_older_reports():
    rig = Rig(10)
    for rank in range(9):
        rig.report(rank, shard="shard")
    assert sum(map(len, rig.gang()._reports.queues)) == 9
    rig.end(9, KILLED)
    rig.report(9, generation=0)
    assert (rig.gang().generation, [len(queue) for queue in rig.gang()._reports.queues]) == (1, [0] * 10)
    assert rig.registered == []


def test_the_first_group_to_close_an_iteration_supplies_it_and_a_dead_one_blocks_none():
    rig = Rig(2, groups=2)
    rig.report(0, group=0, shard="half")
    for _ in range(2):
        rig.report(0, group=1)
        rig.report(1, group=1, shard="first")
    rig.report(1, group=0)
    assert rig.take(commands.DeleteCheckpoints) == [commands.DeleteCheckpoints(0, ["half"])]
    rig.end(0, KILLED, group=0)
    [start] = rig.take(commands.StartRanks)
    assert (start.gang, start.restore.lender, start.restore.iteration, rig.gang(1).generation) == (0, 1, 2, 0)
    rig.report(0, group=0)
    rig.report(1, group=0)
    assert [(row["training_iteration"], row["group"]) for row in rig.ledger.history] == [
        (1, 1),
        (2, 1),
        (3, 0),
    ]


@pytest.mark.parametrize(
    ("later", "ending", "rank"),
    [
        (KILLED, "failed", 1),
        (KILLED._replace(blameless=True), "lost", 1),
        (ECHO, "failed", 0),
        (None, "failed", 0),
    ],
)
def test_an_echo_waits_a_moment_for_its_cause(later, ending, rank):
    rig = Rig(3)
    rig.ask(0, "done", list(ECHO), None, False)
    rig.wait(1)
    assert not rig.take(commands.KillRanks)
    if later:
        rig.end(1, later)
    rig.wait(1 if rank == 0 else 0)
    attempt = rig.ledger.attempts[0]
    assert (attempt.ending, attempt.failure.rank, attempt.failure.node_id) == (ending, rank, "n")


@pytest.mark.parametrize(
    "own",
    [
        Failure("EOFError", "Ran out of input"),
        Failure("ConnectionResetError", "Connection reset by peer", '  File "/lib/http/client.py", line 1'),
        Failure("BrokenPipeError", "Broken pipe", '  File "/lib/multiprocessing/connection.py", line 1'),
    ],
)
def test_a_short_file_or_a_ranks_own_connection_is_no_echo(own):
    rig = Rig(2)
    rig.ask(0, "done", list(own), None, False)
    assert rig.take(commands.KillRanks)
    rig.end(1, KILLED)
    rig.end(0, None)
    assert rig.ledger.attempts[0].failure[:2] == own[:2]


def test_a_full_window_beside_a_silent_rank_is_told_of_and_then_fails():
    rig = Rig(3)
    for count in range(256):
        rig.report(0, wait=WAIT_FOR_WINDOW if count == 255 else NO_WAIT)
    rig.wait(11)
    assert "Waiting for ranks 1-2 to report, which holds up rank 0" in rig.take(commands.ShowNotice)[0].text
    rig.wait(48)
    assert not rig.take(commands.CollectStacks | commands.ShowNotice)
    rig.wait(2)
    assert "ranks 1-2 did not report" in rig.take(commands.CollectStacks)[0].message


def test_silence_is_no_failure_without_a_deadline_and_progress_renews_one():
    rig = Rig(2)
    rig.wait(2000)
    assert not rig.take(commands.CollectStacks)
    rig = Rig(2, distributed=DistributedConfig(progress_timeout_s=5))
    for _ in range(3):
        rig.wait(4)
        rig.report(0)
        rig.ask(1, "progress")
    assert not rig.take(commands.CollectStacks)
    rig.wait(3)
    rig.report(0)
    rig.wait(3)
    assert [stall.rank for stall in rig.take(commands.CollectStacks)] == [1]


def test_equal_stacks_are_shown_once():
    texts = {rank: f"Thread 0x{rank} (most recent call first):\n  File {rank == 2}" for rank in range(5)}
    assert [line for line in group_stacks(texts).splitlines() if "Stacks" in line] == [
        "Stacks of ranks 0-1, 3-4, innermost call first:",
        "Stacks of rank 2, innermost call first:",
    ]


def test_growth_waits_for_a_checkpoint_and_survivors_keep_their_order():
    rig = Rig(1, most=3)
    rig.set_slots(slots("n", "b", "a"))
    rig.report(0)
    assert rig.gang().generation == 0
    rig.report(0, shard="shard")
    assert [it.node_ids for it in rig.ledger.attempts] == [["n"], ["n", "b", "a"]]
    rig.set_slots([*slots("", "b", "a"), *slots("c")])
    assert (rig.ledger.attempts[-1].node_ids, rig.ledger.failures) == (["b", "a", "c"], 0)


def test_a_warned_rank_stays_until_the_last_checkpoint_is_durable():
    rig = Rig(2)
    rig.set_slots([rig.slots[0], rig.slots[1]._replace(draining=True)])
    assert rig.take(commands.WarnRanks)
    rig.report(1)
    ticket = rig.ask(1, "done", list(PREEMPTED), None, False)
    rig.wait(20)
    assert ticket not in rig.replies
    rig.report(0, shard="shard")
    rig.ask(0, "done", list(PREEMPTED), None, False)
    assert rig.registered and [reply.durable for reply in rig.take(commands.Reply)] == [True, True]


def test_a_run_goes_on_short_of_a_group_but_not_below_its_minimum():
    rig = Rig(1, groups=3, least_groups=2, node_wait_s=5)
    rig.set_slots(slots("n", "n", ""), "No room.")
    rig.wait(60)
    assert sorted(rig.core._gangs) == [0, 1] and rig.ledger.outcome is None
    rig.set_slots(slots("n", "", ""), "No room.")
    rig.wait(6)
    assert rig.core.is_finished() and rig.ledger.end.reason == "It waited 5 s for a node. No room."


def test_groups_that_grow_do_not_all_come_to_depend_on_the_new_node():
    rig = Rig(1, groups=2, most=2)
    rig.set_slots(slots("n", "n", "new", "new"))
    for group in (0, 1, 1):
        rig.report(0, group=group, shard="shard")
    assert [rig.ledger.latest[group].node_ids for group in (0, 1)] == [["new", "new"], ["n", "n"]]


@pytest.mark.parametrize("limit", ["progress_timeout_s", "grace_s"])
def test_ranks_that_return_but_do_not_exit_are_killed_at_a_deadline(limit):
    rig = Rig(2, distributed=DistributedConfig(**{limit: 5}))
    for rank in range(2):
        rig.ask(rank, "done", None, None, False)
    if limit == "grace_s":
        rig.core.stop("interrupted", "SIGTERM")
    rig.wait(6)
    assert rig.ledger.outcome == "finished" and "ranks 0-1" in rig.take(commands.ShowNotice)[0].text


def test_a_failure_that_would_only_happen_again_is_not_retried():
    rig = Rig(1)
    rig.core.on_report(0, 0, 0, Report({"training_iteration": 7}), 0.0)
    rig.flush()
    assert rig.core.is_finished() and rig.ledger.outcome == "failed" and rig.ledger.restarts == 0
