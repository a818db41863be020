"""What the core of every run does alike: it records how the run ends, and lets its ranks save first."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from actorrt.gang.control.commands import ShowNotice
from actorrt.gang.control.commits import Commit, Commits
from actorrt.gang.control.core import Gang
from actorrt.gang.control.distributed_gang import DistributedGang
from actorrt.gang.control.owner import GangOwner
from actorrt.gang.control.stragglers import COMPARE_TICKS
from actorrt.gang.messages import PREEMPTED, Failure, HeldState
from actorrt.gang.retention import Committed
from actorrt.runs.ledger import Ledger
from actorrt.runs.records import (
    DeadlineMissed,
    EndState,
    PaceLearned,
    Record,
    RunEnded,
    StateHeld,
    failure_fields,
)
from actorrt.storage.checkpoint.names import checkpoint_name

FIRST_CAUSE = -1  # The key of the run's own exception among the attachments.


class RestartBudget(NamedTuple):
    limit: int = 0  # Negative for none.
    option: str = "max_failures="  # How the user sets it.

    def is_spent(self, failures: int) -> bool:
        return failures > self.limit >= 0

    def explain(self, failures: int) -> str:
        return f"That was failure {failures}, with {self.option}{self.limit}."


class RunCore(GangOwner):
    """The base of every run's core. Its state changes only by records, so a replay rebuilds it."""

    has_deadline = False  # Whether it may end with no word from its ranks or its caller.

    def __init__(self, ledger: Ledger, clock: Callable[[], float]) -> None:
        super().__init__()
        self.ledger = ledger
        self.attachments: dict[int, bytes] = {}  # Pickles for the caller, which no journal may hold.
        self._clock = clock
        self._draining_node_id: str | None = None  # The controller's own.
        self._ticks = 0
        self._named_stragglers: set[tuple[int, int, str]] = set()  # Gang, rank and node.

    def is_finished(self) -> bool:
        return self.ledger.end is not None and not (self._gangs or self.is_storing)

    def has_handed_over(self) -> bool:
        """Whether its ranks have saved and ended, so that a controller on another node can go on."""
        return self._is_handing_over() and not (self._gangs or self.is_storing) and self.ledger.end is None

    def stop(self, state: EndState, reason: str) -> None:
        """Let the ranks save, and start no more."""
        if self.ledger.end is None:
            self._end(state, reason)
            self._warn_all()
            self._go_on()

    def cancel(self, trial: int | None) -> None:
        if trial is None:
            self.stop("cancelled", "It was cancelled.")

    def interrupt(self, reason: str) -> None:
        """End the run at once. The controller is about to exit, and the ranks with it."""
        if self.ledger.end is None:
            self._end("interrupted", reason)
        self._left_commits.clear()
        self._abandon_gangs()

    def kill_ranks(self, reason: str) -> None:
        """End the run with no grace for its ranks. The states that they have reported are still stored."""
        if self.ledger.end is None:
            self._end("interrupted", reason)
        for gang in self._gangs.values():
            gang.fail(gang.failure or PREEMPTED)

    def on_own_node_draining(self, node_id: str) -> None:
        """Have all ranks save, wherever they are, because they end with their controller."""
        self._draining_node_id = node_id
        if self._is_handing_over():
            self._warn_all()

    def on_tick(self) -> None:
        super().on_tick()
        self._learn_from_gangs()

    def _learn_from_gangs(self) -> None:
        """After the gangs have had a tick, record their pace and name their stragglers."""
        self._ticks += 1
        for gang in self._gangs.values():
            if isinstance(gang, DistributedGang):
                if gang.distributed.learned_timeout_s_min:
                    self._record_pace(gang)
                if self._ticks % COMPARE_TICKS == 0 and gang.is_whole:
                    self._compare_ranks(gang)

    def _record_pace(self, gang: DistributedGang) -> None:
        pace, seen = self.ledger.pace, gang.seen
        longest = max(pace.start_s, round(seen.start_s, 1)), max(pace.step_s, round(seen.step_s, 1))
        if longest != (pace.start_s, pace.step_s):
            self._record(PaceLearned(*longest))
        if missed := seen.missed.pop(gang.key, None):
            self._record(DeadlineMissed(gang.key, *missed))

    def _compare_ranks(self, gang: DistributedGang) -> None:
        gang.own_times.compare(gang.key)
        if (slow := gang.own_times.slowest(gang.key)) and slow.is_steady:
            node_id = gang.slots[slow.rank].node_id
            if (gang.key, slow.rank, node_id) not in self._named_stragglers:
                self._named_stragglers.add((gang.key, slow.rank, node_id))
                notice = (
                    f"Rank {slow.rank} on node {node_id} is steadily slower than its peers: its own work "
                    f"takes {slow.lag_s * 1000:,.0f} ms more per {slow.unit}."
                )
                self.outbox.commands.append(ShowNotice(gang.key, notice))

    @abstractmethod
    def _go_on(self) -> None:
        """Start whatever can start, and record the end if nothing is left."""

    @abstractmethod
    def _warn_all(self) -> None: ...

    @abstractmethod
    def _abandon_gangs(self) -> None:
        """Leave nothing marked as running."""

    def _is_handing_over(self) -> bool:
        return self._draining_node_id is not None

    def _record_state(self, gang: Gang) -> None:
        """Journal the state of the round that was just decided, if it has one and no files."""
        if held := gang.commits.held:
            commit = held[-1]
            _, iteration, result, _ = commit.checkpoint
            if (commit.generation, iteration) == (gang.generation, gang.iteration) and not commit.has_files:
                self._record(
                    StateHeld(gang.key, gang.generation, iteration, result, list(commit.state or ()))
                )

    def _recover_state(self, key: int, generation: int, latest: Committed | None) -> Commits:
        """Begin to store the newest state of an earlier controller's gang, and drop the rest."""
        commits = Commits(key, self.outbox)
        commits.has_used_memory = True
        held = self.ledger.held[key]
        if held.iteration > (latest.iteration if latest else 0):
            state = HeldState(*held.state)
            checkpoint = Committed(
                checkpoint_name(held.iteration, held.generation), held.iteration, held.result
            )
            commits.add_recovered(Commit(checkpoint, held.generation, [None] * state.world_size, state))
        commits.on_ranks_ended(generation, keeps_newest=True)
        return commits

    def _end(self, state: EndState, reason: str, failure: Failure | None = None) -> None:
        self._record(RunEnded(state, reason, self._clock(), failure_fields(failure)))
        if failure and failure.exception:
            self.attachments[FIRST_CAUSE] = failure.exception

    def _record(self, record: Record) -> None:
        self.outbox.records.append(record)
        self.ledger.apply(record)
