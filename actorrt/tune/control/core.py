"""A sweep as a synchronous state machine: events in, records and commands out.

Each trial is a gang, keyed by the trial's number. This module starts and ends trials, and `decisions.py` acts
on their results.
"""

from collections import deque
from collections.abc import Callable, Iterable

from actorrt.errors import Unschedulable
from actorrt.gang.bundles import Bundles, needs_group
from actorrt.gang.control.commands import ReleaseBundles, SetAlarm
from actorrt.gang.control.core import Gang
from actorrt.gang.control.distributed_gang import DistributedGang
from actorrt.gang.control.rounds import Round
from actorrt.gang.messages import NEVER, Failure, Report
from actorrt.runs.core import RunCore
from actorrt.runs.inputs.parts import Fingerprint, differences
from actorrt.runs.records import Begun, EndState, InputsTaken, Record, Reported
from actorrt.storage.checkpoint import CheckpointConfig
from actorrt.tune import records as r
from actorrt.tune.control.admission import Budget
from actorrt.tune.control.algorithms import Algorithms
from actorrt.tune.control.checkpoint_retention import CheckpointRetention
from actorrt.tune.control.decisions import Decisions
from actorrt.tune.control.endings import AlikeFailures, how_it_went
from actorrt.tune.control.missing_metrics import MissingMetrics
from actorrt.tune.control.plan import ENDLESS, Experiment, Plan
from actorrt.tune.control.preemption import WarnedTrials
from actorrt.tune.control.retries import Retries
from actorrt.tune.inputs import changes_of
from actorrt.tune.ledger import SweepLedger
from actorrt.tune.trial import Trial
from actorrt.tune.trial_state import ENDED, TrialState, TrialStatus

_PLANNED_MAX = (1 << 63) - 1  # What a journal can hold.
_STOPPED_BY_RULE = "Its stop rule has ended it."


