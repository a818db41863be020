"""The scheduler and the searchers of a sweep: what they are told, and what a scheduler may ask for.

They learn only from records, so a replay of the journal leaves them as they were.
"""

from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from actorrt.gang.bundles import Bundles
from actorrt.gang.retention import Committed
from actorrt.runs.configs import is_plain, pack_config, to_plain
from actorrt.runs.records import Record
from actorrt.tune import records as r
from actorrt.tune.control.plan import Experiment
from actorrt.tune.control.point_queue import POINT_KEY, PointQueue
from actorrt.tune.errors import TuneError
from actorrt.tune.ledger import SweepLedger
from actorrt.tune.schedulers import Decision, FIFOScheduler
from actorrt.tune.search.matching import searched_domains
from actorrt.tune.search.searchers import Searcher, trial_seed
from actorrt.tune.trial import Trial, state_of, trial_of
from actorrt.tune.trial_state import TrialState, TrialStatus


class Exploit(NamedTuple):
    donor: TrialState
    checkpoint: Committed  # With its lender.
    packed_changes: bytes
    donor_line: int  # How often the donor had itself taken over another.


class SchedulerVerdict:
    """All that a scheduler said about one result."""

    __slots__ = ("decision", "exploit", "resources", "trial", "wants_checkpoint")

    def __init__(self, trial: TrialState) -> None:
        self.trial = trial
        self.decision = Decision.CONTINUE
        self.wants_checkpoint = False
        self.exploit: Exploit | None = None
        self.resources: Bundles | None = None


