"""What follows each result of a trial: it goes on, saves, pauses, stops, or takes over another trial."""

from collections.abc import Callable
from typing import Any

from actorrt.gang.control.core import Gang
from actorrt.gang.control.rounds import Round
from actorrt.gang.messages import NEVER, NO_WAIT, STOP
from actorrt.runs.records import Record
from actorrt.tune import records as r
from actorrt.tune.control.algorithms import Algorithms, Exploit
from actorrt.tune.control.checkpoint_retention import CheckpointRetention
from actorrt.tune.ledger import SweepLedger
from actorrt.tune.schedulers import Decision
from actorrt.tune.trial_state import TrialState


class Decisions:
    """Asks the scheduler and the stop rule about a result, and gives the trial's gang its orders."""

    def __init__(
        self,
        ledger: SweepLedger,
        algorithms: Algorithms,
        retention: CheckpointRetention,
        record: Callable[[Record], None],
    ) -> None:
        self._ledger = ledger
        self._algorithms = algorithms
        self._retention = retention
        self._record = record
        self._exploits: dict[int, Exploit] = {}  # By trial, until its ranks have ended.

    def decide(self, gang: Gang, closed: Round, result: dict[str, Any], *, is_warned: bool) -> None:
        trial, iteration = self._ledger.states[gang.key], closed.iteration
        verdict = self._algorithms.rule(trial, result)
        experiment, public = self._algorithms.experiment_of(trial), self._ledger.trials[trial.number]
        has_files = closed.has_checkpoint
        can_save = experiment.saves_on_request and not has_files and closed.reports[0].wait != NO_WAIT
        # A recorded stop stands, though a scheduler may now rule on the results that lead up to it again.
        is_stopped = verdict.decision == Decision.STOP if trial.stop is None else iteration >= trial.stop[0]
        if is_stopped or experiment.stop.is_met(public, result):
            (gang.save_and_decide if can_save else gang.decide)(closed, result, STOP)
            self.record_stop(gang)
            return
        # A donor that has reached the end would leave nothing to train.
        if (exploit := verdict.exploit) and not experiment.stop.is_met(public, exploit.checkpoint.result):
            self._exploits[gang.key] = exploit
            self._retention.promise(trial, exploit.checkpoint)
            gang.decide(closed, result, STOP)
            return
        if verdict.decision == Decision.PAUSE and (trial.pause is None or verdict.resources):
            self._record(r.PauseDecided(gang.key, iteration, verdict.resources))
        pausing = is_warned or (trial.pause is not None and iteration >= trial.pause[0])
        next_decision = STOP if pausing and (has_files or can_save) else self.next_decision(trial, iteration)
        saves = can_save and (pausing or verdict.wants_checkpoint)
        if verdict.wants_checkpoint:
            gang.commits.required_iteration = iteration
        (gang.save_and_decide if saves else gang.decide)(closed, result, next_decision)

    def next_decision(self, trial: TrialState, iteration: int) -> int:
        decided = trial.stop or trial.pause
        return min(
            self._algorithms.scheduler._next_decision(self._ledger.trials[trial.number], iteration),
            self._algorithms.experiment_of(trial).stop.next_decision(iteration),
            NEVER if decided is None else max(iteration + 1, decided[0]),
        )

    def record_stop(self, gang: Gang) -> None:
        self._record(r.StopDecided(gang.key, gang.iteration, gang.saved_iteration))

    def is_exploiting(self, trial: TrialState) -> bool:
        return trial.number in self._exploits

    def finish_exploit(self, trial: TrialState, gang: Gang) -> None:
        """Let a trial whose ranks have ended take over its donor."""
        donor, (name, iteration, result, lender), changes, donor_line = self._exploits[gang.key]
        if len(donor.lineage) == donor_line:
            self._record(r.TrialExploited(gang.key, donor.number, lender, name, iteration, result, changes))
        else:  # The donor's configuration is no longer that of this checkpoint.
            self._record(r.TrialInterrupted(gang.key))
        self.drop_exploit(trial)
        if gang.restored:  # It may have been borrowed until this moment.
            self._retention.tidy(self._ledger.states[trial.holder_of(gang.restored)])

    def drop_exploit(self, trial: TrialState) -> None:
        if exploit := self._exploits.pop(trial.number, None):
            self._retention.withdraw(trial, exploit.checkpoint)