class SweepCore(RunCore):
    ledger: SweepLedger

    def __init__(
        self, plan: Plan, ledger: SweepLedger, clock: Callable[[], float], *, is_stepped: bool = False
    ) -> None:
        """If it `is_stepped`, only `admit` makes and queues trials, and only `conclude` finishes it."""
        super().__init__(ledger, clock)
        self.algorithms = Algorithms(plan.scheduler, ledger, lambda: bool(self._unplaced or self._backlog))
        self.budget: Budget | None = None
        self._plan = plan
        self._is_stepped = is_stepped
        self._retention = CheckpointRetention(ledger, self.outbox, self._record)
        self._decisions = Decisions(ledger, self.algorithms, self._retention, self._record)
        self._warned = WarnedTrials(self.outbox)
        self._cancelling: set[int] = set()
        self._unplaced: set[int] = set()
        self._grouped: set[int] = set()
        self._backlog: deque[TrialState] = deque()  # Pending trials that have no gang.
        self._retries = Retries(plan.max_failures, self.outbox)
        self._replaying = False
        self._alike_failures = AlikeFailures()
        self._missing_metrics = MissingMetrics(ledger, plan.scheduler, self.algorithms.experiment_of)
        self.algorithms.add_source(plan)

    def replay(self, records: Iterable[Record]) -> None:
        """Recover from a journal. The scheduler sees everything again; the recorded decisions stand."""
        self._replaying = True
        for record in records:
            self._apply(record)
            if isinstance(record, Reported):
                self.algorithms.rule(trial := self.ledger.states[record.key], record.result)
                self._missing_metrics.on_result(trial, record.result)
                if self._plan.stop.stop_all:  # Such a rule remembers what it has seen.
                    self._plan.stop.is_met(self.ledger.trials[record.key], record.result)
        self.algorithms.to_stop.clear()
        self._replaying = False

    def start(
        self,
        *,
        retry_errored: bool = False,
        inputs: Fingerprint | None = None,
        retention: CheckpointConfig | None = None,
    ) -> None:
        """Take up what an earlier controller left unfinished, whose ranks died with it, and go on."""
        ledger, is_new = self.ledger, not self.ledger.has_begun
        if inputs and (not ledger.inputs or differences(ledger.inputs[-1], inputs)):
            self._record(InputsTaken(inputs, changes_of(ledger.inputs[-1], inputs) if ledger.inputs else []))
        if is_new:
            count = ENDLESS if self._plan.num_samples == ENDLESS else self.algorithms.count_trials()
            self._record(Begun(None, self._clock(), min(count, _PLANNED_MAX)))
        if retention is not None and retention != ledger.retention:
            self._record(r.RetentionChanged(retention.num_to_keep, retention.num_to_keep_in_all))
        for trial in ledger.states:
            if trial.number in self.algorithms.left_out:
                if not trial.is_cancelled:
                    self._record(r.TrialCancelled(trial.number))
                continue
            if is_new and (trial.is_cancelled or (retry_errored and trial.status is TrialStatus.ERROR)):
                self._record(r.TrialRevived(trial.number))
            if not (trial.number in ledger.held and trial.status not in ENDED and self._rescue(trial)):
                self._take_up(trial)
        if self._plan.stop.ends_sweep():
            self._finish_early(_STOPPED_BY_RULE)
        self._go_on()

    def _rescue(self, trial: TrialState) -> bool:
        """Store the state that a trial had in memory, if it had one, in a gang with no ranks."""
        commits = self._recover_state(trial.number, trial.generation, trial.restore_point)
        if commits.queue:
            gang = self._gangs[trial.number] = Gang(
                trial.number, self.outbox, world_size=0, generation=trial.generation
            )
            gang.commits = commits
            gang.kill()
        return bool(commits.queue)

    def _take_up(self, trial: TrialState) -> None:
        if trial.status not in ENDED or trial.checkpoints.has_had_any:  # A deletion may be half done.
            self._retention.delete_leftovers(trial)
        if trial.status not in ENDED:
            self._retention.on_cut_off(trial)
            self._set_aside(trial)
        if trial.status not in ENDED and not self.ledger.restore_config(trial):
            why = f"Trial {trial.id} cannot go on: its config holds an object that has left the space."
            self._record(r.TrialFailed(trial.number, "TuneError", why, "", self._clock()))
        self._retention.tidy(trial)
        if trial.status is TrialStatus.PENDING:
            self._backlog.append(trial)

    def add_trial(self, trial: Trial, experiment: Experiment) -> None:
        self._add(self.algorithms.introduce(trial, experiment, {}))

    def has_work(self) -> bool:
        return bool(self._gangs) or (self.ledger.end is None and self.algorithms.has_waiting)

    def conclude(self) -> None:
        """Record the end of a sweep that has no work left."""
        if mistake := self._missing_metrics.find_missing(is_sweep_over=True):
            self._end("failed", mistake)
        else:
            self._end(*how_it_went(self.ledger))

    # Events

    def on_placed(self, key: int, generation: int) -> None:
        gang = self._gangs.get(key)
        if gang is None or gang.generation != generation or key not in self._unplaced:
            return
        self._unplaced.remove(key)
        self._record(r.TrialStarted(key, self._clock()))
        self._retries.on_placed(self.ledger.states[key], gang)
        if self._plan.trial_timeout_s is not None:
            self.outbox.commands.append(SetAlarm(key, self._plan.trial_timeout_s))
        self._go_on()

    def on_reports(self, key: int, generation: int, rank: int, reports: list[Report], now_s: float) -> None:
        """Reports that nothing has to act on are only recorded."""
        results = []
        if (gang := self._gangs.get(key)) and gang.generation == generation and self._only_records(key):
            results = gang.close_plain_rounds(reports, self._compared_metrics(key), now_s)
        if results:
            self._alike_failures.on_success()
            self.ledger.add_results(key, results)
            self.outbox.records += [Reported(key, result) for result in results]
        super().on_reports(key, generation, rank, reports[len(results) :], now_s)

    def _only_records(self, key: int) -> bool:
        """Whether `_on_round` would only record this trial's results, until a decision is due."""
        return not (
            self.algorithms.wants_results
            or self._plan.stop.stop_all
            or key in self._unplaced
            or key in self._warned
            or self._missing_metrics.is_looking(self.ledger.states[key])
        )

    def on_report(self, key: int, generation: int, rank: int, report: Report, now_s: float) -> None:
        if key in self._unplaced:  # A report can overtake the news of its rank's start.
            self.on_placed(key, generation)
        super().on_report(key, generation, rank, report, now_s)

    def _on_round(self, gang: Gang, closed: Round, now_s: float) -> None:
        key = gang.key
        if key in self._unplaced:
            self.on_placed(key, gang.generation)
        self._alike_failures.on_success()
        result = gang.result_of(closed, now_s)
        trial = self.ledger.states[key]
        self._record(Reported(key, result))
        self._decisions.decide(gang, closed, result, is_warned=key in self._warned)
        self._record_state(gang)
        if key in self._warned:
            self._warned.on_round(gang, now_s)
        if mistake := self._missing_metrics.on_result(trial, result):
            self._wind_down("failed", mistake)
        if self._plan.stop.stop_all and self._plan.stop.ends_sweep():
            self._finish_early(_STOPPED_BY_RULE)
        if self.algorithms.to_stop or (
            self.algorithms.paused and len(self._unplaced) < self._plan.max_pending
        ):
            self._go_on()

    def on_commit_ended(self, key: int, failure: Failure | None) -> None:
        gang, trial = self._gangs[key], self.ledger.states[key]
        if checkpoint := gang.on_commit_ended(failure):
            self._record(r.TrialSaved(key, checkpoint.name, checkpoint.iteration))
            self._retention.tidy(trial)
        self._settle(gang)

    def on_rank_ended(self, key: int, rank: int, failure: Failure | None) -> None:
        gang = self._gangs[key]
        if not gang.killed:
            self.on_placed(key, gang.generation)
        gang.on_rank_ended(rank, failure)
        self._settle(gang)

    def on_alarm(self, key: int) -> None:
        """A trial is past its timeout, or past its time to save or to unwind."""
        if key in self._warned:
            self._gangs[key].kill()
            return
        limit_s, trial = self._plan.trial_timeout_s, self.ledger.states[key]
        message = f"Trial {trial.id} timed out: it ran past trial_timeout={limit_s} seconds."
        self._gangs[key].fail(Failure("TimeoutError", message), retry=False)

    def on_time_budget_spent(self, budget_s: float) -> None:
        self._finish_early(f"Its time budget of {budget_s:g} s is spent.")

    def _finish_early(self, reason: str) -> None:
        """End the running trials with the results they have. Those that are not running stay as they are."""
        if self.ledger.end is None:
            for key, gang in self._gangs.items():
                if gang.has_ranks and key not in self._unplaced and not gang.stopping:
                    self._decisions.record_stop(gang)
            self._wind_down("finished", reason)

    def cancel(self, trial: int | None) -> None:
        if trial is None:
            super().cancel(trial)
        elif gang := self._gangs.get(trial):
            self._cancelling.add(trial)
            self._warn(gang)
        elif trial < len(self.ledger.states) and self._is_admitting:
            state = self.ledger.states[trial]
            if state.status is TrialStatus.PENDING:
                self._backlog.remove(state)
            if not (state.status in ENDED or state.is_cancelled):
                self._record(r.TrialCancelled(trial))
                self._go_on()

    def _compared_metrics(self, key: int) -> Iterable[str]:
        return self._missing_metrics.compared(self.ledger.states[key])

    # What a scheduler may ask for at any time

    def _change_resources(self, trial: TrialState, bundles: Bundles) -> None:
        verdict = self.algorithms.verdict
        if verdict is not None and verdict.trial is trial:
            verdict.resources = bundles
        elif self._replaying:
            return
        elif trial.number in self._gangs:
            state = "queued to run" if trial.number in self._unplaced else "running"
            raise ValueError(
                f"Trial {trial.id} is {state}, so its resources cannot change. "
                "Do that while it is paused, or from a scheduler that returns PAUSE."
            )
        else:
            self._record(r.TrialResized(trial.number, bundles))

    def _stop_trial(self, trial: TrialState) -> None:
        if gang := self._gangs.get(trial.number):
            self._decisions.drop_exploit(trial)
            decided = trial.stop or trial.pause
            if not gang.world_size:  # It ends once its state is stored.
                self._record(r.StopDecided(gang.key, len(trial.history), 0))
            elif decided and gang.iteration < decided[0]:  # It is repeating results that it was judged on.
                self._record(r.StopDecided(gang.key, decided[0], 0))
            else:
                self._decisions.record_stop(gang)
                gang.kill()
        elif trial.status not in ENDED:
            if trial.status is TrialStatus.PENDING:
                self._backlog.remove(trial)
            self._terminate(trial)

    # Admission

    @property
    def _is_admitting(self) -> bool:
        return self.ledger.end is None and not self._is_handing_over()

    def _go_on(self) -> None:
        while self.algorithms.to_stop:
            self._stop_trial(self.algorithms.to_stop.popleft())
        if not self._is_stepped:
            self.admit()
        if not self._gangs:
            self._retention.delete_late_leftovers()
            if self.ledger.end is None and not (self._is_stepped or self.has_work()):
                self.conclude()

    def _add(self, record: r.TrialAdded) -> None:
        self._record(record)
        self._backlog.append(self.ledger.states[record.key])

    def admit(self) -> None:
        """Queue, resume and make trials, as far as the limits allow."""
        plan, algorithms, backlog = self._plan, self.algorithms, self._backlog
        while self._is_admitting and len(self._gangs) < (plan.max_concurrent or NEVER):
            if algorithms.to_stop:
                self._stop_trial(algorithms.to_stop.popleft())
            elif len(self._unplaced) >= plan.max_pending:
                return
            elif backlog and self._begin(backlog[0]):
                backlog.popleft()
            elif len(self._unplaced) + len(backlog) >= plan.max_pending:
                return
            elif not backlog and (chosen := algorithms.choose()):
                if not self._begin(chosen):
                    return
            elif algorithms.has_more_trials:
                self._add(algorithms.suggest())
            elif algorithms.paused and not self._gangs:  # Nothing could change the scheduler's mind.
                self._terminate(self.ledger.states[next(iter(algorithms.paused))])
            else:
                return

    def _begin(self, trial: TrialState) -> bool:
        key, plan = trial.number, self._plan
        if self.budget is not None and not self.budget.take(key, trial.resources):
            return False
        gang: Gang
        if distributed := self.algorithms.experiment_of(trial).distributed:
            gang = DistributedGang(
                key,
                self.outbox,
                distributed,
                self.ledger.pace,
                world_size=len(trial.resources),
                generation=trial.generation,
            )
        else:
            gang = Gang(key, self.outbox, world_size=1, generation=trial.generation)
        self._gangs[key] = gang
        gang.commits, gang.retention = self._left_commits.pop(key, gang.commits), trial.checkpoints
        restore = trial.restore_point
        iteration = restore.iteration if restore else 0
        if restore:  # The ranks may read it at any time.
            self._retention.promise(trial, restore)
        gang.start(restore, self._decisions.next_decision(trial, iteration))
        self._record(r.TrialQueued(key, gang.generation, iteration))
        self._unplaced.add(key)
        if distributed or needs_group(trial.resources, plan.always_group):
            self._grouped.add(key)
        return True

    # Endings

    def _settle(self, gang: Gang) -> None:
        """Decide what becomes of a trial once nothing of its attempt is under way."""
        if not gang.has_ended:
            return
        key, trial, failure = gang.key, self.ledger.states[gang.key], gang.failure
        del self._gangs[key]
        if not gang.world_size:
            self._settle_rescued(trial, gang)
            return
        self._unplaced.discard(key)
        if self.budget is not None:
            self.budget.give_back(key)
        if key in self._grouped:
            self._grouped.remove(key)
            self.outbox.commands.append(ReleaseBundles(key))
        if gang.restored:
            self._retention.withdraw(trial, gang.restored)
        self._retention.discard(trial, gang.incomplete(trial.checkpoints.kept))
        is_short_of_its_stop = trial.stop is None or gang.iteration < trial.stop[0]
        if failure is not None:
            self._decisions.drop_exploit(trial)
            self._on_failed(trial, gang, failure)
        elif self._decisions.is_exploiting(trial):
            self._decisions.finish_exploit(trial, gang)
        elif self._has_reached_pause(trial) and gang.stopping:
            self._record(r.TrialPaused(key))
        elif gang.stopping and is_short_of_its_stop and (key in self._warned or self.ledger.end):
            self._set_aside(trial)
        else:
            if trial.history and (trial.stop is None or self._plan.scheduler._completes(trial.last_result)):
                self._missing_metrics.on_trial_complete(trial)
            self._alike_failures.on_success()
            self._record_end(trial)
        self._retention.tidy(trial)
        if gang.killed:
            self._retention.delete_leftovers(trial)
        if key in self._cancelling and trial.status not in ENDED:
            self._record(r.TrialCancelled(key))
        elif trial.status is TrialStatus.PENDING:
            self._backlog.appendleft(trial)
        self._leave_state(trial, gang, is_kept=failure is not None and key not in self._warned)
        self._cancelling.discard(key)
        self._warned.forget(key)
        if mistake := self._missing_metrics.find_missing(is_sweep_over=False):
            self._wind_down("failed", mistake)
        self._go_on()

    def _settle_rescued(self, trial: TrialState, gang: Gang) -> None:
        self._take_up(trial)
        self._leave_state(trial, gang, is_kept=True)
        self._warned.forget(gang.key)
        if gang.key in self._cancelling:
            self._cancelling.remove(gang.key)
            self.cancel(gang.key)
        self._go_on()

    def _leave_state(self, trial: TrialState, gang: Gang, *, is_kept: bool) -> None:
        """Keep a state in memory only for a trial that is about to start again. Paused ones may be many."""
        if gang.commits.has_used_memory:
            gang.commits.on_ranks_ended(
                gang.generation, keeps_newest=is_kept and trial.status is TrialStatus.PENDING
            )
            if gang.commits.held:
                self._left_commits[gang.key] = gang.commits

    def _on_failed(self, trial: TrialState, gang: Gang, failure: Failure) -> None:
        key = trial.number
        if failure.blameless:
            self._retention.on_cut_off(trial)
            self._record(r.TrialInterrupted(key))
            if failure.type_name == Unschedulable.__name__ and self._is_admitting:
                self._end("failed", failure.message, failure._replace(exception=None))
                self._warn_all()
            return
        is_retried, failure = self._retries.on_failed(trial, gang, failure)
        if is_retried:
            self._record(r.TrialRetried(key, *failure[:3], self._clock()))
            return
        self._record(r.TrialFailed(key, *failure[:3], self._clock()))
        if failure.exception is not None:
            self.attachments[key] = failure.exception
        if self._plan.fail_fast:
            self._wind_down("failed", f"Trial {trial.id} failed, and fail_fast is set.", failure)
        elif self._alike_failures.on_failed(trial.faults[-1]) and self.algorithms.has_more_trials:
            self._wind_down("failed", AlikeFailures.REASON, failure)

    def _wind_down(self, state: EndState, reason: str, failure: Failure | None = None) -> None:
        if self.ledger.end is None:
            self._end(state, reason, failure and failure._replace(exception=None))
            for gang in self._gangs.values():
                if gang.has_ranks:
                    gang.kill()
            self._unplaced.clear()

    def _warn_all(self) -> None:
        for gang in self._gangs.values():
            self._warn(gang)

    def _warn(self, gang: Gang) -> None:
        if gang.key in self._unplaced or not self._plan.can_save:
            self._unplaced.discard(gang.key)
            gang.kill()
        self._warned.warn(gang)

    def _abandon_gangs(self) -> None:
        for key in self._gangs:
            self._set_aside(self.ledger.states[key])

    def _has_reached_pause(self, trial: TrialState) -> bool:
        latest = trial.checkpoints.latest
        return trial.pause is not None and latest is not None and latest.iteration >= trial.pause[0]

    def _terminate(self, trial: TrialState) -> None:
        self._retention.tidy(trial)
        self._record_end(trial)
        self._retention.tidy(trial)

    def _record_end(self, trial: TrialState) -> None:
        if trial.is_cut_short or trial.number in self.algorithms.paused:
            self._record(r.TrialPruned(trial.number))
        self._record(r.TrialTerminated(trial.number, self._clock()))

    def _set_aside(self, trial: TrialState) -> None:
        """Settle a trial that is not running. If its last checkpoint was lost, it stays pending."""
        latest, stop = trial.restore_point, trial.stop
        if stop and len(trial.history) >= stop[0] and (latest.iteration if latest else 0) >= stop[1]:
            self._terminate(trial)
        elif self._has_reached_pause(trial):
            self._record(r.TrialPaused(trial.number))
        elif trial.status is TrialStatus.RUNNING:
            self._record(r.TrialInterrupted(trial.number))

    def _record(self, record: Record) -> None:
        self.outbox.records.append(record)
        self._apply(record)

    def _apply(self, record: Record) -> None:
        self.ledger.apply(record)
        if type(record) is Reported or (trial := self.ledger.trial_in(record)) is None:
            return
        if type(record) is r.TrialAdded:
            trial.change_resources = self._change_resources
        self.algorithms.observe(record, trial)
        if trial.number in self._left_commits and trial.status is not TrialStatus.PENDING:
            self._left_commits.pop(trial.number).on_ranks_ended(trial.generation, keeps_newest=False)
        if type(record) is r.TrialTerminated and not self._is_stepped:
            trial.trim_history()  # The journal has it, and a long sweep must not fill the controller.
