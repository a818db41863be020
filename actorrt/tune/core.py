"""The trial controller as a synchronous state machine: events in, records and commands out.

Each trial is a gang, keyed by the trial's number. Trials change only by records, so replaying the
journal rebuilds exactly what a dead controller knew.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from actorrt.gang.commands import DeleteCheckpoints, DeleteLeftovers, Outbox, Release, SetAlarm
from actorrt.gang.core import Gang, Outcome
from actorrt.gang.messages import NEVER, NO_WAIT, STOP, Failure, Report
from actorrt.tune.configs import is_plain, pack_config, to_plain
from actorrt.tune.errors import TuneError
from actorrt.tune.ledger import Ledger, Record
from actorrt.tune.schedulers import Decision, FIFOScheduler
from actorrt.tune.search import BasicVariantGenerator, trial_seed
from actorrt.tune.space import Space
from actorrt.tune.stopping import StopRule
from actorrt.tune.trial import Trial, TrialStatus

_ENDED = (TrialStatus.TERMINATED, TrialStatus.ERROR)


@dataclass(frozen=True)
class Plan:
    """What to try, and when to stop."""

    space: Space
    num_samples: int = 1
    searcher: BasicVariantGenerator = field(default_factory=BasicVariantGenerator)
    scheduler: FIFOScheduler = field(default_factory=FIFOScheduler)
    stop: StopRule = field(default_factory=lambda: StopRule(None))
    max_concurrent: int | None = None
    max_failures: int = 0
    trial_timeout_s: float | None = None
    world_size: int = 1
    # Trials wait at the head, so that a free slot is filled without a round trip to the controller.
    max_pending: int = 4

    @property
    def trial_count(self) -> int:
        return self.searcher._count_trials(self.space, self.num_samples)


class SweepCore:
    def __init__(self, plan: Plan, ledger: Ledger) -> None:
        self.outbox = Outbox()
        self.ledger = ledger
        self.exceptions: dict[int, bytes] = {}  # Of failed trials: for the caller, never for the journal.
        self._plan = plan
        self._trial_count = plan.trial_count
        self._gangs: dict[int, Gang] = {}
        self._unplaced: set[int] = set()
        self._backlog: deque[Trial] = deque()  # Unfinished trials that have no gang.
        self._admitting = True

    def replay(self, records: Iterable[Record]) -> None:
        """Recover from a journal. The scheduler sees every result again; the recorded decisions stand."""
        for record in records:
            trial = self._apply(record)
            if trial is not None and record[0] == "result":
                self._ask_scheduler(trial, record[2])

    def start(self) -> None:
        """Take up what an earlier controller left unfinished, whose ranks died with it, and go on."""
        for trial in self.ledger.trials:
            if trial.status in _ENDED:
                if trial._checkpoints.kept:  # A deletion may have been journaled and not done.
                    self._delete_leftovers(trial)
                continue
            self._delete_leftovers(trial)
            self._set_aside(trial)
            if trial.status not in _ENDED:
                self._backlog.append(trial)
        self._admit()

    def is_finished(self) -> bool:
        return not self._gangs and not (self._admitting and self._has_more_trials())

    def on_placed(self, key: int, generation: int) -> None:
        gang = self._gangs.get(key)
        if gang is None or gang.generation != generation or key not in self._unplaced:
            return
        self._unplaced.remove(key)
        self._record(["running", key])
        if self._plan.trial_timeout_s is not None:
            self.outbox.commands.append(SetAlarm(key, self._plan.trial_timeout_s))
        self._admit()

    def on_report(self, key: int, generation: int, rank: int, report: Report, now_s: float) -> None:
        gang = self._gangs.get(key)
        if gang is None:
            if report.wait != NO_WAIT:
                self.outbox.commands.append(Release(key, generation, rank, STOP))
            return
        if key in self._unplaced:  # A report can overtake the news of its rank's start.
            self.on_placed(key, generation)
        closed = gang.on_report(generation, rank, report)
        if closed is None:
            return
        result = gang.result_of(closed, now_s)
        trial = self._record(["result", key, result])
        decision = self._ask_scheduler(trial, result)
        was_stopped_here = trial._stop is not None and closed.iteration >= trial._stop[0]
        if was_stopped_here or decision == Decision.STOP or self._plan.stop.is_met(trial, result):
            gang.rule(closed, result, STOP)
            self._record_stop(gang)
        else:
            gang.rule(closed, result, self._next_ruling(trial, closed.iteration))

    def on_commit_ended(self, key: int, failure: Failure | None) -> None:
        gang = self._gangs[key]
        if checkpoint := gang.on_commit_ended(failure):
            trial = self._record(["checkpoint", key, checkpoint.name, checkpoint.iteration])
            # The ranks may read the checkpoint that they were restored from at any time.
            self._discard_surplus(trial, gang.restored.name if gang.restored else None)
        self._settle(gang)

    def on_rank_ended(self, key: int, rank: int, failure: Failure | None) -> None:
        gang = self._gangs[key]
        self.on_placed(key, gang.generation)
        gang.on_rank_ended(rank, failure)
        self._settle(gang)

    def on_alarm(self, key: int) -> None:
        """A trial is past its timeout or, if it was told to stop, past its time to unwind."""
        limit_s = self._plan.trial_timeout_s
        message = (
            f"Trial {self.ledger.trials[key].id} timed out: it ran past trial_timeout={limit_s} seconds."
        )
        self._gangs[key].fail(Failure("TimeoutError", message), retry=False)

    def on_time_budget_spent(self) -> None:
        """End the running trials with the results they have. Those that never began stay pending."""
        self._admitting = False
        for key, gang in self._gangs.items():
            if gang.has_ranks and key not in self._unplaced and not gang.stopping:
                self._record_stop(gang)
            if gang.has_ranks:
                gang.kill()
        self._unplaced.clear()

    def interrupt(self) -> None:
        """Leave no trial marked as running. The shell is about to exit, and the ranks with it."""
        self._admitting = False
        for key in self._gangs:
            self._set_aside(self.ledger.trials[key])

    def _has_more_trials(self) -> bool:
        return bool(self._backlog) or len(self.ledger.trials) < self._trial_count

    def _admit(self) -> None:
        plan = self._plan
        while (
            self._admitting
            and len(self._unplaced) < plan.max_pending
            and (plan.max_concurrent is None or len(self._gangs) < plan.max_concurrent)
            and self._has_more_trials()
        ):
            trial = self._backlog.popleft() if self._backlog else self._create_trial()
            gang = self._gangs[trial._number] = Gang(
                trial._number,
                self.outbox,
                world_size=plan.world_size,
                retries_left=-1 if plan.max_failures < 0 else max(0, plan.max_failures - trial._failures),
                generation=trial._generation,
            )
            self._attempt(trial, gang)

    def _create_trial(self) -> Trial:
        space, seed, number = self._plan.space, self.ledger.seed, len(self.ledger.trials)
        config, draws = space.draw(
            self._plan.searcher._suggest(space, seed, number), trial_seed(seed, number)
        )
        exact = is_plain(config)
        return self._record(
            ["trial", number, pack_config(config if exact else to_plain(config)), exact, draws]
        )

    def _attempt(self, trial: Trial, gang: Gang) -> None:
        restore = trial._checkpoints.latest
        iteration = restore.iteration if restore else 0
        gang.start(restore, self._next_ruling(trial, iteration))
        self._record(["attempt", gang.key, gang.generation, iteration])
        self._unplaced.add(gang.key)

    def _settle(self, gang: Gang) -> None:
        """Retry or end a trial once nothing of its attempt is under way."""
        outcome = gang.outcome()
        if outcome is None:
            return
        key, trial = gang.key, self.ledger.trials[gang.key]
        self._discard_surplus(trial)
        if gang.killed:
            self._delete_leftovers(trial)
        if gang.failure is None:
            if trial.status is TrialStatus.RUNNING:
                self._record(["terminated", key])
        elif outcome is Outcome.FAILED:
            self._record(["error", key, *gang.failure[:3]])
            if gang.failure.exception is not None:
                self.exceptions[key] = gang.failure.exception
        else:
            self._record(["retry", key, *gang.failure[:3]])
            if self._admitting:
                self._attempt(trial, gang)
                return
        del self._gangs[key]
        self._admit()

    def _record_stop(self, gang: Gang) -> None:
        self._record(["stop", gang.key, gang.iteration, gang.saved_iteration])

    def _set_aside(self, trial: Trial) -> None:
        """A stopped trial whose last checkpoint was not yet committed must run up to its stop again."""
        latest, stop = trial._checkpoints.latest, trial._stop
        if stop and len(trial.history) >= stop[0] and (latest.iteration if latest else 0) >= stop[1]:
            self._discard_surplus(trial)
            self._record(["terminated", trial._number])
        elif trial.status is TrialStatus.RUNNING:
            self._record(["interrupted", trial._number])

    def _discard_surplus(self, trial: Trial, in_use: str | None = None) -> None:
        if names := trial._checkpoints.surplus([in_use]):
            self._record(["discard", trial._number, names])
            self.outbox.commands.append(DeleteCheckpoints(trial._number, names))

    def _delete_leftovers(self, trial: Trial) -> None:
        keep = frozenset(trial._checkpoints.kept)
        self.outbox.commands.append(DeleteLeftovers(trial._number, trial._generation, keep))

    def _ask_scheduler(self, trial: Trial, result: dict[str, Any]) -> Decision:
        scheduler = self._plan.scheduler
        try:
            decision = scheduler.on_trial_result(self.ledger, trial, result)
        except Exception as error:
            raise TuneError(
                f"{type(scheduler).__name__}.on_trial_result raised {error!r} on trial {trial.id}."
            ) from error
        if decision not in (Decision.CONTINUE, Decision.STOP):
            raise TuneError(
                f"{type(scheduler).__name__}.on_trial_result returned {decision!r}. "
                "It must return tune.Decision.CONTINUE or tune.Decision.STOP."
            )
        return decision

    def _next_ruling(self, trial: Trial, iteration: int) -> int:
        return min(
            self._plan.scheduler._next_ruling(trial, iteration),
            self._plan.stop.next_ruling(iteration),
            NEVER if trial._stop is None else max(iteration + 1, trial._stop[0]),
        )

    def _record(self, record: Record) -> Trial:
        self.outbox.records.append(record)
        trial = self._apply(record)
        assert trial is not None
        return trial

    def _apply(self, record: Record) -> Trial | None:
        trial = self.ledger.apply(record)
        if trial is not None and trial.status in _ENDED:
            del trial.history[:-1]  # The journal has it; a long sweep must not fill the controller.
        return trial
