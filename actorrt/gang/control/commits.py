"""A gang's checkpoints on their way to storage, and the states that it has in the nodes' memory.

Each rank has room for two states. One is usually being written to storage, so the next report replaces the
other, which is then never stored. The last state is always stored, since none replaces it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from actorrt.gang.control.commands import CommitCheckpoint, CopyState, DropStates, Outbox
from actorrt.gang.messages import Failure, HeldState
from actorrt.gang.retention import CheckpointManager, Committed


@dataclass(eq=False, slots=True)
class Commit:
    checkpoint: Committed
    generation: int
    shards: list[str | None]
    state: HeldState | None
    is_required: bool = False  # If not, a newer state may replace it before it is stored.
    is_spare: bool = False  # Held, but never queued so far.
    is_being_copied: bool = False
    has_copy: bool = False  # On a second node.

    @property
    def has_files(self) -> bool:
        return any(self.shards)


class Commits:
    """It may outlast a generation, so that the next starts from memory while the state is being written."""

    has_used_memory = False
    may_be_lost = False  # Whether its ranks ended with a node, and so a state with no copy probably did.
    required_iteration = 0  # A scheduler has asked for this one's checkpoint.

    def __init__(self, key: int, outbox: Outbox) -> None:
        self.queue: list[Commit] = []  # The first is under way.
        self.held: list[Commit] = []  # Oldest first, stored or not.
        self._key = key
        self._outbox = outbox

    @property
    def held_ids(self) -> list[str]:
        return [commit.state.id for commit in self.held if commit.state]

    @property
    def has_room(self) -> bool:
        return len(self.held) < 2

    def add(self, commit: Commit, *, is_spare: bool) -> None:
        commit.is_spare = is_spare
        commit.is_required |= commit.checkpoint.iteration == self.required_iteration
        if commit.state:
            self.held.append(commit)
        if commit.state and not is_spare:
            commit.is_being_copied = True
            self._outbox.commands.append(CopyState(self._key, commit.state.id))
        if not is_spare:
            self._enqueue(commit)

    def add_recovered(self, commit: Commit) -> None:
        self.held.append(commit)
        self._enqueue(commit)

    def on_copied(self, state_id: str, has_copy: bool) -> None:
        for commit in self.held:
            if commit.state and commit.state.id == state_id:
                commit.is_being_copied, commit.has_copy = False, has_copy

    def on_ended(self, failure: Failure | None) -> Commit:
        """Take the commit that was under way. If that failed, only other states are still worth a try."""
        ended = self.queue.pop(0)
        if failure is not None:
            for commit in [ended, *(commit for commit in self.queue if commit.has_files)]:
                self._give_up(commit)
        if self.queue:
            self._begin()
        return ended

    def make_room(
        self, retention: CheckpointManager | None, upcoming: Sequence[Committed], *, may_drop_newest: bool
    ) -> list[Commit]:
        """Drop states, if that is safe, until one is left. Returns those that now will never be stored."""
        skipped = []
        while not (self.has_room or any(commit.is_being_copied for commit in self.held)):
            candidates = self.held if may_drop_newest else self.held[:-1]
            victim = next((it for it in candidates if not self._must_store(it, retention, upcoming)), None)
            if victim is None:
                break
            skipped += [victim] if victim in self.queue or victim.is_spare else []
            self._give_up(victim)
        return skipped

    def store_newest(self, *, after: int) -> None:
        """Queue a spare state after all, if storage has none as new."""
        if self.held and (newest := self.held[-1]).is_spare and newest.checkpoint.iteration > after:
            newest.is_spare = False
            self._enqueue(newest)

    def on_ranks_ended(self, generation: int, *, keeps_newest: bool) -> None:
        """Free all memory that is not waiting to be stored, and with it that of rounds that never closed."""
        if self.has_used_memory:
            kept = self.held[-1:] if keeps_newest else []
            self.held = [commit for commit in self.held if commit in self.queue or commit in kept]
            self._outbox.commands.append(DropStates(self._key, generation, None, self.held_ids))

    def newest_unstored(self, world_size: int) -> Committed | None:
        """What the next generation may start from without waiting for storage."""
        if self.queue and self._fits(newest := self.queue[-1], world_size):
            return newest.checkpoint if newest.has_copy or not self.may_be_lost else None
        return None

    def restore_from(self, checkpoint: Committed, world_size: int) -> HeldState | None:
        """The checkpoint's state, if it is in memory. No rank fills that again, so it can be mapped."""
        for commit in self.held:
            is_same = commit.checkpoint.name == checkpoint.name and checkpoint.lender in (None, self._key)
            if is_same and self._fits(commit, world_size):
                commit.is_required = True  # The ranks may ask for it at any time.
                return commit.state
        return None

    @staticmethod
    def _fits(commit: Commit, world_size: int) -> bool:
        return commit.state is not None and commit.state.world_size == world_size and not commit.has_files

    def _must_store(
        self, commit: Commit, retention: CheckpointManager | None, upcoming: Sequence[Committed]
    ) -> bool:
        if commit not in self.queue:
            return False
        if commit.is_required or commit is self.queue[0]:
            return True
        rivals = [*(other.checkpoint for other in self.queue), *upcoming]
        return retention is not None and retention.is_among_best(commit.checkpoint, rivals)

    def _give_up(self, commit: Commit) -> None:
        if commit in self.queue:
            self.queue.remove(commit)
        if commit.state and commit in self.held:
            self.held.remove(commit)
            self._outbox.commands.append(DropStates(self._key, commit.generation, commit.state.id))

    def _enqueue(self, commit: Commit) -> None:
        self.queue.append(commit)
        if len(self.queue) == 1:
            self._begin()

    def _begin(self) -> None:
        commit = self.queue[0]
        self._outbox.commands.append(
            CommitCheckpoint(self._key, commit.checkpoint.name, commit.shards, commit.state)
        )
