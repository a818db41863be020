"""A run of replica groups as a synchronous state machine: slots and events in, records and commands out.

Each group is a gang, keyed by its number. All sit in one placement group, whose slots this core deals out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from actorrt.errors import Unschedulable
from actorrt.gang.control.commands import DeleteCheckpoints, DeleteLeftovers, RefreshSlots
from actorrt.gang.control.core import Gang
from actorrt.gang.control.distributed_gang import DistributedGang
from actorrt.gang.control.owner import GangOwner
from actorrt.gang.control.rounds import Round
from actorrt.gang.control.stragglers import TICK_S
from actorrt.gang.messages import NEVER, WAIT_FOR_DISK, Failure, Report
from actorrt.gang.topology import DistributedConfig, Slot, by_node, in_rank_order
from actorrt.runs.elastic_ledger import ElasticLedger, Ending, failure_fields
from actorrt.runs.inputs.parts import Fingerprint
from actorrt.runs.opening import Record
from actorrt.runs.quorum import Call, Quorum

NODE_WAIT_S = 30.0
SLOWEST_RECORD_S = 5.0
EXCEPTION = -1  # The key of the first cause among the attachments. The others are ranks.

RESIZED = Failure("Resized", "Its size is to change.", blameless=True)


@dataclass(frozen=True, kw_only=True)
class ElasticPlan:
    distributed: DistributedConfig
    least: int  # Slots for each group.
    most: int
    groups: int = 1
    least_groups: int = 1
    max_failures: int = 0
    node_wait_s: float = NODE_WAIT_S


class ElasticCore(GangOwner):
    _gangs: dict[int, DistributedGang]  # type: ignore[assignment]

    def __init__(self, plan: ElasticPlan, ledger: ElasticLedger, clock: Callable[[], float]) -> None:
        super().__init__()
        self.ledger = ledger
        self.attachments: dict[int, bytes] = {}  # Pickles: for the caller, never for the journal.
        self._plan = plan
        self._clock = clock
        self._quorum = Quorum(self.outbox, plan.least_groups)
        self._slots: Sequence[Slot] = ()
        self._are_slots_current = self._has_had_slots = self._is_closing = False
        self._leaving_node_id: str | None = None  # The controller's own, once that is being drained.
        self._shortage: str | None = None
        self._short_for_s = 0.0
        self._last_failure: Failure | None = None
        self._slowest_due_s: dict[int, float] = {}  # By group.

    def take_inputs(self, inputs: Fingerprint, changes: list[str]) -> None:
        self._record(["inputs", inputs, changes])

    def start(self, config: bytes | None) -> None:
        """With a `config` this is a new call. The ranks of an earlier controller died with it."""
        for group, attempt in self.ledger.latest.items():
            if attempt.ending is None:
                self._record(["ended", group, "interrupted", self._clock(), None])
            self._delete_leftovers(group)
        if config is not None:
            self._record(["begun", config, self._clock()])
        self._has_had_slots = config is None
        self._tidy()
        self._go_on()

    def is_finished(self) -> bool:
        return not self._gangs and (self._is_closing or self.ledger.outcome is not None)

    def has_handed_over(self) -> bool:
        """Whether its ranks have saved and ended, and a controller on another node is to go on."""
        return self._is_handing_over() and not self._gangs and not self.is_finished()

    # Events

    def on_all_slots(self, slots: Sequence[Slot], shortage: str | None) -> None:
        if shortage and not self._has_had_slots and not self.is_finished():
            self.verdict, self._is_closing = Unschedulable(shortage), True
        elif shortage and not self._shortage:
            self._record(["waiting", shortage, self._clock()])
        self._slots, self._shortage, self._are_slots_current = slots, shortage, True
        for gang in self._gangs.values():
            gang.on_slots(slots)
        self._warn_if_handing_over()
        self._go_on()

    def on_placed(self, key: int, generation: int) -> None:
        """Its ranks had their slots already."""

    def on_report(self, key: int, generation: int, rank: int, report: Report, now_s: float) -> None:
        if (gang := self._distributed(key, generation)) and not gang.stopping:
            gang.lags.on_report(rank, now_s)
        super().on_report(key, generation, rank, report, now_s)

    def on_alarm(self, key: int) -> None:
        self._gangs[key].kill()

    def on_commit_ended(self, key: int, failure: Failure | None) -> None:
        if checkpoint := self._gangs[key].on_commit_ended(failure):
            latest = self.ledger.checkpoints.latest
            if latest and latest.iteration >= checkpoint.iteration:  # Another group was quicker.
                self.outbox.commands.append(DeleteCheckpoints(key, [checkpoint.name]))
            else:
                self._record(["checkpoint", key, *checkpoint[:3], self._clock()])
                self._tidy(after_commit=True)
                self._grow()
        self._settle(key)

    def on_rank_ended(self, key: int, rank: int, failure: Failure | None) -> None:
        self._gangs[key].on_rank_ended(rank, failure)
        self._settle(key)

    def on_tick(self) -> None:
        self._quorum.on_tick(self._plan.distributed.progress_timeout_s)
        for key, gang in self._gangs.items():
            gang.on_tick(self._quorum.waiting_ranks(key), self._quorum.awaits(key))
        is_stuck = self._shortage and self._waiting_groups() and (self._is_below_minimum() or not self._gangs)
        self._short_for_s = self._short_for_s + TICK_S if is_stuck else 0.0
        if self._short_for_s > self._plan.node_wait_s:
            waited = f"It waited {self._plan.node_wait_s:g} s for a node. {self._shortage}"
            self._give_up(waited, self._last_failure)
            self._withdraw_if_fruitless()

    def on_shutdown(self) -> None:
        """Let the ranks save, and start no more."""
        self._is_closing = True
        self._warn_all()

    def on_own_node_draining(self, node_id: str) -> None:
        """Ranks end with their controller, so they are to save first, wherever they are."""
        self._leaving_node_id = node_id
        self._warn_if_handing_over()

    def interrupt(self) -> None:
        self._is_closing = True
        for key in self._gangs:
            if self.ledger.latest[key].ending is None:
                self._record_end(self._gangs[key], "interrupted", None)

    def _compared_metrics(self, key: int) -> Sequence[str]:
        metric = self.ledger.checkpoints.config.metric
        return () if metric is None else (metric,)

    def _on_round(self, gang: Gang, closed: Round, now_s: float) -> None:
        result = gang.result_of(closed, now_s)
        if closed.iteration > self.ledger.iteration:
            self._record(["result", gang.key, result])
        else:
            self._record(["round", gang.key, closed.iteration, now_s])
        if now_s >= self._slowest_due_s[gang.key]:
            self._slowest_due_s[gang.key] = now_s + SLOWEST_RECORD_S
            self._record_slowest(self._gangs[gang.key])
        if (shards := closed.shards) and not self._is_wanted(closed):
            self.outbox.commands.append(DeleteCheckpoints(gang.key, shards))
            closed = closed._replace(reports=[report._replace(shard=None) for report in closed.reports])
        gang.decide(closed, result, NEVER)

    def _answer(
        self, gang: DistributedGang, rank: int, ticket: int, question: list[Any], now_s: float
    ) -> None:
        match question:
            case ["average", *fields]:
                gang.note_progress(rank)
                self._quorum.on_call(gang.key, rank, Call(ticket, *fields))
            case ["outcome", number]:
                self._quorum.on_outcome_asked(number, ticket)
            case ["vote", number, error]:
                if len(groups := self._quorum.on_vote(number, error)) > 1:
                    for group in self._gangs.keys() & groups:
                        self._gangs[group].averaged_iteration = self._gangs[group].iteration + 1
                self.outbox.reply(ticket)
            case ["value", value]:
                self.attachments[rank] = value
                self.outbox.reply(ticket)
            case _:
                super()._answer(gang, rank, ticket, question, now_s)
                if question[0] == "done":
                    self._update_quorum()
                elif question[0] == "meet" and gang.has_met:
                    self._record(["running", gang.key, now_s])

    # Checkpoints

    def _is_wanted(self, closed: Round) -> bool:
        """The first group to save an iteration supplies its checkpoint."""
        latest = self.ledger.checkpoints.latest
        if latest and latest.iteration >= closed.iteration:
            return False
        is_first = all(other.saved_iteration < closed.iteration for other in self._gangs.values())
        return is_first or any(report.wait == WAIT_FOR_DISK for report in closed.reports)

    def _tidy(self, *, after_commit: bool = False) -> None:
        checkpoints = self.ledger.checkpoints
        in_use = [gang.restored.name for gang in self._gangs.values() if gang.restored]
        names = checkpoints.surplus(in_use)
        if names and (mistake := checkpoints.misspelling(self.ledger.history)):
            if self.ledger.outcome is None and after_commit:  # A resumed run may be about to report it.
                self._give_up(mistake, None)
        elif names:
            self.outbox.commands += [DeleteCheckpoints(checkpoints.kept[n].lender or 0, [n]) for n in names]
            self._record(["discard", names])

    def _delete_leftovers(self, group: int) -> None:
        keep = frozenset(name for name, kept in self.ledger.checkpoints.kept.items() if kept.lender == group)
        self.outbox.commands.append(DeleteLeftovers(group, self.ledger.last_generation(group), keep))

    # Slots

    def _is_handing_over(self) -> bool:
        """Only while the run has a node that stays."""
        leaving = self._leaving_node_id
        return bool(leaving) and any(not (slot.draining or slot.node_id == leaving) for slot in self._slots)

    def _warn_if_handing_over(self) -> None:
        if self._is_handing_over():
            self._warn_all()

    def _warn_all(self) -> None:
        for gang in self._gangs.values():
            gang.warn()

    def _waiting_groups(self) -> list[int]:
        if self._is_closing or self.ledger.outcome or self._quorum.is_complete or self._is_handing_over():
            return []
        unfinished = (group for group in range(self._plan.groups) if group not in self.ledger.finished_groups)
        return [group for group in unfinished if group not in self._gangs]

    def _is_below_minimum(self) -> bool:
        return len(self._gangs) + len(self.ledger.finished_groups) < self._plan.least_groups

    def _free_slots(self) -> list[Slot]:
        held = {slot.bundle for gang in self._gangs.values() for slot in gang.slots}
        usable = [slot for slot in self._slots if not (slot.draining or slot.bundle in held)]
        return in_rank_order(usable, self._plan.distributed)

    def _go_on(self) -> None:
        self._update_quorum()
        plan, waiting, free = self._plan, self._waiting_groups(), self._free_slots()
        while waiting and self._are_slots_current and len(free) >= plan.least:
            count = min(plan.most, max(plan.least, len(free) // len(waiting)))
            if plan.groups > 1:  # On as few nodes as can be, so that the loss of one hits few groups.
                free = [s for slots in sorted(by_node(free).values(), key=len, reverse=True) for s in slots]
            self._begin(waiting.pop(0), free[:count])
            del free[:count]
        if waiting and self._are_slots_current and self._is_below_minimum():
            self._make_room(plan.least - len(free))
        self._update_quorum()
        has_finished = len(self.ledger.finished_groups) >= plan.groups or self._quorum.is_complete
        if has_finished and not self._gangs and self.ledger.outcome is None:
            self._record(["finished", self._clock()])
            for group, attempt in self.ledger.latest.items():
                if attempt.generation:  # Ranks that were lost may have gone on staging files for a while.
                    self._delete_leftovers(group)
        self._withdraw_if_fruitless()

    def _withdraw_if_fruitless(self) -> None:
        if self.ledger.is_on_trial and self.is_finished():
            self._record(["withdrawn"])

    def _begin(self, group: int, slots: Sequence[Slot]) -> None:
        restore = self.ledger.checkpoints.latest
        iteration = restore.iteration if restore else 0
        if not (self._gangs or self.ledger.finished_groups) and self.ledger.iteration > iteration:
            self._record(["rewind", iteration])
        generation = self.ledger.last_generation(group)
        gang = self._gangs[group] = DistributedGang(
            group,
            self.outbox,
            self._plan.distributed,
            world_size=len(slots),
            retries_left=-1,
            generation=generation,
        )
        gang.start(restore, NEVER, slots)
        self._has_had_slots = True
        self._slowest_due_s[group] = self._clock() + SLOWEST_RECORD_S
        self._record(
            ["attempt", group, gang.generation, [s.node_id for s in slots], iteration, self._clock()]
        )

    def _grow(self) -> None:
        """Just after a commit, when a restart loses least. One at a time, so the rest keep the model."""
        gangs = self._gangs.values()
        if self._free_slots() and not self._waiting_groups() and all(gang.is_working for gang in gangs):
            smallest = min(gangs, key=lambda gang: len(gang.slots))
            if len(smallest.slots) < self._plan.most:
                smallest.fail(RESIZED)

    def _make_room(self, missing: int) -> None:
        for gang in self._gangs.values():
            if gang.is_working and len(gang.slots) - self._plan.least >= missing:
                gang.fail(RESIZED)
                return

    def _update_quorum(self) -> None:
        gangs = self._gangs.items()
        finishing = {key for key, gang in gangs if gang.has_returned} | self.ledger.finished_groups
        self._quorum.update({key: gang.world_size for key, gang in gangs if gang.is_whole}, finishing)

    # Endings

    def _settle(self, key: int) -> None:
        gang = self._gangs[key]
        if gang.outcome() is None:
            self._update_quorum()
            return
        del self._gangs[key]
        failure, ending = gang.failure, self._ending_of(gang)
        self._record_end(gang, ending, failure)
        if ending != "finished":
            self._last_failure, self._are_slots_current = failure, False
            self.outbox.commands.append(RefreshSlots())
        if gang.killed or failure:
            self._delete_leftovers(key)
        self._tidy()
        self._judge(key, ending, failure)
        self._go_on()

    def _judge(self, group: int, ending: Ending, failure: Failure | None) -> None:
        """Whether the run goes on after a generation has ended so."""
        if ending == "failed" and self.ledger.failures > self._plan.max_failures >= 0:
            self._give_up(self._why_spent(), failure)

    def _why_spent(self) -> str:
        return f"That was failure {self.ledger.failures}, with max_failures={self._plan.max_failures}."

    def _ending_of(self, gang: DistributedGang) -> Ending:
        if self.ledger.outcome:
            return "interrupted"
        if gang.failure is None:
            return "finished"
        if gang.failure is RESIZED:
            return "resized"
        return "preempted" if gang.is_warned else "lost" if gang.failure.blameless else "failed"

    def _give_up(self, why: str, failure: Failure | None) -> None:
        self._record(["failed", self._clock(), why, failure_fields(failure)])
        if failure and failure.exception:
            self.attachments[EXCEPTION] = failure.exception
        for gang in self._gangs.values():
            gang.kill()

    def _record_end(self, gang: DistributedGang, ending: Ending, failure: Failure | None) -> None:
        self._record_slowest(gang)
        if gang.averaged_iteration:
            self._record(["averaged", gang.key, gang.averaged_iteration])
        self._record(["ended", gang.key, ending, self._clock(), failure_fields(failure)])

    def _record_slowest(self, gang: DistributedGang) -> None:
        if slowest := gang.lags.slowest():
            self._record(["slowest", gang.key, *slowest])

    def _record(self, record: Record) -> None:
        self.outbox.records.append(record)
        self.ledger.apply(record)
