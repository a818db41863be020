"""The scheduler and the searchers of a sweep: what they are told, and what a scheduler may ask for.

They learn only from records, so a replay of the journal leaves them as they were.
"""

from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from actorrt.gang.bundles import Bundles
from actorrt.gang.retention import Committed
from actorrt.runs.configs import is_plain, pack_config, to_plain
from actorrt.runs.opening import Record
from actorrt.tune.agenda import POINT_KEY, Agenda
from actorrt.tune.errors import TuneError
from actorrt.tune.ledger import Ledger
from actorrt.tune.plan import Experiment
from actorrt.tune.schedulers import Decision, FIFOScheduler
from actorrt.tune.search.searchers import trial_seed
from actorrt.tune.trial import Trial, TrialStatus


class Exploit(NamedTuple):
    donor: Trial
    checkpoint: Committed  # With its lender.
    packed_changes: bytes
    donor_line: int  # How often the donor had itself taken over another.


class Ruling:
    """All that a scheduler said about one result."""

    __slots__ = ("decision", "exploit", "resources", "trial", "wants_checkpoint")

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.decision = Decision.CONTINUE
        self.wants_checkpoint = False
        self.exploit: Exploit | None = None
        self.resources: Bundles | None = None


class Advisers:
    """The `controller` that a scheduler sees."""

    def __init__(self, scheduler: FIFOScheduler, ledger: Ledger, has_queued: Callable[[], bool]) -> None:
        self.metric, self.mode, self.seed = ledger.metric, ledger.mode, ledger.seed
        self.node_resources: list[dict[str, float]] = []
        self._scheduler = scheduler
        self._ledger = ledger
        self._has_queued = has_queued
        self._experiments: list[Experiment] = []  # By trial.
        self._sources: deque[tuple[Experiment, int, Agenda]] = deque()  # With its seed.
        self._made = 0  # By the first source.
        self._sources_seen = 0
        self._adding: Experiment | None = None
        self._paused: dict[int, Trial] = {}
        self._running: dict[int, Trial] = {}
        self._ruling: Ruling | None = None
        self._to_stop: deque[Trial] = deque()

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
        experiment, _, agenda = self._sources[0]
        return bool(agenda.points_left) or self._made < experiment.trial_count

    @property
    def has_waiting(self) -> bool:
        return self._has_queued() or bool(self._paused) or self.has_more_trials

    @property
    def paused_trials(self) -> Collection[Trial]:
        return self._paused.values()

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

    def stop_trial(self, trial: Trial) -> None:
        trial._cut_short = True
        self._to_stop.append(trial)

    def request_checkpoint(self, trial: Trial) -> None:
        self._ruling_on(trial, "request_checkpoint").wants_checkpoint = True

    def exploit(self, trial: Trial, donor: Trial, changes: Mapping[tuple[Any, ...], Any]) -> None:
        ruling, checkpoint = self._ruling_on(trial, "exploit"), donor._restore_point
        listed = [[list(path), value] for path, value in changes.items()]
        if checkpoint is None or donor is trial:
            raise ValueError(f"The donor must be another trial that has a checkpoint, and {donor.id} is not.")
        if not self._ledger.restore_config(donor):
            return
        if not is_plain(listed):
            raise TypeError(f"The changes to a configuration must be plain data, not {changes!r}.")
        lender = donor._number if checkpoint.lender is None else checkpoint.lender
        ruling.exploit = Exploit(
            donor, checkpoint._replace(lender=lender), pack_config(listed), len(donor.lineage)
        )

    def _ruling_on(self, trial: Trial, action: str) -> Ruling:
        if self._ruling is None or self._ruling.trial is not trial:
            raise ValueError(f"{action} is for the trial whose result on_trial_result is ruling on.")
        return self._ruling

    # For the core

    def _add_source(self, experiment: Experiment) -> None:
        if experiment.space is not None:
            seed, self._sources_seen = self.seed + self._sources_seen, self._sources_seen + 1
            experiment.searcher._start(experiment.space, seed, self.metric, self.mode)
            agenda = Agenda(experiment.searcher._point_trials(experiment.space))
            self._sources.append((experiment, seed, agenda))

    def _experiment_of(self, trial: Trial) -> Experiment:
        return self._experiments[trial._number]

    def _suggest(self) -> Record:
        experiment, seed, agenda = self._sources[0]
        space = experiment.space
        assert space is not None
        position, point = agenda.upcoming()
        config, draws = space.draw(
            experiment.searcher._suggest(space, seed, self._made, position), trial_seed(seed, self._made)
        )
        return self._introduce(Trial._plain(config, experiment.resources), None, {**draws, POINT_KEY: point})

    def _introduce(self, trial: Trial, experiment: Experiment | None, draws: dict[str, Any]) -> Record:
        self._ledger.expected, self._adding = trial, experiment
        exact = is_plain(trial.config)
        return ["trial", len(self._ledger.trials), pack_config(to_plain(trial.config)), exact, draws]

    def _observe(self, record: Record, trial: Trial) -> None:
        """Follow a record other than a result."""
        kind, number = record[0], trial._number
        was_paused = number in self._paused
        for members, status in ((self._paused, TrialStatus.PAUSED), (self._running, TrialStatus.RUNNING)):
            if trial.status is status:
                members[number] = trial
            else:
                members.pop(number, None)
        if kind == "trial":
            self._on_added(trial, record[4])
        elif kind in ("terminated", "error"):
            if was_paused:
                trial._cut_short = True
            self._experiments[number].searcher._on_trial_end(trial)
            self._call("on_trial_end", trial)
        elif kind == "paused":
            self._call("on_trial_pause", trial)
        elif kind == "attempt" and was_paused:
            self._call("on_trial_resume", trial)
        elif kind == "exploit":
            self._call("on_trial_exploit", trial, self._ledger.trials[record[2]])

    def _on_added(self, trial: Trial, draws: dict[str, Any]) -> None:
        self._experiments.append(self._adding or self._sources[0][0])
        if self._adding is None:
            self._made += 1
            self._sources[0][2].on_trial_added(draws)
            self._sources[0][0].searcher._on_trial_added(trial, draws)
        self._adding = None
        self._call("on_trial_add", trial)

    def _rule(self, trial: Trial, result: dict[str, Any]) -> Ruling:
        self._experiments[trial._number].searcher._on_trial_result(trial, result)
        ruling = self._ruling = Ruling(trial)
        try:
            decision = self._call("on_trial_result", trial, result)
        finally:
            self._ruling = None
        name = type(self._scheduler).__name__
        if decision not in _DECISIONS:
            raise TuneError(
                f"{name}.on_trial_result returned {decision!r}. It must return a tune.Decision: "
                "CONTINUE, PAUSE, STOP or NOOP."
            )
        if ruling.resources is not None and decision not in (Decision.PAUSE, Decision.STOP):
            raise TuneError(
                f"{name} changed the resources of running trial {trial.id}, so it must return PAUSE."
            )
        if decision == Decision.STOP and not self._scheduler._completes(result):
            trial._cut_short = True
        ruling.decision = decision
        return ruling

    def _choose(self) -> Trial | None:
        if not self._paused:
            return None
        chosen: Trial | None = self._call("choose_trial_to_run")
        return chosen if chosen is not None and chosen._number in self._paused else None

    def _call(self, hook: str, *args: Any) -> Any:
        try:
            return getattr(self._scheduler, hook)(self, *args)
        except Exception as error:
            about = f" on trial {args[0].id}" if args else ""
            raise TuneError(f"{type(self._scheduler).__name__}.{hook} raised {error!r}{about}.") from error


_DECISIONS = tuple(Decision)
