"""The trial controller as a synchronous state machine: events in, records and commands out.

Each trial is a gang, keyed by the trial's number. Trials change only by records, so replaying the
journal rebuilds exactly what a dead controller knew.
"""

import re
from collections import deque
from collections.abc import Iterable
from typing import Any

from actorrt.gang.bundles import Bundles, needs_group
from actorrt.gang.control.commands import ReleaseBundles, SetAlarm
from actorrt.gang.control.core import Gang, GangOutcome
from actorrt.gang.control.distributed_gang import DistributedGang
from actorrt.gang.control.owner import GangOwner
from actorrt.gang.control.rounds import Round
from actorrt.gang.messages import NEVER, NO_WAIT, STOP, Failure, Report
from actorrt.gang.retention import Committed
from actorrt.runs.inputs.parts import Fingerprint, differences
from actorrt.runs.opening import Record
from actorrt.tune.admission import Budget
from actorrt.tune.advisers import Advisers, Exploit, Ruling
from actorrt.tune.errors import RETRY_ADVICE, TuneError
from actorrt.tune.ledger import Ledger
from actorrt.tune.plan import Experiment
from actorrt.tune.plan import Plan as Plan
from actorrt.tune.pruning import CheckpointPruner
from actorrt.tune.schedulers import Decision
from actorrt.tune.schedulers.timed import TimedScheduler
from actorrt.tune.stopping import StopRule
from actorrt.tune.trial import ENDED, Trial, TrialStatus
from actorrt.tune.unreported import UnreportedNames

ALIKE_FAILURES_MAX = 5


