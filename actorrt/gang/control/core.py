"""A gang as a synchronous state machine: its ranks, generation and commits.

Its owner (see `owner.py`) feeds it events, journals the rounds and commits that it returns, decides on
each round, and checks `has_ended` after a rank or a commit has ended.
"""

from collections import deque
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from actorrt.gang.control.commands import (
    DeleteCheckpoints,
    DropStates,
    KillRanks,
    Outbox,
    ResumeRank,
    SetAlarm,
    StartRanks,
)
from actorrt.gang.control.commits import Commit, Commits
from actorrt.gang.control.rounds import RanksDisagree, ReportCallbackHandler, Round
from actorrt.gang.messages import (
    NEVER,
    NO_WAIT,
    SAVE,
    STOP,
    WAIT_FOR_DISK,
    WAIT_FOR_WINDOW,
    WINDOW_CHECKPOINTS,
    Failure,
    HeldState,
    Report,
)
from actorrt.gang.plain_metrics import check_round
from actorrt.gang.retention import CheckpointManager, Committed
from actorrt.gang.topology import Slot
from actorrt.storage.checkpoint.names import checkpoint_name
from actorrt.storage.metrics import SPARE_NAMES, added_time

UNWIND_GRACE_S = 30.0  # How long ranks that were told to stop may spend in their `finally` blocks.


class _Waiter(NamedTuple):
    rank: int
    committed_through: int  # Released once no commit up to this iteration is pending.
    durable: bool


