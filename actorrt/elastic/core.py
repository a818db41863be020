"""A run of replica groups as a synchronous state machine: slots and events in, records and commands out.

Each group is a gang, keyed by its number. All are in one placement group, whose bundles this core assigns to
ranks as its policies advise.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from actorrt.elastic import records as r
from actorrt.elastic.bad_nodes import BadNodes, usable
from actorrt.elastic.checkpoints import GroupCheckpoints
from actorrt.elastic.ledger import ElasticLedger
from actorrt.elastic.policies import ElasticPlan, FailurePolicy, GiveUp, GroupsView, RestartAll, ScalingPolicy
from actorrt.elastic.quorum import QuorumCoordinator
from actorrt.elastic.quorum_protocol import Call
from actorrt.errors import Unschedulable
from actorrt.gang.control.commands import (
    DeleteCheckpoints,
    RefreshSlots,
    ShowNotice,
)
from actorrt.gang.control.core import Gang
from actorrt.gang.control.distributed_gang import DistributedGang
from actorrt.gang.control.rounds import Round
from actorrt.gang.control.stragglers import OwnTimes
from actorrt.gang.messages import NEVER, PREEMPTED, Failure, Report
from actorrt.gang.topology import Slot, in_rank_order
from actorrt.runs.core import RestartBudget, RunCore
from actorrt.runs.inputs.parts import Fingerprint
from actorrt.runs.records import Begun, InputsTaken, Reported, failure_fields
from actorrt.runs.repeats import NO_PROGRESS, FailureStreak, FirstCauses, point_of

SLOWEST_RECORD_S = 5.0
_RANKS_PER_SLOWEST_RECORD = 64  # The record has every rank's lag, so a larger group writes it less often.
_SAVING_RECORDED_S_MIN = 0.001
_STACKS_CHARS_MAX = 20_000

RESIZED = Failure("Resized", "The group is being resized.", blameless=True)
OUTDATED = Failure(
    "Outdated",
    "The other groups have died, and their checkpoint is newer than the state of this group.",
    blameless=True,
)


class ElasticCore(RunCore):
    ledger: ElasticLedger
    _gangs: dict[int, DistributedGang]  # type: ignore[assignment]

    def __init__(
        self,
        plan: ElasticPlan,
        ledger: ElasticLedger,
        clock: Callable[[], float],
        scaling: ScalingPolicy | None = None,
        failures: FailurePolicy | None = None,
    ) -> None:
        super().__init__(ledger, clock)
        self.leaving: set[str] = set()  # Nodes whose ranks have been signalled there.
        self._plan = plan
        self._scaling = scaling or ScalingPolicy(plan)
        self._failures = failures or FailurePolicy(RestartBudget(plan.max_failures))
        self._quorum = QuorumCoordinator(self.outbox, plan.least_groups)
        self._checkpoints = GroupCheckpoints(
            ledger, self.outbox, self._record, self._gangs, self._left_commits
        )
        self._slots: Sequence[Slot] = ()
        self._are_slots_current = self._has_had_slots = self._is_restarting_all = False
        self._shortage: str | None = None
        self._last_failure: Failure | None = None
        self._slowest_due_s: dict[int, float] = {}  # By group.
        self._part_times = OwnTimes()
        self._first_causes, self._bad_nodes = FirstCauses(), BadNodes(ledger)
        self._streaks: defaultdict[int, FailureStreak] = defaultdict(FailureStreak)  # By group.

    @property
    def has_warned_ranks(self) -> bool:
        return any(gang.is_warned for gang in self._gangs.values())

    @property
    def bad_nodes(self) -> set[str]:
        return self._bad_nodes.current(self._clock())

    @property
    def held_bundles(self) -> set[int]:
        return {slot.bundle for gang in self._gangs.values() for slot in gang.slots}

    def note_part_time(self, gang: DistributedGang, rank: int, seconds_per_part: float) -> None:
        """Take a rank's own time for equal work. Ranks that give one are compared across all groups."""
        gang.own_times = self._part_times
        self._part_times.add(gang.key, rank, seconds_per_part, "part")

    def take_inputs(self, inputs: Fingerprint, changes: list[str]) -> None:
        self._record(InputsTaken(inputs, changes))

    def start(self, config: bytes | None) -> None:
        """Close the attempts that died with an earlier controller, and go on. A new call gives a `config`."""
        for group, attempt in self.ledger.latest.items():
            if attempt.ending is None:
                self._record(r.GroupEnded(group, "interrupted", self._clock(), None))
            if group in self.ledger.held:
                latest = self.ledger.checkpoints.latest
                self._left_commits[group] = self._recover_state(group, attempt.generation, latest)
            self._checkpoints.delete_leftovers(group)
        if config is not None:
            self._record(Begun(config, self._clock(), self._plan.groups))
        self._has_had_slots = config is None
        self._tidy()
        self._go_on()

    # Events

    def on_all_slots(self, slots: Sequence[Slot], shortage: str | None) -> None:
        if shortage and not self._has_had_slots and self.ledger.end is None:
            raise Unschedulable(shortage)
        if shortage and not self._shortage:
            self._record(r.NodesAwaited(shortage, self._clock()))
        self._slots, self._shortage, self._are_slots_current = slots, shortage, True
        for gang in self._gangs.values():
            gang.on_slots(slots)
        if self._is_handing_over():
            self._warn_all()
        self._go_on()

    def on_node_joined(self, generation: int, failures: int) -> None:
        """Take in a node that saw group 0 get this far, perhaps under an earlier head."""
        if failures > self.ledger.failures or generation > self.ledger.last_generation(0):
            self._record(r.AttemptsCarriedOver(0, generation, failures))
        self._go_on()

    def on_node_leaving(self, node_id: str) -> None:
        """Warn the groups on a node that signals its own ranks. None is killed, as all may save."""
        self.leaving.add(node_id)
        for gang in self._gangs.values():
            if any(slot.node_id == node_id for slot in gang.slots):
                gang.give_notice()
                self._end_once_left(gang)

    def on_placed(self, key: int, generation: int) -> None:
        """Do nothing, since the ranks had their slots before they started."""

    def on_report(self, key: int, generation: int, rank: int, report: Report, now_s: float) -> None:
        if (gang := self._distributed(key, generation)) and not gang.stopping:
            gang.time_report(rank, report, now_s)
        super().on_report(key, generation, rank, report, now_s)

    def on_alarm(self, key: int) -> None:
        self._gangs[key].kill()

    def on_commit_ended(self, key: int, failure: Failure | None) -> None:
        if gang := self._gangs.get(key):
            checkpoint = gang.on_commit_ended(failure)
        else:
            commit = self._left_commits[key].on_ended(failure)
            checkpoint = None if failure else commit.checkpoint
        if checkpoint:
            latest = self.ledger.checkpoints.latest
            if not latest or latest.iteration < checkpoint.iteration:
                self._record(r.GroupSaved(key, *checkpoint[:3], self._clock()))
                self._tidy(after_commit=True)
                self._resize(has_just_saved=gang is not None)
            elif not (gang and gang.restored is checkpoint):  # Another group was quicker.
                self.outbox.commands.append(DeleteCheckpoints(key, [checkpoint.name]))
        self._settle(key) if gang else self._go_on()

    def on_rank_ended(self, key: int, rank: int, failure: Failure | None) -> None:
        gang = self._gangs[key]
        if self._failures.counts_exit_status and failure is not None and not failure.blameless:
            gang.on_exit_failed(rank, failure)
        gang.on_rank_ended(rank, failure)
        self._end_once_left(gang)
        self._settle(key)

    def on_tick(self) -> None:
        self._quorum.on_tick(self._plan.distributed.progress_timeout_s)
        for key, gang in self._gangs.items():
            gang.on_tick(self._quorum.waiting_ranks(key), self._quorum.awaits(key))
        self._learn_from_gangs()
        self._record_passing_time()
        if give_up := self._scaling.on_tick(view := self._view()):
            self._give_up(give_up)
        if view.waiting:
            self._go_on()

    def on_stall_shown(self, key: int, generation: int, odd: list[int], stacks: str) -> None:
        if self._distributed(key, generation) and (stall := self.stalls.stall_of(key)):
            since_s = max(self._clock() - stall.quiet_s, self.ledger.latest[key].started_s)
            stopped = stall.stopped_ranks
            self._record(
                r.StallSuspected(key, since_s, stopped or odd, bool(stopped), stacks[:_STACKS_CHARS_MAX])
            )

    def _record_passing_time(self) -> None:
        """Record what no event tells: that a stall is over, what the run waits for, and that it lives."""
        ledger, now_s = self.ledger, self._clock()
        for key, gang in self._gangs.items():
            if ledger.latest[key].stall and not (gang.stopping or self.stalls.stall_of(key)):
                self._record(r.StallEnded(key))
        awaited = None if self._gangs else self._scaling.awaited(self._view())
        if awaited and awaited != ledger.shortage:
            self._record(r.NodesAwaited(awaited, now_s))
        if ledger.end is None and ledger.timeline.is_sign_of_life_due(now_s):
            self._record(r.StillRunning(now_s))

    def _compared_metrics(self, key: int) -> Sequence[str]:
        metric = self.ledger.checkpoints.config.metric
        return () if metric is None else (metric,)

    def _on_round(self, gang: Gang, closed: Round, now_s: float) -> None:
        result = gang.result_of(closed, now_s)
        saving_s = max(report.saving_s for report in closed.reports)
        if saving_s >= self.ledger.latest[gang.key].saving_s + _SAVING_RECORDED_S_MIN:
            self._record(r.SavingTimed(gang.key, saving_s))
        if closed.iteration > self.ledger.iteration:
            self._record(Reported(gang.key, result))
        else:
            self._record(r.RoundRepeated(gang.key, closed.iteration, now_s))
        self._quorum.on_reported(gang.key, closed.iteration, closed.reports[0].after_exchange)
        self._gangs[gang.key].time_round(closed, now_s)
        is_spare = closed.has_checkpoint and not self._checkpoints.is_wanted(closed)
        if is_spare and closed.shards:
            closed = gang.without_files(closed)
        gang.decide(closed, result, NEVER, is_spare=is_spare)
        self._record_state(gang)

    def _answer(
        self, gang: DistributedGang, rank: int, ticket: int, question: list[Any], now_s: float
    ) -> None:
        match question:
            case ["convene", *fields]:
                gang.note_progress(rank)
                self._quorum.on_call(gang.key, rank, ticket, Call(*fields))
                if gang.key in self._quorum.members:
                    self._note_shared_work(self._quorum.members)
                self._restart_if_outdated()
            case _ if self._quorum.answer(gang.key, rank, ticket, question):
                pass
            case ["sizes_may_differ"]:
                self.outbox.reply(ticket, self._plan.least != self._plan.most)
            case ["value", value]:
                self.attachments[rank] = value
                self.outbox.reply(ticket)
            case _:
                super()._answer(gang, rank, ticket, question, now_s)
                if question[0] == "done":
                    self._end_once_left(gang)
                    self._update_quorum()
                elif question[0] == "stepped":
                    self._note_shared_work([gang.key])
                elif question[0] == "meet" and gang.has_met:
                    self._record(r.GroupRunning(gang.key, now_s))

    def _note_shared_work(self, groups: Iterable[int]) -> None:
        if len(self._quorum.members) > 1:
            for gang in map(self._gangs.__getitem__, groups):
                gang.averaged_iteration = gang.iteration + 1

    def _tidy(self, *, after_commit: bool = False) -> None:
        checkpoints = self.ledger.checkpoints
        in_use = [gang.restored.name for gang in self._gangs.values() if gang.restored]
        names = checkpoints.surplus(in_use)
        if names and (mistake := checkpoints.misspelling(self.ledger.history)):
            if self.ledger.end is None and after_commit:  # A resumed run may be about to report it.
                self._give_up(GiveUp(mistake, None))
        else:
            self._checkpoints.discard(names)

    # Starting groups

    def _view(self) -> GroupsView:
        plan, ledger, gangs = self._plan, self.ledger, self._gangs
        is_held_back = ledger.end or self._is_restarting_all or self._is_handing_over()
        groups = () if is_held_back or self._quorum.is_complete else range(plan.groups)
        waiting = [group for group in groups if group not in gangs and group not in ledger.finished_groups]
        held = self.held_bundles
        free = [s for s in self._slots if not (s.draining or s.bundle in held or s.node_id in self.leaving)]
        is_below_minimum = len(gangs) + len(ledger.finished_groups) < plan.least_groups
        free = in_rank_order(usable(free, self.bad_nodes, plan.least * len(waiting)), plan.distributed)
        return GroupsView(ledger, gangs, waiting, free, is_below_minimum, self._shortage, self._last_failure)

    def _go_on(self) -> None:
        self._is_restarting_all &= bool(self._gangs)
        self._update_quorum()
        if self._are_slots_current:
            for group, slots in self._scaling.assign(self._view()).items():
                self._begin(group, slots)
            self._resize(has_just_saved=False)
        self._update_quorum()
        self._restart_if_outdated()
        has_finished = len(self.ledger.finished_groups) >= self._plan.groups or self._quorum.is_complete
        if has_finished and not self._gangs and self.ledger.outcome not in ("finished", "failed"):
            self._end("finished", "Its ranks have finished.")
            for group, attempt in self.ledger.latest.items():
                if attempt.generation:  # Ranks that were lost may have gone on staging files for a while.
                    self._checkpoints.delete_leftovers(group)
        if self.is_finished():
            self._withdraw_unproven_inputs()

    def _begin(self, group: int, slots: Sequence[Slot]) -> None:
        restore = self._checkpoints.restore_point(group, len(slots))
        iteration = restore.iteration if restore else 0
        if self._checkpoints.iteration_being_stored() > iteration and not any(
            it.is_whole for it in self._gangs.values()
        ):
            return  # It starts from that state, once that is stored.
        if not (self._gangs or self.ledger.finished_groups) and self.ledger.iteration > iteration:
            self._record(r.Rewound(iteration))
        generation = self.ledger.last_generation(group)
        gang = self._gangs[group] = DistributedGang(
            group,
            self.outbox,
            self._plan.distributed,
            self.ledger.pace,
            world_size=len(slots),
            generation=generation,
        )
        gang.commits, gang.retention = self._left_commits.pop(group, gang.commits), self.ledger.checkpoints
        gang.start(restore, NEVER, slots)
        self._has_had_slots = True
        self._slowest_due_s[group] = self._clock() + SLOWEST_RECORD_S
        node_ids = [slot.node_id for slot in slots]
        left = self.ledger.latest[group].node_ids if group in self.ledger.latest else []
        if notices := self._bad_nodes.notices(self.bad_nodes, left, set(node_ids)):
            self.outbox.commands.append(ShowNotice(group, " ".join(notices)))
        self._record(r.GroupStarted(group, gang.generation, node_ids, iteration, self._clock()))

    def _resize(self, *, has_just_saved: bool) -> None:
        is_joining = 0 < len(self._quorum.members) < len(self._gangs)  # That group cannot keep the model yet.
        may_grow = has_just_saved and not is_joining
        if (group := self._scaling.resize(self._view(), has_just_saved=may_grow)) is not None:
            self._gangs[group].fail(RESIZED)

    def _update_quorum(self) -> None:
        gangs = self._gangs.items()
        finishing = {key for key, gang in gangs if gang.has_returned} | self.ledger.finished_groups
        live = {key: gang.world_size for key, gang in gangs if gang.is_whole}
        self._quorum.update(live, finishing, self._checkpoints.newest_iteration())

    def _restart_if_outdated(self) -> None:
        """Restart groups that began from an old checkpoint, if the peers that had the model have died."""
        if self._quorum.lacks_the_model and all(gang.is_whole for gang in self._gangs.values()):
            for gang in self._gangs.values():
                gang.fail(OUTDATED)
            self._update_quorum()

    # Ending groups

    def _is_handing_over(self) -> bool:
        """Whether the controller is to move. It does so only if the run has a node that stays."""
        leaving = self._draining_node_id
        return bool(leaving) and any(not (slot.draining or slot.node_id == leaving) for slot in self._slots)

    def _warn_all(self) -> None:
        for gang in self._gangs.values():
            gang.give_notice() if self._failures.counts_exit_status else gang.warn()

    def _abandon_gangs(self) -> None:
        for key, gang in self._gangs.items():
            if self.ledger.latest[key].ending is None:
                self._record_end(gang, "interrupted", None)
        self._withdraw_unproven_inputs()

    def _withdraw_unproven_inputs(self) -> None:
        if self.ledger.has_unproven_inputs:
            self._record(r.InputsWithdrawn())

    def _end_once_left(self, gang: DistributedGang) -> None:
        if gang.is_warned and any(slot.node_id in self.leaving for slot in gang.slots):
            at_work = {gang.slots[rank].node_id for rank in gang.ranks_at_work}
            if at_work and at_work.isdisjoint(self.leaving):
                gang.fail(gang.failure or PREEMPTED)

    def _settle(self, key: int) -> None:
        gang = self._gangs[key]
        commits, latest = gang.commits, self.ledger.checkpoints.latest
        if not gang.has_ranks:
            commits.store_newest(after=latest.iteration if latest else 0)
        # A group that has failed starts again from memory, while its state is being written.
        goes_on = gang.failure is not None and not gang.is_warned
        if gang.has_ranks or any(commit.has_files or not goes_on for commit in commits.queue):
            self._update_quorum()
            return
        del self._gangs[key]
        commits.on_ranks_ended(gang.generation, keeps_newest=goes_on)
        if commits.held:
            commits.may_be_lost = bool(gang.failure and gang.failure.blameless)
            self._left_commits[key] = commits
        own = [name for name, kept in self.ledger.checkpoints.kept.items() if kept.lender == key]
        self._checkpoints.discard(gang.incomplete(own))
        ended = self._record_end(gang, self._ending_of(gang), gang.failure)
        if ended.ending != "finished":
            self._last_failure, self._are_slots_current = gang.failure, False
            self.outbox.commands.append(RefreshSlots())
        if gang.killed or gang.failure:
            self._checkpoints.delete_leftovers(key)
        self._tidy()
        decision = self._failures.decide(self.ledger, ended, gang.failure)
        if decision is None and self._failures.heeds_repeats:
            decision = self._count_failure(gang, ended)
        if ended.ending == "failed" and not gang.may_retry:
            decision = GiveUp("A restart would fail in the same way.", gang.failure)
        match decision:
            case GiveUp():
                self._give_up(decision)
            case RestartAll():
                self._is_restarting_all = True
                self._record(r.AllRestarted(self._clock()))
                self._warn_all()
        self._go_on()

    def _count_failure(self, gang: DistributedGang, ended: r.GroupEnded) -> GiveUp | None:
        """Blame a node that fails too often, and give up if restarts that nothing limits get nowhere."""
        if gang.failure is None or ended.ending not in ("failed", "lost"):
            return None
        if ended.ending == "failed" and (node_id := self._first_causes.blame(gang.failure)):
            self._record(r.NodeBlamed(node_id, ended.time_s))
        if ended.ending == "failed" and self._plan.max_failures >= 0:
            return None
        others = max((other.iteration for other in self._gangs.values() if other.has_advanced), default=0)
        steps = max(other.steps for other in (gang, *self._gangs.values()))
        last_result = self.ledger.history[-1] if self.ledger.history else {}
        self._streaks[gang.key].add((*point_of(gang, last_result), others), steps)
        is_stuck = all(self._streaks[key].is_fruitless for key in (gang.key, *self._gangs))
        return GiveUp(NO_PROGRESS, gang.failure) if is_stuck else None

    def _ending_of(self, gang: DistributedGang) -> r.GroupEnding:
        if self._is_restarting_all or self.ledger.outcome == "failed" or (self.ledger.end and gang.failure):
            return "interrupted"
        if gang.failure is None:
            return "finished"
        if gang.failure is RESIZED:
            return "resized"
        warned = [key for key, other in self._gangs.items() if other.is_warned]
        is_preempted = gang.is_warned or any(map(self._failures.is_needed_by_all, warned))
        return "preempted" if is_preempted else "lost" if gang.failure.blameless else "failed"

    def _give_up(self, decision: GiveUp) -> None:
        self._end("failed", *decision)
        for gang in self._gangs.values():
            gang.warn() if self._failures.warns_on_giving_up else gang.kill()

    def _record_end(
        self, gang: DistributedGang, ending: r.GroupEnding, failure: Failure | None
    ) -> r.GroupEnded:
        gang.own_times.compare(gang.key)
        self._record_slowest(gang)
        gang.own_times.forget(gang.key)
        if gang.averaged_iteration:
            self._record(r.GroupAveraged(gang.key, gang.averaged_iteration))
        self._record(ended := r.GroupEnded(gang.key, ending, self._clock(), failure_fields(failure)))
        return ended

    def _compare_ranks(self, gang: DistributedGang) -> None:
        super()._compare_ranks(gang)
        if self._clock() >= self._slowest_due_s[gang.key]:
            periods = math.ceil(gang.world_size / _RANKS_PER_SLOWEST_RECORD)
            self._slowest_due_s[gang.key] = self._clock() + periods * SLOWEST_RECORD_S
            self._record_slowest(gang)

    def _record_slowest(self, gang: DistributedGang) -> None:
        if slowest := gang.own_times.slowest(gang.key):
            lags_us = {rank: round(lag_s * 1e6) for rank, lag_s in gang.own_times.lags_s(gang.key).items()}
            self._record(r.SlowestRankSeen(gang.key, *slowest, [*map(lags_us.get, range(gang.world_size))]))
