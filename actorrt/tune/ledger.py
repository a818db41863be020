"""The trials of a sweep as a function of its journal."""

import contextlib
import dataclasses
import functools
import operator
from typing import Any

from actorrt.errors import RemoteError
from actorrt.gang.bundles import Bundles
from actorrt.gang.retention import Committed
from actorrt.runs.causes import Fault
from actorrt.runs.configs import to_plain, unpack_config
from actorrt.runs.inputs.parts import Fingerprint
from actorrt.runs.ledger import Ledger
from actorrt.runs.records import InputsTaken, Record, Reported, Settings
from actorrt.tune import records as r
from actorrt.tune.errors import TuneError
from actorrt.tune.goal import checked_goal
from actorrt.tune.inputs import changes_of, of_the_space, option_digests
from actorrt.tune.search.matching import Matcher
from actorrt.tune.search.searchers import trial_seed
from actorrt.tune.search.space import Space
from actorrt.tune.trial import Trial, state_of, trial_of
from actorrt.tune.trial_state import TrialState, TrialStatus


class SweepLedger(Ledger):
    def __init__(
        self,
        run: str,
        settings: Settings,
        space: Space | None = None,
        resources: Bundles | None = None,
        inputs: Fingerprint | None = None,
    ) -> None:
        """Without `space`, values in a configuration that are not plain data are only described.

        So are those that the space of these `inputs` does not have, or may have in another form.
        """
        super().__init__(run, settings)
        self.seed: int = settings["seed"]
        self.goal = checked_goal(settings["metric"], settings["mode"], settings.get("constraints"))
        self.metric, self.mode = self.goal.only_objective
        self.states: list[TrialState] = []
        self.trials: list[Trial] = []  # The same, as users see them.
        self.by_status: dict[TrialStatus, dict[int, TrialState]] = {status: {} for status in TrialStatus}
        self.exploits: list[dict[str, Any]] = []
        self.inputs_version = 1
        self.revision = 0  # Counts the records that are about a trial.
        self.expected: Trial | None = None  # The object that the next `TrialAdded` is about, if one exists.
        self.resources = resources or settings.get("resources") or [{"CPU": 1.0}]
        self._space = space
        self._present_inputs = inputs
        self._matcher: Matcher | None = None  # While the records are of another space than the present one.
        self._has_same_objects = True  # Whether that space differs only in its ranges and lists of options.

    @property
    def count_tried(self) -> int:
        """How many trials there are, without the last ones if they only wait and have no outcome."""
        count = len(self.states)
        while count and self.states[count - 1].is_only_queued:
            count -= 1
        return count

    @property
    def count_shown(self) -> int:
        """An endless sweep draws trials ahead. Once it has finished, only a resume has a use for those."""
        return self.count_tried if self.planned < 0 and self.outcome == "finished" else len(self.states)

    def trial_in(self, record: Record) -> TrialState | None:
        """The trial that a record is about."""
        key = getattr(record, "key", None)
        return None if key is None else self.states[key]

    def apply(self, record: Record) -> None:
        trial: TrialState | None
        if type(record) is Reported:
            self.add_results(record.key, [record.result])
            return
        if type(record) is r.TrialAdded:
            trial = self._add_trial(*record[:4])
        elif trial := self.trial_in(record):
            del self.by_status[trial.status][trial.number]
            self._update(trial, record)
            self.by_status[trial.status][trial.number] = trial
        elif type(record) is r.RetentionChanged:
            self.retention = dataclasses.replace(self.retention, **record._asdict())
            for trial in self.states:
                trial.checkpoints.config = self.retention
            return
        else:
            if isinstance(record, InputsTaken):
                self._take_inputs(record)
            super().apply(record)
            return
        self.revision = trial.revision = self.revision + 1

    def add_results(self, key: int, results: list[dict[str, Any]]) -> None:
        """Apply a `Reported` record for each."""
        trial = self.states[key]
        trial.history += results
        for result in results:
            self._note_result(result)
        self.revision = trial.revision = self.revision + len(results)

    def restore_config(self, trial: TrialState) -> bool:
        """Rebuild a config that is only described, if this space gives the same. True if it can run."""
        if trial.draws is not None and self._space is not None:
            with contextlib.suppress(TuneError, LookupError, TypeError):
                config = self._space.rebuild(trial.draws, trial_seed(self.seed, trial.number))
                if to_plain(config) == trial.config:
                    trial.config, trial.draws = config, None
        return trial.draws is None

    def _take_inputs(self, record: InputsTaken) -> None:
        self.inputs_version += bool(record.changes)
        then, now = record.parts, self._present_inputs
        self._matcher, self._has_same_objects = None, True
        if self._space is not None and now and of_the_space(then) != of_the_space(now):
            self._matcher = Matcher(self._space, option_digests(then), option_digests(now))
            self._has_same_objects = not changes_of(of_the_space(then), of_the_space(now))

    def _add_trial(
        self, number: int, packed_config: bytes, is_exact: bool, draws: dict[str, Any]
    ) -> TrialState:
        assert number == len(self.states)
        public, self.expected = self.expected, None
        if public is None:
            if is_exact or self._space is None or self._matcher:
                config = unpack_config(packed_config)
            else:
                config = self._space.rebuild(draws, trial_seed(self.seed, number))
            public = trial_of(TrialState(config, self.resources))
        trial = state_of(public)
        trial.enrol(self.run, number, self.retention)
        if self._matcher:
            trial.matched_draws = self._matcher.draws_of(trial.config, draws)
            trial.draws = None if is_exact else trial.matched_draws
            if self._has_same_objects:
                self.restore_config(trial)
        if self.inputs_version > 1:
            trial.inputs_version = self.inputs_version
        self.states.append(trial)
        self.trials.append(public)
        self.by_status[trial.status][number] = trial
        return trial

    def _update(self, trial: TrialState, record: Record) -> None:
        match record:
            case r.TrialQueued(_, generation, iteration):
                trial.status, trial.generation, trial.ended_s = TrialStatus.PENDING, generation, None
                del trial.history[iteration:]
                self.held.pop(trial.number, None)
                if len(self.inputs) > 1:
                    trial.inputs_version = self.inputs_version
                    if self._has_same_objects:
                        self.restore_config(trial)
            case r.TrialStarted(_, time_s):
                trial.status, trial.started_s, trial.ended_s = TrialStatus.RUNNING, time_s, None
            case r.TrialPruned():
                trial.is_cut_short = True
            case r.TrialTerminated(_, time_s):
                trial.note_end(time_s)
                trial.status = TrialStatus.TERMINATED
                self.held.pop(trial.number, None)
            case r.TrialSaved(_, name, iteration):
                trial.checkpoints.register(Committed(name, iteration, trial.history[iteration - 1]))
                self._return_loan(trial)
            case r.TrialCheckpointsDiscarded(_, names):
                trial.abandoned = tuple(name for name in trial.abandoned if name not in names)
                for name in trial.checkpoints.kept.keys() & names:
                    trial.checkpoints.forget(name)
            case r.StopDecided(_, iteration, saved_iteration):
                trial.stop, trial.pause = (iteration, saved_iteration), None
            case r.PauseDecided(_, iteration, resources):
                trial.pause = (iteration, resources)
            case r.TrialPaused():
                assert trial.pause is not None
                trial.resources = trial.pause[1] or trial.resources
                trial.status, trial.pause = TrialStatus.PAUSED, None
            case r.TrialResized(_, bundles):
                trial.resources = bundles
            case r.TrialExploited(_, donor, lender, name, iteration, result, changes):
                self._exploit(trial, self.states[donor], Committed(name, iteration, result, lender), changes)
            case r.TrialRetried(_, type_name, message, traceback, time_s):
                trial.note_failure(Fault(trial.id, type_name, message, traceback, time_s))
                trial.status, trial.failures = TrialStatus.PENDING, trial.failures + 1
            case r.TrialFailed(_, type_name, message, traceback, time_s):
                trial.note_failure(Fault(trial.id, type_name, message, traceback, time_s))
                trial.status, trial.error = TrialStatus.ERROR, RemoteError(type_name, message, traceback)
            case r.TrialInterrupted():
                trial.status = TrialStatus.PENDING
            case r.TrialCancelled():
                trial.status, trial.is_cancelled, trial.pause = TrialStatus.PAUSED, True, None
            case r.TrialRevived():
                trial.status, trial.is_cancelled = TrialStatus.PENDING, False
                trial.error, trial.failures = None, 0

    def _exploit(
        self, trial: TrialState, donor: TrialState, checkpoint: Committed, packed_changes: bytes
    ) -> None:
        """The trial becomes a branch of the donor. Its own checkpoints belong to a line that has ended."""
        if not 0 < checkpoint.iteration <= self.result_count:
            raise ValueError(f"no trial has reached iteration {checkpoint.iteration}")
        changes = {tuple(path): value for path, value in unpack_config(packed_changes)}
        entry = {"iteration": len(trial.history), "donor": donor.id, "donor_iteration": checkpoint.iteration}
        trial.lineage.append({**entry, "changes": {"/".join(map(str, k)): v for k, v in changes.items()}})
        replaced = {"/".join(map(str, path)): _value_at(donor.config, path) for path in changes}
        self.exploits.append({"trial": trial.id, **trial.lineage[-1], "replaced": replaced})
        config = donor.config
        for path, value in changes.items():
            config = _with_value(config, path, value)
        trial.config = dict(config)
        trial.draws = donor.draws
        earlier = donor.history[: checkpoint.iteration - 1]
        # A controller keeps only the last result of a finished donor, and needs only the right length.
        trial.history[:] = earlier + [checkpoint.result] * (checkpoint.iteration - len(earlier))
        trial.abandoned += tuple(trial.checkpoints.kept)
        trial.checkpoints.kept.clear()
        self._return_loan(trial)
        assert checkpoint.lender is not None
        self.states[checkpoint.lender].lent += (checkpoint.name,)
        trial.borrowed, trial.status = checkpoint, TrialStatus.PENDING
        trial.stop = trial.pause = None
        self.held.pop(trial.number, None)

    def _return_loan(self, trial: TrialState) -> None:
        if (borrowed := trial.borrowed) and borrowed.lender is not None:
            lender, trial.borrowed = self.states[borrowed.lender], None
            position = lender.lent.index(borrowed.name)
            lender.lent = lender.lent[:position] + lender.lent[position + 1 :]


def _value_at(node: Any, path: tuple[Any, ...]) -> Any:
    """One entry of a nested configuration, or None."""
    try:
        return functools.reduce(operator.getitem, path, node)
    except (LookupError, TypeError):
        return None


def _with_value(node: Any, path: tuple[Any, ...], value: Any) -> Any:
    """A copy of a nested configuration with one entry set."""
    if not path:
        return value
    if isinstance(node, dict):
        return {**node, path[0]: _with_value(node.get(path[0], {}), path[1:], value)}
    items = list(node)
    items[path[0]] = _with_value(items[path[0]], path[1:], value)
    return type(node)(*items) if hasattr(node, "_fields") else type(node)(items)