class Algorithms:
    """Calls the scheduler and the searchers. It is also the `ControllerView` that a scheduler is given."""

    def __init__(self, scheduler: FIFOScheduler, ledger: SweepLedger, has_queued: Callable[[], bool]) -> None:
        self.metric, self.mode, self.seed = ledger.metric, ledger.mode, ledger.seed
        self.goal = ledger.goal
        self.node_resources: list[dict[str, float]] = []
        self.scheduler = scheduler
        self._has_result_hook = _is_overridden(scheduler.on_trial_result, FIFOScheduler.on_trial_result)
        self._ledger = ledger
        self._has_queued = has_queued
        self._experiments: list[Experiment] = []  # By trial.
        self._sources: deque[tuple[Experiment, int, PointQueue]] = deque()  # With its seed.
        self._made = 0  # By the first source.
        self._sources_seen = 0
        self._adding: Experiment | None = None
        # The draws of the trials that lie outside a narrowed space and have never started. They do not count.
        self.left_out: dict[int, dict[str, Any]] = {}
        self.paused: dict[int, Trial] = {}  # Those that the scheduler may resume.
        self._running = ledger.by_status[TrialStatus.RUNNING]
        self.verdict: SchedulerVerdict | None = None
        self.to_stop: deque[TrialState] = deque()

    # For schedulers

    def get_trials(self) -> Sequence[Trial]:
        return self._ledger.trials

    @property
    def has_more_trials(self) -> bool:
        while len(self._sources) > 1 and not self._first_source_has_more():
            self._sources.popleft()
            self._made = 0
        return bool(self._sources) and self._first_source_has_more()

    def _first_source_has_more(self) -> bool:
        experiment, _, points = self._sources[0]
        return not experiment.searcher._is_done and points.has_more(experiment.trial_count)

    @property
    def has_waiting(self) -> bool:
        return self._has_queued() or bool(self.paused) or self.has_more_trials

    @property
    def paused_trials(self) -> Collection[Trial]:
        return self.paused.values()

    @property
    def total_resources(self) -> dict[str, float]:
        names = {name for node in self.node_resources for name in node}
        return {name: sum(node.get(name, 0) for node in self.node_resources) for name in names}

    @property
    def running_count(self) -> int:
        return len(self._running)

    def live_resources(self) -> dict[str, float]:
        live = {"CPU": 0.0, "GPU": 0.0}
        for bundle in (bundle for trial in self._running.values() for bundle in trial.resources):
            for name, amount in bundle.items():
                live[name] = round(live.get(name, 0) + amount, 4)
        return live

    def is_stopping(self, trial: Trial) -> bool:
        return state_of(trial).stop is not None

    def is_pausing(self, trial: Trial) -> bool:
        return state_of(trial).pause is not None

    def stop_trial(self, trial: Trial) -> None:
        state_of(trial).is_cut_short = True
        self.to_stop.append(state_of(trial))

    def request_checkpoint(self, trial: Trial) -> None:
        self._verdict_on(trial, "request_checkpoint").wants_checkpoint = True

    def exploit(self, trial: Trial, donor: Trial, changes: Mapping[tuple[Any, ...], Any]) -> None:
        verdict, source = self._verdict_on(trial, "exploit"), state_of(donor)
        listed = [[list(path), value] for path, value in changes.items()]
        if (checkpoint := source.restore_point) is None or donor is trial:
            raise ValueError(f"The donor must be another trial that has a checkpoint, and {donor.id} is not.")
        if not self._ledger.restore_config(source):
            return
        if not is_plain(listed):
            raise TypeError(f"The changes to a configuration must be plain data, not {changes!r}.")
        checkpoint = checkpoint._replace(lender=source.holder_of(checkpoint))
        verdict.exploit = Exploit(source, checkpoint, pack_config(listed), len(source.lineage))

    def _verdict_on(self, trial: Trial, action: str) -> SchedulerVerdict:
        if self.verdict is None or self.verdict.trial is not state_of(trial):
            raise ValueError(f"{action} can only be called in on_trial_result, for the trial that reported.")
        return self.verdict

    # For the core

    @property
    def wants_results(self) -> bool:
        """Whether a hook must see each result, or a trial waits to be stopped or resumed at the next."""
        return bool(self._has_result_hook or self.to_stop or self.paused)

    def add_source(self, experiment: Experiment) -> None:
        if experiment.space is not None:
            seed, self._sources_seen = self.seed + self._sources_seen, self._sources_seen + 1
            experiment.searcher._start(experiment.space, seed, self.goal)
            points = PointQueue(experiment.space, experiment.searcher._points.draws_in(experiment.space))
            self._sources.append((experiment, seed, points))

    def count_trials(self) -> int:
        """Those that exist, and those that are yet to be made."""
        left = sum(points.count_left(experiment.trial_count) for experiment, _, points in self._sources)
        return len(self._ledger.states) + left

    def experiment_of(self, trial: TrialState) -> Experiment:
        return self._experiments[trial.number]

    def suggest(self) -> r.TrialAdded:
        experiment, seed, points = self._sources[0]
        space = experiment.space
        assert space is not None
        position, point = points.upcoming()
        config, draws = space.draw(
            experiment.searcher._suggest(space, seed, self._made, position), trial_seed(seed, self._made)
        )
        trial = trial_of(TrialState(config, experiment.resources))
        record = self.introduce(trial, None, {**draws, POINT_KEY: point})
        generators = experiment.searcher._generators()
        return record if generators is None else record._replace(generators=generators)

    def introduce(self, trial: Trial, experiment: Experiment | None, draws: dict[str, Any]) -> r.TrialAdded:
        self._ledger.expected, self._adding = trial, experiment
        exact = is_plain(trial.config)
        return r.TrialAdded(len(self._ledger.states), pack_config(to_plain(trial.config)), exact, draws)

    def observe(self, record: Record, trial: TrialState) -> None:
        """Follow a record other than a result."""
        public, was_paused = self._ledger.trials[trial.number], trial.number in self.paused
        if trial.status is TrialStatus.PAUSED and not trial.is_cancelled:
            self.paused[trial.number] = public
        elif was_paused:
            del self.paused[trial.number]
        if trial.number in self.left_out and trial.status not in (TrialStatus.PENDING, TrialStatus.PAUSED):
            self._sources[0][2].on_trial_added(self.left_out.pop(trial.number), trial.matched_draws)
        match record:
            case r.TrialQueued() if was_paused:
                self._call("on_trial_resume", public)
            case r.TrialAdded():
                self._on_added(trial, record)
                self._call("on_trial_add", public)
            case r.TrialTerminated() | r.TrialFailed():
                if was_paused:
                    trial.is_cut_short = True
                self._experiments[trial.number].searcher._on_trial_end(trial)
                self._call("on_trial_end", public)
            case r.TrialCancelled():  # Other trials must not wait for it.
                self._call("on_trial_end", public)
            case r.TrialPaused():
                self._call("on_trial_pause", public)
            case r.TrialExploited():
                self._call("on_trial_exploit", public, self._ledger.trials[record.donor])

    def _on_added(self, trial: TrialState, record: r.TrialAdded) -> None:
        self._experiments.append(self._adding or self._sources[0][0])
        hook = self._experiments[-1].searcher._on_trial_result
        self._has_result_hook |= _is_overridden(hook, Searcher._on_trial_result)
        if self._adding is None:
            (experiment, seed, points), matched = self._sources[0], trial.matched_draws
            assert experiment.space is not None
            if (
                matched
                and searched_domains(experiment.space, matched, trial_seed(seed, trial.number)) is None
            ):
                self.left_out[trial.number] = record.draws
            else:
                points.on_trial_added(record.draws, matched)
            self._made += 1
            experiment.searcher._on_trial_added(trial, record.draws, record.generators)
        self._adding = None

    def rule(self, trial: TrialState, result: dict[str, Any]) -> SchedulerVerdict:
        self._experiments[trial.number].searcher._on_trial_result(trial, result)
        verdict = self.verdict = SchedulerVerdict(trial)
        try:
            decision = self._call("on_trial_result", self._ledger.trials[trial.number], result)
        finally:
            self.verdict = None
        name = type(self.scheduler).__name__
        if decision not in _DECISIONS:
            raise TuneError(
                f"{name}.on_trial_result returned {decision!r}. It must return a tune.Decision: "
                "CONTINUE, PAUSE, STOP or NOOP."
            )
        if verdict.resources is not None and decision not in (Decision.PAUSE, Decision.STOP):
            raise TuneError(
                f"{name} changed the resources of running trial {trial.id}, so it must return PAUSE."
            )
        if decision == Decision.STOP and not self.scheduler._completes(result):
            trial.is_cut_short = True
        verdict.decision = decision
        return verdict

    def choose(self) -> TrialState | None:
        if not self.paused:
            return None
        chosen: Trial | None = self._call("choose_trial_to_run")
        return state_of(chosen) if chosen is not None and state_of(chosen).number in self.paused else None

    def _call(self, hook: str, *args: Any) -> Any:
        try:
            return getattr(self.scheduler, hook)(self, *args)
        except Exception as error:
            about = f" on trial {args[0].id}" if args else ""
            raise TuneError(f"{type(self.scheduler).__name__}.{hook} raised {error!r}{about}.") from error


def _is_overridden(method: object, default: object) -> bool:
    return getattr(method, "__func__", None) is not default


_DECISIONS = tuple(Decision)
