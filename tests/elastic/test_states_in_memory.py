"""Which states a run of replica groups holds, stores and starts from, while storage is slow."""

from actorrt.gang.control import commands
from actorrt.gang.messages import NODE_LOST, STATE_LOST, WAIT_FOR_DISK
from tests.elastic.rig import KILLED, Rig


class SlowStorage(Rig):
    def _take_commands(self):
        todo = super()._take_commands()
        self.writes = getattr(self, "writes", []) + [
            it for it in todo if type(it) is commands.CommitCheckpoint
        ]
        return [command for command in todo if type(command) is not commands.CommitCheckpoint]

    def save(self, name, group=0, has_copy=True, **fields):
        """Returns the states that the ranks were told to keep."""
        ranks = range(self.gang(group).world_size)
        tickets = [self.ask(rank, "room", None, group=group) for rank in ranks]
        for rank in ranks:
            self.report(rank, group, state_id=name, **fields)
        self.core.on_state_copied(group, name, has_copy)
        return self.replies[tickets[0]]

    def end_write(self, failure=None):
        write = self.writes.pop(0)
        self.core.on_commit_ended(write.gang, failure)
        self.flush()
        return write.state.id

    def last_start(self):
        start = self.take(commands.StartRanks)[-1]
        return start.restore and start.restore.iteration, start.held and start.held.id


def test_the_newest_state_is_replaced_only_once_all_ranks_are_ready_to_copy():
    rig = SlowStorage(2)
    assert [rig.save(name) for name in "abc"] == [[], ["a"], ["a"]]
    assert rig.ask(0, "room", None) not in rig.replies
    rig.end(1, KILLED)
    assert rig.last_start() == (3, "c") and not rig.registered
    assert [rig.end_write(), rig.end_write()] == ["a", "c"] and len(rig.registered) == 2


def test_a_state_that_is_waited_for_or_has_no_copy_yet_is_not_replaced():
    rig = SlowStorage(1)
    rig.save("a")
    rig.ask(0, "room", None)
    rig.report(0, state_id="b", wait=WAIT_FOR_DISK)
    ticket = rig.ask(0, "room", None)
    rig.end_write()
    assert ticket not in rig.replies
    rig.core.on_state_copied(0, "b", True)
    rig.flush()
    assert rig.replies[ticket] == ["b"]


def test_history_goes_back_to_storage_when_memory_is_lost():
    rig = SlowStorage(1)
    rig.save("a")
    rig.end_write()
    rig.save("b", has_copy=False)
    rig.take(commands.StartRanks)
    rig.end(0, NODE_LOST)
    assert not rig.take(commands.StartRanks)
    rig.end_write(STATE_LOST)
    assert rig.last_start()[0] == rig.ledger.iteration == 1 and rig.ledger.failures == 0


def test_one_group_stores_what_all_report_and_the_run_ends_only_when_that_is_stored():
    rig = SlowStorage(1, groups=2)
    rig.save("a0")
    rig.save("a1", group=1)
    assert [write.state.id for write in rig.writes] == ["a0"]
    rig.end_write()
    rig.end(0, KILLED, group=1)
    assert rig.last_start()[0] == 1 and not rig.writes
    rig.save("b0")
    rig.core.stop("cancelled", "It was cancelled.")
    rig.end(0, KILLED)
    rig.end(0, KILLED, group=1)
    assert not rig.core.is_finished()
    assert rig.end_write() == "b0" and rig.core.is_finished()
