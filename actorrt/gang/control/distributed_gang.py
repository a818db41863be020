"""A gang whose ranks depend on each other: they rendezvous, are preempted, and fail together."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from actorrt.gang.control.commands import CollectStacks, Outbox, Reply, ShowNotice, WarnRanks
from actorrt.gang.control.core import Gang
from actorrt.gang.control.deadlines import AWAITED_S_MAX, FAR_BEHIND_S_MAX, NOTICE_S, Pace, ProgressWatch
from actorrt.gang.control.rounds import Round
from actorrt.gang.control.stragglers import TICK_S, OwnTimes
from actorrt.gang.messages import NO_WAIT, NODE_LOST, PREEMPTED, WINDOW_CHECKPOINTS, Failure, Report, is_echo
from actorrt.gang.retention import Committed
from actorrt.gang.stack_text import name_ranks
from actorrt.gang.topology import DistributedConfig, Slot

ECHO_S_MAX = 1.5  # Longer than the head takes to declare a disconnected daemon dead.
LINGER_S_MAX = 5.0


class DistributedGang(Gang):
    def __init__(
        self, key: int, outbox: Outbox, distributed: DistributedConfig, pace: Pace, **settings: int
    ) -> None:
        """It only reads the run's `pace`. Its owner adds what it has `seen` to that."""
        super().__init__(key, outbox, **settings)
        self.distributed = distributed
        self.slots: Sequence[Slot] = ()
        self.is_warned = False
        self.own_times = OwnTimes()
        self.has_advanced = False  # Whether a rank has reported, or counted a step.
        self.averaged_iteration = 0  # The round in which it last averaged with other gangs.
        self._now_s = 0.0  # By the ticks that it has had.
        self._offers: dict[int, Any] = {}
        self._rendezvous: list[int] | None = []  # The tickets of the ranks that wait for the rest to arrive.
        self._done: set[int] = set()  # Their function has ended, well or not.
        self._leaving: list[tuple[int, float]] = []  # Tickets, and until when each waits for the others.
        self._last_report: Report | None = None
        self._kill_at_s: float | None = None
        self._pace = pace
        self._watch = ProgressWatch(distributed, self.reporters)
        self._steps: dict[int, int] = {}  # By rank, for those that count steps apart from their reports.
        self._working_since_s: dict[int, float] = {}  # By rank: when its last `report()` returned.
        self._suspects: list[int] = []  # The ranks that may have caused a missed deadline.
        self._progress_notes = 0
        self._has_told = self._is_stalled = False

    @property
    def reporters(self) -> int:
        return self.world_size - self.distributed.services

    @property
    def progress(self) -> int:
        return self.iteration + self._progress_notes

    @property
    def position(self) -> int:
        """How far the run has got. Unlike `progress`, it is the same at the same point of each attempt."""
        return self.iteration + self.steps

    @property
    def steps(self) -> int:
        return max(self._steps.values(), default=0)

    @property
    def age_s(self) -> float:
        return self._now_s

    @property
    def seen(self) -> Pace:
        return self._watch.seen

    @property
    def is_at_rest(self) -> bool:
        has_deadline = self._kill_at_s is not None or (self.has_met and self.distributed.has_deadline)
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
        self._watch.hear(rank)

    def note_steps(self, rank: int, step: int) -> None:
        """A rank has committed `step` steps since the run began. Only a new count is progress."""
        if (known := self._steps.get(rank)) != step:
            self._steps[rank] = step
            self._progress_notes += 1
            self._watch.hear(rank, 1 if known is None else max(1, step - known))
            self.has_advanced |= known is not None

    def note_activity(self) -> None:
        self._watch.note_activity()

    def on_pulse(self, rank: int, has_collectives: bool, own_share: float | None) -> None:
        self.note_activity()
        if has_collectives and self.distributed.counts_collectives:
            self.note_progress(rank)
        if own_share is not None and self.is_whole:
            self.own_times.add(self.key, rank, own_share, "second")

    def time_report(self, rank: int, report: Report, now_s: float) -> None:
        """Take the time between a rank's reports as its own. Ranks that wait for each other then tie."""
        if (since_s := self._working_since_s.get(rank)) is not None:
            self.own_times.add(self.key, rank, now_s - since_s, "report")
        self._working_since_s[rank] = now_s

    def time_round(self, closed: Round, now_s: float) -> None:
        for rank, report in enumerate(closed.reports):
            if report.wait != NO_WAIT:
                self._working_since_s[rank] = now_s

    def on_report(self, generation: int, rank: int, report: Report) -> Round | None:
        if generation == self.generation:
            self.has_advanced = True
            self._watch.hear(rank)
        return super().on_report(generation, rank, report)

    def close_plain_rounds(
        self, reports: list[Report], compared: Iterable[str], now_s: float
    ) -> list[dict[str, Any]]:
        return []  # Each report is a sign of life, and may wait for those of other ranks.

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
        self._watch.hear(rank, 0)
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
            if len(self._finished) == self.reporters and (limit_s := self._deadline()[0]):
                self._kill_after(limit_s)
        # A warned node leaves with its ranks, and may take the controller along before their commit.
        linger_s = (
            self.distributed.grace_s if self.is_warned else LINGER_S_MAX * (lingers and failure is None)
        )
        self._leaving.append((ticket, self._now_s + linger_s))
        self._grant_room()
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

    def on_stacks(self, message: str, rank: int, stacks: str, odd: Collection[int] = ()) -> None:
        """Fail for a missed deadline. Ranks that wait for a hung one are silent too, but not `odd`."""
        suspects = [it for it in self._suspects if it in odd] or self._suspects or [rank]
        failure = Failure("TimeoutError", message, stacks)
        is_one_node = len({self.slots[it].node_id for it in suspects if self.slots}) < 2
        self._record_failure(suspects[0] if odd else rank, failure, names_node=is_one_node)

    def _deadline(self) -> tuple[float | None, str]:
        """How long a rank may be silent and, if that was learned, a sentence that says how."""
        if self.distributed.learned_timeout_s_min is None:
            return self.distributed.progress_timeout_s, ""
        return self._watch.learned_limit(self._pace, self.key, self.position, is_restart=self.generation > 0)

    def _check_progress(self, excused: Collection[int], is_awaited: bool) -> None:
        (limit_s, source), queues = self._deadline(), self._reports.queues
        waiting = [*self._offers] if self._rendezvous is not None else [r for r in self._blocked if queues[r]]
        expected: Collection[int] = ()
        if self._rendezvous is not None:
            expected = self._alive.difference(waiting) if waiting else ()
        elif waiting or is_awaited or limit_s is not None:
            expected = set(range(self.reporters)).difference(self._done, self._blocked, excused)
        self._watch.tick(expected)
        if not expected:
            return
        find_silent = self._watch.overdue
        if limit_s is None or self._rendezvous is not None:  # Imports may take long without any report.
            is_far = any(len(queues[rank]) >= WINDOW_CHECKPOINTS for rank in self._blocked)
            limit_s = FAR_BEHIND_S_MAX if is_far else AWAITED_S_MAX
            find_silent, source = self._watch.silent_for, ""
        held_up = name_ranks(waiting) if waiting else "other replica groups" if is_awaited else ""
        steps = (
            "report or finish a collective" if self.distributed.counts_collectives else "report or average"
        )
        what = "start" if self._rendezvous is not None else "report" if waiting else steps
        if silent := find_silent(limit_s):
            self._is_stalled, self._suspects = True, self._watch.silent_for(limit_s / 2)
            if self.distributed.counts_collectives:  # Ranks tell of the same one at different times.
                silent = self._suspects
            message = f"No progress for {limit_s:g} s: {name_ranks(silent)} did not {what}"
            message += f", which held up {held_up}." if held_up else "."
            if source:
                message += f" {source}"
                self.seen.missed[self.key] = self.position, limit_s
            self._outbox.commands.append(CollectStacks(self.key, self.generation, message, silent[0]))
        elif held_up and not self._has_told and (silent := self._watch.silent_for(NOTICE_S)):
            self._has_told = True
            notice = f"Waiting for {name_ranks(silent)} to {what}, which holds up {held_up}."
            self._outbox.commands.append(
                ShowNotice(self.key, f"{notice} This counts as a failure after {limit_s:g} s.")
            )

    def _record_failure(self, rank: int, failure: Failure, *, names_node: bool = True) -> None:
        """Keep the first cause. An echo may arrive before it, so wait a moment after an echo."""
        node_id = self.slots[rank].node_id if self.slots and names_node else None
        failure = failure._replace(rank=rank, node_id=node_id)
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

    def _has_left(self, rank: int) -> bool:
        return rank in self._done

    def _check_exits(self) -> None:
        if not self.is_warned:  # Ranks hear a warning at different steps.
            super()._check_exits()

    def _kill_after(self, delay_s: float) -> None:
        self._kill_at_s = min(self._now_s + delay_s, self._kill_at_s or float("inf"))

    def _let_ranks_exit(self) -> None:
        all_done = (
            self._done.issuperset(range(self.reporters)) if len(self._done) >= self.reporters else False
        )
        is_settled = (all_done or self.killed) and not (self.is_warned and self.commits.queue)
        leaving, self._leaving = self._leaving, []
        for ticket, until_s in leaving:
            if is_settled or until_s <= self._now_s:
                self._outbox.commands.append(Reply(ticket, None, self.is_warned))
            else:
                self._leaving.append((ticket, until_s))
