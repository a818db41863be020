"""A gang whose ranks depend on each other: they rendezvous, are preempted, and fail together."""

from collections.abc import Collection, Sequence
from typing import Any

from actorrt.gang.control.commands import CollectStacks, Outbox, Reply, ShowNotice, WarnRanks
from actorrt.gang.control.core import Gang
from actorrt.gang.control.rounds import Round
from actorrt.gang.control.stragglers import (
    AWAITED_S_MAX,
    FAR_BEHIND_S_MAX,
    NOTICE_S,
    TICK_S,
    Lags,
    ProgressWatch,
)
from actorrt.gang.messages import NODE_LOST, PREEMPTED, WINDOW_CHECKPOINTS, Failure, Report, is_echo
from actorrt.gang.retention import Committed
from actorrt.gang.stack_text import name_ranks
from actorrt.gang.topology import DistributedConfig, Slot

ECHO_S_MAX = 1.5  # Longer than the head takes to declare a disconnected daemon dead.
LINGER_S_MAX = 5.0


class DistributedGang(Gang):
    def __init__(self, key: int, outbox: Outbox, distributed: DistributedConfig, **settings: int) -> None:
        super().__init__(key, outbox, **settings)
        self.distributed = distributed
        self.slots: Sequence[Slot] = ()
        self.is_warned = False
        self.lags = Lags(self.reporters)
        self.averaged_iteration = 0  # The round in which it last averaged with other gangs.
        self._now_s = 0.0  # By the ticks that it has had.
        self._offers: dict[int, Any] = {}
        self._rendezvous: list[int] | None = []  # The tickets of the ranks that wait for the rest to arrive.
        self._done: set[int] = set()  # Their function has ended, well or not.
        self._leaving: list[tuple[int, float]] = []  # Tickets, and until when each waits for the others.
        self._last_report: Report | None = None
        self._kill_at_s: float | None = None
        self._watch = ProgressWatch()
        self._progress_notes = 0
        self._has_told = self._is_stalled = False

    @property
    def reporters(self) -> int:
        return self.world_size - self.distributed.services

    @property
    def progress(self) -> int:
        return self.iteration + self._progress_notes

    @property
    def is_at_rest(self) -> bool:
        has_deadline = self._kill_at_s is not None or (self.has_met and self.distributed.progress_timeout_s)
        return super().is_at_rest and not has_deadline

    @property
    def has_met(self) -> bool:
        return self._rendezvous is None

    @property
    def is_whole(self) -> bool:
        """Whether every rank is still at work."""
        return not (self.stopping or self.failure or self._done)

    @property
    def is_working(self) -> bool:
        return self.is_whole and not self.is_warned

    @property
    def has_returned(self) -> bool:
        """Whether a rank has finished, and none has failed so far."""
        return bool(self._finished) and self.failure is None and not self.killed

    @property
    def ranks_at_work(self) -> set[int]:
        return self._alive - self._done

    def start(self, restore: Committed | None, next_decision: int, slots: Sequence[Slot] = ()) -> None:
        self.slots = slots
        super().start(restore, next_decision, slots)

    def note_progress(self, rank: int) -> None:
        self._progress_notes += 1
        self._watch.heard.add(rank)

    def on_report(self, generation: int, rank: int, report: Report) -> Round | None:
        self._watch.heard.add(rank)
        return super().on_report(generation, rank, report)

    def on_slots(self, slots: Sequence[Slot]) -> None:
        """Take the placement group's current slots, and fail or warn ranks whose slot is lost or draining."""
        current = {slot.bundle: slot for slot in slots}
        for rank, slot in enumerate(self.slots):
            if rank not in self._alive or rank in self._done:
                continue
            if not slot.is_same(current.get(slot.bundle)):
                self._record_failure(rank, NODE_LOST)
            elif current[slot.bundle].draining:
                self.warn()

    def on_arrival(self, rank: int, ticket: int, offer: Any) -> None:
        """Once all ranks have arrived, each is told what the others offered."""
        assert self._rendezvous is not None
        self._watch.heard.add(rank)
        self._offers[rank] = offer
        self._rendezvous.append(ticket)
        if len(self._offers) == self.world_size:
            offers = {rank: offer for rank, offer in self._offers.items() if offer is not None}
            self._outbox.commands += [Reply(ticket, offers) for ticket in self._rendezvous]
            self._rendezvous = None

    def on_rank_done(
        self, rank: int, ticket: int, failure: Failure | None, last_report: Report | None, lingers: bool
    ) -> Round | None:
        """Returns the round of what rank 0 returned, once every rank has. The ticket lets it exit."""
        self._done.add(rank)
        if failure is not None:
            self._record_failure(rank, failure)
        else:
            self._last_report = last_report if rank == 0 else self._last_report
            self._on_returned(rank)
            if len(self._finished) == self.reporters and (limit_s := self.distributed.progress_timeout_s):
                self._kill_after(limit_s)
        # A warned node leaves with its ranks, and may take the controller along before their commit.
        linger_s = (
            self.distributed.grace_s if self.is_warned else LINGER_S_MAX * (lingers and failure is None)
        )
        self._leaving.append((ticket, self._now_s + linger_s))
        self._let_ranks_exit()
        if self._last_report is None or len(self._finished) < self.reporters or self.stopping:
            return None
        last_report, self._last_report = self._last_report, None
        return self._reports.close_with(last_report)

    def on_commit_ended(self, failure: Failure | None) -> Committed | None:
        checkpoint = super().on_commit_ended(failure)
        self._let_ranks_exit()
        return checkpoint

    def on_rank_ended(self, rank: int, failure: Failure | None) -> None:
        self._alive.remove(rank)
        if rank not in self._done:
            self._done.add(rank)
            self._on_returned(rank) if failure is None else self._record_failure(rank, failure)
            self._let_ranks_exit()
        if self._alive and min(self._alive) >= self.reporters:
            self.kill()

    def on_exit_failed(self, rank: int, failure: Failure) -> None:
        """Its process has ended badly, though it may have said before that it had finished."""
        if rank in self._finished:
            self._record_failure(rank, failure)

    def warn(self) -> None:
        """Tell every rank that it is to be preempted, and end them when the grace period does."""
        if not (self.is_warned or self.stopping) and self.has_ranks:
            self.is_warned = True
            self._kill_after(self.distributed.grace_s)
            self._outbox.commands.append(WarnRanks(self.key))

    def give_notice(self) -> None:
        """As `warn`, for ranks that may exit well on a signal without having finished."""
        if self.ranks_at_work and not self.stopping:
            self.warn()
            self.failure = self.failure or PREEMPTED

    def on_tick(self, excused: Collection[int] = (), is_awaited: bool = False) -> None:
        """`excused` ranks wait for their owner. `is_awaited` is whether other gangs wait for this one."""
        self._now_s += TICK_S
        if self._leaving:
            self._let_ranks_exit()
        if self._kill_at_s is not None and self._now_s >= self._kill_at_s:
            self._kill_at_s = None
            if len(self._finished) < self.reporters:
                self.fail(self.failure or PREEMPTED)
            elif self.has_ranks:
                notice = f"Killing {name_ranks(self._alive)}, which returned but did not exit in time."
                self._outbox.commands.append(ShowNotice(self.key, notice))
                self.kill()
        if not (self.stopping or self._is_stalled):
            self._check_progress(excused, is_awaited)

    def on_stacks(self, message: str, rank: int, stacks: str) -> None:
        self._record_failure(rank, Failure("TimeoutError", message, stacks))

    def _check_progress(self, excused: Collection[int], is_awaited: bool) -> None:
        limit_s, queues = self.distributed.progress_timeout_s, self._reports.queues
        waiting = [*self._offers] if self._rendezvous is not None else [r for r in self._blocked if queues[r]]
        expected: Collection[int] = ()
        if self._rendezvous is not None:
            expected = self._alive.difference(waiting) if waiting else ()
        elif waiting or is_awaited or limit_s is not None:
            expected = set(range(self.reporters)).difference(self._done, self._blocked, excused)
        self._watch.tick(expected)
        if not expected:
            return
        if limit_s is None or self._rendezvous is not None:  # Imports may take long without any report.
            is_far = any(len(queues[rank]) >= WINDOW_CHECKPOINTS for rank in self._blocked)
            limit_s = FAR_BEHIND_S_MAX if is_far else AWAITED_S_MAX
        held_up = name_ranks(waiting) if waiting else "other replica groups" if is_awaited else ""
        what = "start" if self._rendezvous is not None else "report" if waiting else "report or average"
        if silent := self._watch.silent_for(limit_s):
            self._is_stalled = True
            message = f"No progress for {limit_s:g} s: {name_ranks(silent)} did not {what}"
            message += f", which held up {held_up}." if held_up else "."
            self._outbox.commands.append(CollectStacks(self.key, self.generation, message, silent[0]))
        elif held_up and not self._has_told and (silent := self._watch.silent_for(NOTICE_S)):
            self._has_told = True
            notice = f"Waiting for {name_ranks(silent)} to {what}, which holds up {held_up}."
            self._outbox.commands.append(ShowNotice(self.key, f"{notice} That fails after {limit_s:g} s."))

    def _record_failure(self, rank: int, failure: Failure) -> None:
        """Keep the first cause. An echo may arrive before it, so wait a moment after an echo."""
        failure = failure._replace(rank=rank, node_id=self.slots[rank].node_id if self.slots else None)
        if failure[:2] == PREEMPTED[:2]:
            self.warn()
            self.failure = self.failure if self.stopping else self.failure or failure
        elif self.is_warned:
            self.fail(self.failure or failure._replace(blameless=True))
        elif self.stopping:
            if failure.blameless and self.failure and is_echo(self.failure):
                self.failure = failure
        elif is_echo(failure) and len(self._done) < self.world_size:
            self.failure = self.failure or failure
            self._kill_after(ECHO_S_MAX)
        else:
            self.fail(self.failure if self.failure and is_echo(failure) else failure)

    def _check_exits(self) -> None:
        if not self.is_warned:  # Ranks hear a warning at different steps.
            super()._check_exits()

    def _kill_after(self, delay_s: float) -> None:
        self._kill_at_s = min(self._now_s + delay_s, self._kill_at_s or float("inf"))

    def _let_ranks_exit(self) -> None:
        all_done = (
            self._done.issuperset(range(self.reporters)) if len(self._done) >= self.reporters else False
        )
        is_settled = (all_done or self.killed) and not (self.is_warned and self._commits)
        leaving, self._leaving = self._leaving, []
        for ticket, until_s in leaving:
            if is_settled or until_s <= self._now_s:
                self._outbox.commands.append(Reply(ticket, None, self.is_warned))
            else:
                self._leaving.append((ticket, until_s))
