"""Which of its groups' checkpoints a run keeps, and from which one a group starts."""

from collections.abc import Callable, Mapping

from actorrt.elastic import records as r
from actorrt.elastic.ledger import ElasticLedger
from actorrt.gang.control.commands import DeleteCheckpoints, DeleteLeftovers, Outbox
from actorrt.gang.control.commits import Commits
from actorrt.gang.control.distributed_gang import DistributedGang
from actorrt.gang.control.rounds import Round
from actorrt.gang.messages import NEVER, WAIT_FOR_DISK
from actorrt.gang.retention import Committed
from actorrt.runs.records import Record


class GroupCheckpoints:
    def __init__(
        self,
        ledger: ElasticLedger,
        outbox: Outbox,
        record: Callable[[Record], None],
        gangs: Mapping[int, DistributedGang],
        left_commits: Mapping[int, Commits],
    ) -> None:
        """It only reads the core's `gangs`, and the `left_commits` of those that have ended."""
        self._ledger = ledger
        self._outbox = outbox
        self._record = record
        self._gangs = gangs
        self._left_commits = left_commits

    def is_wanted(self, closed: Round) -> bool:
        """Whether to commit a round's files. The first group to save an iteration supplies its checkpoint."""
        latest = self._ledger.checkpoints.latest
        if latest and latest.iteration >= closed.iteration:
            return False
        is_first = all(other.saved_iteration < closed.iteration for other in self._gangs.values())
        return is_first or any(report.wait == WAIT_FOR_DISK for report in closed.reports)

    def discard(self, names: list[str]) -> None:
        if names:
            kept = self._ledger.checkpoints.kept
            self._outbox.commands += [DeleteCheckpoints(kept[name].lender or 0, [name]) for name in names]
            self._record(r.CheckpointsDiscarded(names))

    def delete_leftovers(self, group: int) -> None:
        keep = frozenset(name for name, kept in self._ledger.checkpoints.kept.items() if kept.lender == group)
        if commits := self._left_commits.get(group):
            keep |= {commit.checkpoint.name for commit in commits.queue}
        self._outbox.commands.append(DeleteLeftovers(group, self._ledger.last_generation(group), keep))

    def restore_point(self, group: int, world_size: int) -> Committed | None:
        """The group's own state, if that is newer than the latest checkpoint and likely to be in memory."""
        latest, commits = self._ledger.checkpoints.latest, self._left_commits.get(group)
        held = commits and commits.newest_unstored(world_size)
        return held if held and held.iteration > (latest.iteration if latest else 0) else latest

    def iteration_being_stored(self) -> int:
        """The newest of the groups that have ended."""
        queued = (commit for commits in self._left_commits.values() for commit in commits.queue)
        return max((commit.checkpoint.iteration for commit in queued), default=0)

    def newest_iteration(self) -> int:
        """Of any checkpoint, committed or not. It is `NEVER` while a group that is ending may yet save."""
        ending = [gang for gang in self._gangs.values() if not gang.is_whole]
        if any(gang.has_ranks and not gang.stopping for gang in ending):
            return NEVER
        restored = [self._ledger.checkpoints.latest, *(gang.restored for gang in self._gangs.values())]
        iterations = [checkpoint.iteration for checkpoint in restored if checkpoint]
        return max([self.iteration_being_stored(), *iterations, *(gang.saved_iteration for gang in ending)])