class Gang:
    def __init__(self, key: int, outbox: Outbox, *, world_size: int, generation: int = -1) -> None:
        """Each generation gets a new object. `generation` is the last one that was started."""
        self.key = key
        self.generation = generation
        self.world_size = world_size
        self.restored: Committed | None = None
        self.failure: Failure | None = None  # The first cause, and not the errors that followed from it.
        self.killed = False
        self.commits = Commits(key, outbox)  # An owner may put the last generation's in its place.
        self.retention: CheckpointManager | None = None  # It says which states are too good to skip.
        self.saved_iteration = 0  # The last round with a checkpoint, committed or not.
        self.may_retry = True  # Not after a failure that would only happen again.
        self.incomplete_shards: set[str] = set()  # Their ranks wrote files for them too late.
        self._recent = deque[tuple[str, list[str]]](maxlen=2 * WINDOW_CHECKPOINTS)  # With their shards.
        self._outbox = outbox
        self._reports = ReportCallbackHandler()
        self._alive: set[int] = set()
        self._finished: set[int] = set()  # Their function has returned.
        self._blocked: set[int] = set()  # They wait in `report()`.
        self._next_decision = NEVER
        self._waiters: list[_Waiter] = []
        self._saving: tuple[Round, dict[str, Any], int] | None = None  # A decision that awaits files.
        self._room_requests: dict[int, tuple[int, dict[str, Any] | None]] = {}  # By rank: ticket and metrics.
        self._awaiting_restored: list[int] = []  # The tickets of ranks that need it from storage.

    @property
    def stopping(self) -> bool:
        return self._next_decision == STOP

    @property
    def has_ranks(self) -> bool:
        return bool(self._alive)

    @property
    def has_ended(self) -> bool:
        """Whether no rank is alive, and no checkpoint is being committed."""
        return not (self._alive or self.commits.queue)

    @property
    def iteration(self) -> int:
        return self._reports.iteration

    @property
    def progress(self) -> int:
        """A number that changes whenever the ranks get further."""
        return self.iteration

    @property
    def steps(self) -> int:
        """The last that was heard of the steps that its ranks count apart from their reports."""
        return 0

    @property
    def waits_for_owner(self) -> bool:
        """Whether every rank waits in `report()`, for a decision or for the disk."""
        return len(self._blocked) == self.reporters

    @property
    def is_at_rest(self) -> bool:
        """Whether it has no commit, stop or deadline under way."""
        return self.has_ranks and not (self.stopping or self.commits.queue or self._room_requests)

    @property
    def reporters(self) -> int:
        """How many ranks, from 0 on, take part in rounds."""
        return self.world_size

    def start(self, restore: Committed | None, next_decision: int, slots: Sequence[Slot] = ()) -> None:
        """Begin the next generation, from `restore`. With no `slots`, the shell reserves its own."""
        self.generation += 1
        self.restored, self._next_decision = restore, next_decision
        self._alive = set(range(self.world_size))
        self.saved_iteration = restore.iteration if restore else 0
        self._reports.on_group_start(self.reporters, self.saved_iteration)
        held = self.commits.restore_from(restore, self.world_size) if restore else None
        self._outbox.commands.append(
            StartRanks(self.key, self.generation, self.world_size, restore, next_decision, slots, held)
        )

    def on_report(self, generation: int, rank: int, report: Report) -> Round | None:
        """Return the round that this report closes, if any. The owner must then `decide` on it."""
        if generation != self.generation or self.stopping or rank not in self._alive:
            if report.wait != NO_WAIT:
                self._outbox.commands.append(ResumeRank(self.key, generation, rank, STOP))
            return None
        if self._saving is not None:
            (saved, result, next_decision), self._saving = self._saving, None
            self.decide(
                saved._replace(reports=[saved.reports[0]._replace(shard=report.shard)]), result, next_decision
            )
            return None
        if report.wait != NO_WAIT:
            self._blocked.add(rank)
        try:
            closed = self._reports.on_report(rank, report)
        except RanksDisagree as error:
            self.fail(Failure(type(error).__name__, str(error)))
            return None
        if closed and closed.reports[0].is_repeated:
            self.decide(self.without_files(closed), {}, self._next_decision)
            return None
        if self._finished and closed is None:
            self._check_exits()
        if self._room_requests and closed is None:
            self._grant_room()
        return closed

    def close_plain_rounds(
        self, reports: list[Report], compared: Iterable[str], now_s: float
    ) -> list[dict[str, Any]]:
        """Return the results of a lone rank's first reports, up to one that needs `on_report`.

        Those have only sound metrics, and come before the next decision, so there is nothing to `decide`.
        """
        results: list[dict[str, Any]] = []
        if not self._alive or self._saving or self._waiters or self._room_requests:
            return results
        iteration = self.iteration
        for report in reports[: max(0, self._next_decision - 1 - iteration)]:
            is_plain = not (report.shard or report.wait or report.iteration or report.state_id)
            if not is_plain or report.is_repeated or check_round(report.metrics, iteration + 1, compared):
                break
            iteration += 1
            results.append(self._result_of(report, iteration, now_s))
        self._reports.iteration = iteration
        return results

    def on_room_asked(self, rank: int, ticket: int, metrics: dict[str, Any] | None) -> None:
        """Answer, once the rank may copy a state, with the ids of those that it must not overwrite."""
        self.commits.has_used_memory = True
        self._room_requests[rank] = ticket, metrics
        self._blocked.add(rank)
        self._grant_room()

    def on_state_copied(self, state_id: str, has_copy: bool) -> None:
        self.commits.on_copied(state_id, has_copy)
        self._grant_room()

    def on_restored_asked(self, ticket: int) -> None:
        """Answer once the checkpoint that this generation started from is on storage."""
        if any(commit.checkpoint is self.restored for commit in self.commits.queue):
            self._awaiting_restored.append(ticket)
        else:
            self._outbox.reply(ticket)

    def result_of(self, closed: Round, now_s: float) -> dict[str, Any]:
        """A round's metrics with the fields that every result has."""
        return self._result_of(closed.reports[0], closed.iteration, now_s)

    def _result_of(self, report: Report, iteration: int, now_s: float) -> dict[str, Any]:
        result = report.metrics
        if report.step is not None:
            result.setdefault("step", report.step)
        result["training_iteration"] = iteration
        earlier_s = added_time(self.restored.result, "time_total_s") if self.restored else 0.0
        total_s = earlier_s + report.elapsed_s
        result[SPARE_NAMES["time_total_s"] if "time_total_s" in result else "time_total_s"] = total_s
        result[SPARE_NAMES["timestamp"] if "timestamp" in result else "timestamp"] = now_s
        return result

    def save_and_decide(self, closed: Round, result: dict[str, Any], next_decision: int) -> None:
        """Have a lone rank that waits on this round, and that saves on request, add files to it first."""
        self._saving, self.saved_iteration = (closed, result, next_decision), closed.iteration
        self._outbox.commands.append(ResumeRank(self.key, self.generation, 0, SAVE))

    def decide(
        self, closed: Round, result: dict[str, Any], next_decision: int, *, is_spare: bool = False
    ) -> None:
        """Commit a round's checkpoint, and tell the ranks that wait on it to `STOP` or when to wait next.

        A state that `is_spare` is only held, since another gang stores the same.
        """
        self._next_decision = next_decision
        if next_decision == STOP:
            self._outbox.commands.append(SetAlarm(self.key, UNWIND_GRACE_S))
        if closed.has_checkpoint:
            self.saved_iteration = closed.iteration
            self.commits.add(self._commit_of(closed, result), is_spare=is_spare)
        for rank, report in enumerate(closed.reports):
            if report.wait == WAIT_FOR_DISK:
                self._waiters.append(_Waiter(rank, closed.iteration, True))
            elif report.wait != NO_WAIT:
                through = closed.iteration - 1 if report.wait == WAIT_FOR_WINDOW else 0
                self._waiters.append(_Waiter(rank, through, False))
        if self._waiters:
            self._release_waiters()
        if self._finished and not self.stopping:
            self._check_exits()
        if self._room_requests:
            self._grant_room()

    def without_files(self, closed: Round) -> Round:
        """Delete the files and states of a round that is not wanted."""
        if closed.shards:
            self._outbox.commands.append(DeleteCheckpoints(self.key, closed.shards))
        state_ids = sorted({report.state_id for report in closed.reports if report.state_id})
        self._outbox.commands += [DropStates(self.key, self.generation, id_) for id_ in state_ids]
        return closed._replace(reports=[it._replace(shard=None, state_id=None) for it in closed.reports])

    def on_commit_ended(self, failure: Failure | None) -> Committed | None:
        """Return the checkpoint that now only lacks its journal record."""
        commit = self.commits.on_ended(failure)
        is_restored = commit.checkpoint is self.restored
        if failure is not None and (
            commit.generation == self.generation or is_restored or not failure.blameless
        ):
            self._waiters.clear()
            self.failure = self.failure or failure  # Even after a stop: a lost checkpoint is no success.
            self.kill()
            return None
        while is_restored and self._awaiting_restored:
            self._outbox.reply(self._awaiting_restored.pop())
        self._release_waiters()
        self._grant_room()
        return None if failure else commit.checkpoint

    def on_rank_ended(self, rank: int, failure: Failure | None) -> None:
        self._alive.remove(rank)
        if failure is not None:
            self.fail(failure)
        else:
            self._on_returned(rank)

    def fail(self, failure: Failure, *, retry: bool = True) -> None:
        """End this generation as failed, unless it was already ending."""
        if not self.stopping:
            self.failure, self.may_retry = failure, self.may_retry and retry
        self.kill()

    def kill(self) -> None:
        """End this generation now. That alone is no failure."""
        self._next_decision = STOP
        if self._alive and not self.killed:
            self._outbox.commands.append(KillRanks(self.key))
        self.killed = True

    def incomplete(self, kept: Collection[str]) -> list[str]:
        """Those of the `kept` checkpoints that no attempt may start from."""
        bad = self.incomplete_shards
        return [name for name, shards in self._recent if name in kept and bad.intersection(shards)]

    def _on_returned(self, rank: int) -> None:
        if rank < self.reporters:
            self._finished.add(rank)
            if not self.stopping:
                self._check_exits()

    def _check_exits(self) -> None:
        try:
            self._reports.check_exits(self._finished)
        except RanksDisagree as error:
            self.fail(Failure(type(error).__name__, str(error)))

    def _commit_of(self, closed: Round, result: dict[str, Any]) -> Commit:
        shards = [report.shard for report in closed.reports]
        shards += [None] * (self.world_size - len(shards))  # Ranks that take no part in rounds.
        name, state = checkpoint_name(closed.iteration, self.generation), None
        if closed.shards:
            self._recent.append((name, closed.shards))
        if ids := {rank: report.state_id for rank, report in enumerate(closed.reports) if report.state_id}:
            state = HeldState(ids[min(ids)], self.world_size, None if len(ids) == self.world_size else [*ids])
        is_required = any(shards) or any(report.wait == WAIT_FOR_DISK for report in closed.reports)
        return Commit(Committed(name, closed.iteration, result), self.generation, shards, state, is_required)

    def _has_left(self, rank: int) -> bool:
        return rank in self._finished

    def _grant_room(self) -> None:
        queues, requests = self._reports.queues, self._room_requests
        if not requests:
            return
        if self.stopping or any(self._has_left(rank) and not queue for rank, queue in enumerate(queues)):
            ready, keep = [*requests], None  # No more rounds will close.
        else:
            # A rank's last state counts only once its round has closed. Until then it needs the one before.
            ready = [rank for rank in requests if not any(report.state_id for report in queues[rank])]
            if not ready or not self._make_room(ready):
                return
            keep = self.commits.held_ids
        for rank in ready:
            self._blocked.discard(rank)
            self._outbox.reply(requests.pop(rank)[0], keep)

    def _make_room(self, ready: list[int]) -> bool:
        queues = self._reports.queues
        furthest = max(len(queues[rank]) for rank in ready)
        all_are_here = len(ready) + sum(len(queue) > furthest for queue in queues) == self.reporters
        metrics = self._room_requests[0][1] if 0 in ready else None
        upcoming = [Committed("", self.iteration + 1, metrics)] if metrics and all_are_here else []
        dropped = self.commits.make_room(self.retention, upcoming, may_drop_newest=all_are_here)
        if any(commit.checkpoint.iteration == self.saved_iteration for commit in dropped):
            self.saved_iteration = self.commits.held[-1].checkpoint.iteration
        if dropped and self._waiters:
            self._release_waiters()
        return self.commits.has_room

    def _release_waiters(self) -> None:
        queue = self.commits.queue
        first_pending = min((commit.checkpoint.iteration for commit in queue), default=NEVER)
        first_with_files = next((commit.checkpoint.iteration for commit in queue if commit.has_files), NEVER)
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if waiter.committed_through >= (first_pending if waiter.durable else first_with_files):
                self._waiters.append(waiter)
            else:
                self._blocked.discard(waiter.rank)
                self._outbox.commands.append(
                    ResumeRank(self.key, self.generation, waiter.rank, self._next_decision, waiter.durable)
                )