class SweepCore(GangOwner):
    def __init__(self, plan: Plan, ledger: Ledger, *, admits_itself: bool = True) -> None:
        """Unless it `admits_itself`, trials are made and queued only by calls of `admit`."""
        super().__init__()
        self.ledger = ledger
        self.advisers = Advisers(plan.scheduler, ledger, lambda: bool(self._unplaced or self._backlog))
        self.budget: Budget | None = None
        self.exceptions: dict[int, bytes] = {}  # Of failed trials: for the caller, never for the journal.
        self._plan = plan
        self._admits_itself = admits_itself
        self._pruner = CheckpointPruner(ledger, self.outbox, self._record)
        self._unplaced: set[int] = set()
        self._grouped: set[int] = set()
        self._backlog: deque[Trial] = deque()  # Pending trials that have no gang.
        self._exploits: dict[int, Exploit] = {}
        self._admitting = True
        self._replaying = False
        self._first_failures: list[str] | None = []  # None once any trial has shown that it can work.
        self._unreported = UnreportedNames()
        self._names_by_rule: dict[StopRule, tuple[dict[str, str], set[str]]] = {}
        self.advisers._add_source(plan)

    def replay(self, records: Iterable[Record]) -> None:
        """Recover from a journal. The scheduler sees everything again; the recorded decisions stand."""
        self._replaying = True
        for record in records:
            trial = self._apply(record)
            if trial is not None and record[0] == "result":
                self.advisers._rule(trial, record[2])
                self._unreported.on_result(self._names(trial)[0], trial, record[2])
        self.advisers._to_stop.clear()
        self._replaying = False

    def start(self, *, retry_errored: bool = False, inputs: Fingerprint | None = None) -> None:
        """Take up what an earlier controller left unfinished, whose ranks died with it, and go on."""
        if inputs and (not self.ledger.inputs or differences(self.ledger.inputs[-1], inputs)):
            self.outbox.records.append(record := ["inputs", inputs])
            self.ledger.apply(record)
        for trial in self.ledger.trials:
            if retry_errored and trial.status is TrialStatus.ERROR:
                self._record(["revived", trial._number])
            if trial.status not in ENDED or trial._checkpoints.has_had_any:  # A deletion may be half done.
                self._pruner.delete_leftovers(trial)
            if trial.status not in ENDED:
                self._pruner.on_cut_off(trial)
                self._set_aside(trial)
            if trial.status not in ENDED and not self.ledger.restore_config(trial):
                why = f"Trial {trial.id} cannot go on: its config holds an object that has left the space."
                self._record(["error", trial._number, "TuneError", why, ""])
            self._pruner.tidy(trial)
            if trial.status is TrialStatus.PENDING:
                self._backlog.append(trial)
        self._go_on()

    def add_experiment(self, experiment: Experiment) -> None:
        self.advisers._add_source(experiment)

    def add_trial(self, trial: Trial, experiment: Experiment) -> None:
        self._backlog.append(self._record(self.advisers._introduce(trial, experiment, {})))

    def is_finished(self) -> bool:
        return not self._gangs and not (self._admitting and self.advisers.has_waiting)

    # Events

    def on_placed(self, key: int, generation: int) -> None:
        gang = self._gangs.get(key)
        if gang is None or gang.generation != generation or key not in self._unplaced:
            return
        self._unplaced.remove(key)
        self._record(["running", key])
        if self._plan.trial_timeout_s is not None:
            self.outbox.commands.append(SetAlarm(key, self._plan.trial_timeout_s))
        self._go_on()

    def on_report(self, key: int, generation: int, rank: int, report: Report, now_s: float) -> None:
        if key in self._unplaced:  # A report can overtake the news of its rank's start.
            self.on_placed(key, generation)
        super().on_report(key, generation, rank, report, now_s)

    def _on_round(self, gang: Gang, closed: Round, now_s: float) -> None:
        key = gang.key
        if key in self._unplaced:
            self.on_placed(key, gang.generation)
        self._first_failures = None
        result = gang.result_of(closed, now_s)
        trial = self._record(["result", key, result])
        self._carry_out(self.advisers._rule(trial, result), gang, closed, result)
        if (needed := self._names(trial)[0]) and (name := self._unreported.on_result(needed, trial, result)):
            self._refuse_unreported(name)
        if self.advisers._to_stop or (self.advisers._paused and len(self._unplaced) < self._plan.max_pending):
            self._go_on()

    def on_commit_ended(self, key: int, failure: Failure | None) -> None:
        gang, trial = self._gangs[key], self.ledger.trials[key]
        if checkpoint := gang.on_commit_ended(failure):
            self._record(["checkpoint", key, checkpoint.name, checkpoint.iteration])
            self._pruner.tidy(trial)
        self._settle(gang)

    def on_rank_ended(self, key: int, rank: int, failure: Failure | None) -> None:
        gang = self._gangs[key]
        if not gang.killed:
            self.on_placed(key, gang.generation)
        gang.on_rank_ended(rank, failure)
        self._settle(gang)

    def on_alarm(self, key: int) -> None:
        """A trial is past its timeout or, if it was told to stop, past its time to unwind."""
        limit_s, trial = self._plan.trial_timeout_s, self.ledger.trials[key]
        message = f"Trial {trial.id} timed out: it ran past trial_timeout={limit_s} seconds."
        self._gangs[key].fail(Failure("TimeoutError", message), retry=False)

    def on_time_budget_spent(self) -> None:
        """End the running trials with the results they have. Those that are not running stay as they are."""
        for key, gang in self._gangs.items():
            if gang.has_ranks and key not in self._unplaced and not gang.stopping:
                self._record_stop(gang)
        self._wind_down()

    def interrupt(self) -> None:
        """Leave no trial marked as running."""
        self._admitting = False
        for key in self._gangs:
            self._set_aside(self.ledger.trials[key])

    # Metrics

    def _compared_metrics(self, key: int) -> Iterable[str]:
        return self._names(self.ledger.trials[key])[1]

    def _names(self, trial: Trial) -> tuple[dict[str, str], set[str]]:
        """The metrics that its rules wait for, each with its rule; and all that must be numbers."""
        stop = self.advisers._experiment_of(trial).stop
        if stop not in self._names_by_rule:
            needed = dict.fromkeys(stop.metrics, "`stop`")
            if isinstance(self._plan.scheduler, TimedScheduler):
                needed[self._plan.scheduler.time_attr] = "the scheduler's `time_attr`"
            kept = self.ledger.retention
            if kept.metric not in (None, self.ledger.metric) and (
                kept.num_to_keep or kept.num_to_keep_in_all
            ):
                needed[str(kept.metric)] = "`checkpoints`"
            needed.pop("training_iteration", None)
            compared = filter(None, [*needed, self.ledger.metric, self.ledger.retention.metric])
            self._names_by_rule[stop] = needed, set(compared)
        return self._names_by_rule[stop]

    def _refuse_unreported(self, name: str) -> None:
        if self.verdict is None:
            rule = next(needed[name] for needed, _ in self._names_by_rule.values() if name in needed)
            self.verdict = TuneError(self._unreported.describe(name, rule))
            self._wind_down()

    # Rulings

    def _carry_out(self, ruling: Ruling, gang: Gang, closed: Round, result: dict[str, Any]) -> None:
        trial, iteration = ruling.trial, closed.iteration
        experiment = self.advisers._experiment_of(trial)
        has_files = any(report.shard for report in closed.reports)
        can_save = experiment.saves_on_request and not has_files and closed.reports[0].wait != NO_WAIT
        # A recorded stop stands, though a scheduler may now rule on the results that lead up to it again.
        is_stopped = ruling.decision == Decision.STOP if trial._stop is None else iteration >= trial._stop[0]
        if is_stopped or experiment.stop.is_met(trial, result):
            (gang.save_and_decide if can_save else gang.decide)(closed, result, STOP)
            self._record_stop(gang)
            return
        # A donor that has reached the end would leave nothing to train.
        if (exploit := ruling.exploit) and not experiment.stop.is_met(trial, exploit.checkpoint.result):
            self._exploits[gang.key] = exploit
            self._pruner.promise(*_address(trial, exploit.checkpoint))
            gang.decide(closed, result, STOP)
            return
        if ruling.decision == Decision.PAUSE and (trial._pause is None or ruling.resources):
            self._record(["pause", gang.key, iteration, ruling.resources])
        pausing = trial._pause is not None and iteration >= trial._pause[0]
        next_decision = STOP if pausing and (has_files or can_save) else self._next_decision(trial, iteration)
        saves = can_save and (pausing or ruling.wants_checkpoint)
        (gang.save_and_decide if saves else gang.decide)(closed, result, next_decision)

    def _next_decision(self, trial: Trial, iteration: int) -> int:
        decided = trial._stop or trial._pause
        return min(
            self._plan.scheduler._next_decision(trial, iteration),
            self.advisers._experiment_of(trial).stop.next_decision(iteration),
            NEVER if decided is None else max(iteration + 1, decided[0]),
        )

    def _record_stop(self, gang: Gang) -> None:
        self._record(["stop", gang.key, gang.iteration, gang.saved_iteration])

    def _change_resources(self, trial: Trial, bundles: Bundles) -> None:
        ruling = self.advisers._ruling
        if ruling is not None and ruling.trial is trial:
            ruling.resources = bundles
        elif self._replaying:
            return
        elif trial._number in self._gangs:
            state = "queued to run" if trial._number in self._unplaced else "running"
            raise ValueError(
                f"Trial {trial.id} is {state}, so its resources cannot change. "
                "Do that while it is paused, or from a scheduler that returns PAUSE."
            )
        else:
            self._record(["resources", trial._number, bundles])

    def _stop_trial(self, trial: Trial) -> None:
        if gang := self._gangs.get(trial._number):
            self._drop_exploit(trial)
            decided = trial._stop or trial._pause
            if decided and gang.iteration < decided[0]:  # It is repeating results that it was judged on.
                self._record(["stop", gang.key, decided[0], 0])
            else:
                self._record_stop(gang)
                gang.kill()
        elif trial.status not in ENDED:
            if trial.status is TrialStatus.PENDING:
                self._backlog.remove(trial)
            self._terminate(trial)

    # Admission

    def _go_on(self) -> None:
        while self.advisers._to_stop:
            self._stop_trial(self.advisers._to_stop.popleft())
        if self._admits_itself:
            self.admit()
        if not self._gangs:
            self._pruner.delete_late_leftovers()

    def admit(self) -> None:
        """Queue, resume and make trials, as far as the limits allow."""
        plan, advisers, backlog = self._plan, self.advisers, self._backlog
        while self._admitting and len(self._gangs) < (plan.max_concurrent or NEVER):
            if advisers._to_stop:
                self._stop_trial(advisers._to_stop.popleft())
            elif len(self._unplaced) >= plan.max_pending:
                return
            elif backlog and self._begin(backlog[0]):
                backlog.popleft()
            elif len(self._unplaced) + len(backlog) >= plan.max_pending:
                return
            elif not backlog and (chosen := advisers._choose()):
                if not self._begin(chosen):
                    return
            elif advisers.has_more_trials:
                backlog.append(self._record(advisers._suggest()))
            elif (
                advisers._paused and not self._gangs
            ):  # Nothing is left that could change the scheduler's mind.
                self._terminate(next(iter(advisers.paused_trials)))
            else:
                return

    def _begin(self, trial: Trial) -> bool:
        key, plan = trial._number, self._plan
        if self.budget is not None and not self.budget.take(key, trial.resources):
            return False
        retries_left = -1 if plan.max_failures < 0 else max(0, plan.max_failures - trial._failures)
        settings = {"retries_left": retries_left, "generation": trial._generation}
        gang: Gang
        if distributed := self.advisers._experiment_of(trial).distributed:
            gang = DistributedGang(key, self.outbox, distributed, world_size=len(trial.resources), **settings)
        else:
            gang = Gang(key, self.outbox, world_size=1, **settings)
        self._gangs[key] = gang
        restore = trial._restore_point
        iteration = restore.iteration if restore else 0
        if restore:  # The ranks may read it at any time.
            self._pruner.promise(*_address(trial, restore))
        gang.start(restore, self._next_decision(trial, iteration))
        self._record(["attempt", key, gang.generation, iteration])
        self._unplaced.add(key)
        if distributed or needs_group(trial.resources, plan.always_group):
            self._grouped.add(key)
        return True

    # Endings

    def _settle(self, gang: Gang) -> None:
        """Decide what becomes of a trial once nothing of its attempt is under way."""
        outcome = gang.outcome()
        if outcome is None:
            return
        key, trial, failure = gang.key, self.ledger.trials[gang.key], gang.failure
        del self._gangs[key]
        self._unplaced.discard(key)
        if self.budget is not None:
            self.budget.give_back(key)
        if key in self._grouped:
            self._grouped.remove(key)
            self.outbox.commands.append(ReleaseBundles(key))
        if gang.restored:
            self._pruner.withdraw(*_address(trial, gang.restored))
        if failure is not None:
            self._drop_exploit(trial)
            self._on_failed(trial, failure, outcome)
        elif exploit := self._exploits.get(key):
            donor, (name, iteration, result, lender), changes, donor_line = exploit
            if len(donor.lineage) == donor_line:
                self._record(["exploit", key, donor._number, lender, name, iteration, result, changes])
            else:  # The donor's configuration is no longer that of this checkpoint.
                self._record(["interrupted", key])
            self._drop_exploit(trial)
            if gang.restored:  # It may have been borrowed until this moment.
                self._pruner.tidy(self.ledger.trials[_address(trial, gang.restored)[0]])
        elif self._has_reached_pause(trial) and gang.stopping:
            self._record(["paused", key])
        elif gang.killed and trial._stop is None and not self._admitting:
            self._set_aside(trial)
        else:
            if trial.history and (trial._stop is None or self._plan.scheduler._completes(trial.last_result)):
                self._unreported.on_trial_complete(self._names(trial)[0], trial)
            self._record(["terminated", key])
        self._pruner.tidy(trial)
        if gang.killed:
            self._pruner.delete_leftovers(trial)
        if trial.status is TrialStatus.PENDING:
            self._backlog.appendleft(trial)
        self._go_on()
        if missing := self._unreported.missing(is_sweep_over=self._admitting and self.is_finished()):
            self._refuse_unreported(missing)

    def _on_failed(self, trial: Trial, failure: Failure, outcome: GangOutcome) -> None:
        key = trial._number
        if failure.blameless:
            self._pruner.on_cut_off(trial)
            self._record(["interrupted", key])
            return
        if failure.place:
            failure = failure._replace(message=f"{failure.message} (first in {failure.place})")
        self._record(["error" if outcome is GangOutcome.FAILED else "retry", key, *failure[:3]])
        if outcome is not GangOutcome.FAILED:
            return
        if failure.exception is not None:
            self.exceptions[key] = failure.exception
        if self._plan.fail_fast:
            self._give_up(f"Trial {trial.id} failed, and fail_fast is set.", failure)
        elif self._first_failures is not None:
            gist = re.sub(r"\w*\d\w*", "", failure.message.partition("\n")[0])  # Without ids and numbers.
            self._first_failures.append(failure.type_name + gist)
            if len(set(self._first_failures)) > 1:
                self._first_failures = None
            elif len(self._first_failures) == ALIKE_FAILURES_MAX and self.advisers.has_more_trials:
                self._give_up(
                    f"The first {ALIKE_FAILURES_MAX} trials all failed alike, before any result.", failure
                )

    def _give_up(self, why: str, failure: Failure) -> None:
        if self.verdict is None:
            shown = failure.traceback.rstrip() or f"{failure.type_name}: {failure.message}"
            self.verdict = TuneError(
                f"{why}\n\n{shown}\n\nThe sweep in {self.ledger.run} has stopped. {RETRY_ADVICE}"
            )
            self._wind_down()

    def _wind_down(self) -> None:
        self._admitting = False
        for gang in self._gangs.values():
            if gang.has_ranks:
                gang.kill()
        self._unplaced.clear()

    def _drop_exploit(self, trial: Trial) -> None:
        if exploit := self._exploits.pop(trial._number, None):
            self._pruner.withdraw(*_address(trial, exploit.checkpoint))

    def _has_reached_pause(self, trial: Trial) -> bool:
        latest = trial._checkpoints.latest
        return trial._pause is not None and latest is not None and latest.iteration >= trial._pause[0]

    def _terminate(self, trial: Trial) -> None:
        self._pruner.tidy(trial)
        self._record(["terminated", trial._number])
        self._pruner.tidy(trial)

    def _set_aside(self, trial: Trial) -> None:
        """A trial whose last checkpoint was not yet committed must run up to its stop or pause again."""
        latest, stop = trial._restore_point, trial._stop
        if stop and len(trial.history) >= stop[0] and (latest.iteration if latest else 0) >= stop[1]:
            self._terminate(trial)
        elif self._has_reached_pause(trial):
            self._record(["paused", trial._number])
        elif trial.status is TrialStatus.RUNNING:
            self._record(["interrupted", trial._number])

    def _record(self, record: Record) -> Trial:
        self.outbox.records.append(record)
        trial = self._apply(record)
        assert trial is not None
        return trial

    def _apply(self, record: Record) -> Trial | None:
        trial, kind = self.ledger.apply(record), record[0]
        if trial is None or kind == "result":
            return trial
        if kind == "trial":
            trial._change_resources = self._change_resources
        self.advisers._observe(record, trial)
        if kind == "terminated":
            self._first_failures = None if not self._replaying else []
            if self._admits_itself:  # The journal has it; a long sweep must not fill the controller.
                trial._trim_history()
        return trial


def _address(trial: Trial, checkpoint: Committed) -> tuple[int, str]:
    return trial._number if checkpoint.lender is None else checkpoint.lender, checkpoint.name
