"""The trials of a sweep as a function of its journal. Controller, caller and `load` all fold records here.

docs/run-format.md lists the records. Changing their meaning takes a new `RECORDS_VERSION`.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

from actorrt.errors import RemoteError
from actorrt.gang.retention import Committed
from actorrt.runs.configs import to_plain, unpack_config
from actorrt.runs.inputs.parts import Fingerprint
from actorrt.runs.opening import Record
from actorrt.storage.checkpoint import CheckpointConfig
from actorrt.storage.metrics import Mode, check_mode
from actorrt.tune.errors import TuneError
from actorrt.tune.inputs import of_the_space
from actorrt.tune.search.searchers import trial_seed
from actorrt.tune.search.space import Draws, Space
from actorrt.tune.trial import Trial, TrialStatus

RECORDS_VERSION = 1


class Ledger:
    def __init__(
        self,
        run: str,
        settings: dict[str, Any],
        space: Space | None = None,
        resources: list[dict[str, float]] | None = None,
        inputs: Fingerprint | None = None,
    ) -> None:
        """Without `space`, values in a configuration that are not plain data are only described.

        So are those of trials that were drawn from another space than that of these `inputs`.
        """
        self.run = run
        self.seed: int = settings["seed"]
        self.metric: str | None = settings["metric"]
        self.mode: Mode | None = settings["mode"]
        check_mode(self.mode)
        if not isinstance(self.metric, str | None):
            raise TypeError(f"metric must be a name, not {self.metric!r}")
        self.trials: list[Trial] = []
        self.retention = CheckpointConfig(**settings["checkpoints"])
        self.expected: Trial | None = None  # The object that the next "trial" record is about, if one exists.
        self._resources = resources or settings.get("resources") or [{"CPU": 1.0}]
        self.inputs: list[Fingerprint] = []  # Each version.
        self._space = space
        self._space_parts = inputs and of_the_space(inputs)
        self._is_in_another_space = False
        self._result_count = 0

    def get_trials(self) -> Sequence[Trial]:
        return self.trials

    def apply(self, record: Record) -> Trial | None:
        """Fold in one record, and return the trial that it is about."""
        match record:
            case ["result", number, result]:
                trial: Trial = self.trials[number]
                trial.history.append(result)
                self._result_count += 1
                return trial
            case ["trial", number, config, exact, draws]:
                return self._add_trial(number, config, exact, draws)
            case ["inputs", inputs]:
                self.inputs.append(inputs)
                self._is_in_another_space = self._space_parts not in (None, of_the_space(inputs))
                return None
            case ["open", _, _]:
                return None
        trial = self.trials[record[1]]
        self._update(trial, record)
        return trial

    def restore_config(self, trial: Trial) -> bool:
        """Whether it has a config to run with. One of another space must look the same in this one."""
        if trial._draws is not None and self._space is not None:
            with contextlib.suppress(TuneError, LookupError, TypeError):
                config = self._space.rebuild(trial._draws, trial_seed(self.seed, trial._number))
                if to_plain(config) == trial.config:
                    trial.config, trial._draws = config, None
        return trial._draws is None

    def _add_trial(self, number: int, packed_config: bytes, exact: bool, draws: Draws) -> Trial:
        assert number == len(self.trials)
        trial, self.expected = self.expected, None
        if trial is None:
            if exact or self._space is None or self._is_in_another_space:
                config = unpack_config(packed_config)
            else:
                config = self._space.rebuild(draws, trial_seed(self.seed, number))
            trial = Trial._plain(config, self._resources)
        trial._enrol(self.run, number, self.retention)
        if self._is_in_another_space:
            trial._is_of_another_space, trial._draws = True, None if exact else draws
        if len(self.inputs) > 1:
            trial.inputs_version = len(self.inputs)
        self.trials.append(trial)
        return trial

    def _update(self, trial: Trial, record: Record) -> None:
        match record:
            case ["attempt", _, generation, iteration]:
                trial.status, trial._generation = TrialStatus.PENDING, generation
                del trial.history[iteration:]
                if len(self.inputs) > 1:
                    trial.inputs_version = len(self.inputs)
                    if not self._is_in_another_space:
                        self.restore_config(trial)
            case ["running", _]:
                trial.status = TrialStatus.RUNNING
            case ["terminated", _]:
                trial.status = TrialStatus.TERMINATED
            case ["checkpoint", _, name, iteration]:
                trial._checkpoints.register(Committed(name, iteration, trial.history[iteration - 1]))
                self._return_loan(trial)
            case ["discard", _, names]:
                trial._abandoned = tuple(name for name in trial._abandoned if name not in names)
                for name in trial._checkpoints.kept.keys() & names:
                    trial._checkpoints.forget(name)
            case ["stop", _, iteration, saved_iteration]:
                trial._stop, trial._pause = (iteration, saved_iteration), None
            case ["pause", _, iteration, resources]:
                trial._pause = (iteration, resources)
            case ["paused", _]:
                assert trial._pause is not None
                trial.resources = trial._pause[1] or trial.resources
                trial.status, trial._pause = TrialStatus.PAUSED, None
            case ["resources", _, resources]:
                trial.resources = resources
            case ["exploit", _, donor, lender, name, iteration, result, changes]:
                self._exploit(trial, self.trials[donor], Committed(name, iteration, result, lender), changes)
            case ["retry", *_]:
                trial.status = TrialStatus.PENDING
                trial._failures += 1
            case ["interrupted", _]:
                trial.status = TrialStatus.PENDING
            case ["revived", _]:
                trial.status, trial.error, trial._failures = TrialStatus.PENDING, None, 0
            case ["error", _, type_name, message, traceback]:
                trial.status, trial.error = TrialStatus.ERROR, RemoteError(type_name, message, traceback)
            case _:
                raise TuneError(f"The journal of {self.run} has an unknown {record[0]!r} record.")

    def _exploit(self, trial: Trial, donor: Trial, checkpoint: Committed, packed_changes: bytes) -> None:
        """The trial becomes a branch of the donor. Its own checkpoints belong to a line that has ended."""
        if not 0 < checkpoint.iteration <= self._result_count:
            raise ValueError(f"no trial has reached iteration {checkpoint.iteration}")
        changes = {tuple(path): value for path, value in unpack_config(packed_changes)}
        entry = {"iteration": len(trial.history), "donor": donor.id, "donor_iteration": checkpoint.iteration}
        trial.lineage.append({**entry, "changes": {"/".join(map(str, k)): v for k, v in changes.items()}})
        config = donor.config
        for path, value in changes.items():
            config = _with_value(config, path, value)
        trial.config = dict(config)
        trial._draws = donor._draws
        earlier = donor.history[: checkpoint.iteration - 1]
        # A controller keeps only the last result of a finished donor, and needs only the right length.
        trial.history[:] = earlier + [checkpoint.result] * (checkpoint.iteration - len(earlier))
        trial._abandoned += tuple(trial._checkpoints.kept)
        trial._checkpoints.kept.clear()
        self._return_loan(trial)
        assert checkpoint.lender is not None
        self.trials[checkpoint.lender]._lent += (checkpoint.name,)
        trial._borrowed, trial.status = checkpoint, TrialStatus.PENDING
        trial._stop = trial._pause = None

    def _return_loan(self, trial: Trial) -> None:
        if (borrowed := trial._borrowed) and borrowed.lender is not None:
            lender, trial._borrowed = self.trials[borrowed.lender], None
            position = lender._lent.index(borrowed.name)
            lender._lent = lender._lent[:position] + lender._lent[position + 1 :]


def _with_value(node: Any, path: tuple[Any, ...], value: Any) -> Any:
    """A copy of a nested configuration with one entry set."""
    if not path:
        return value
    if isinstance(node, dict):
        return {**node, path[0]: _with_value(node.get(path[0], {}), path[1:], value)}
    items = list(node)
    items[path[0]] = _with_value(items[path[0]], path[1:], value)
    return type(node)(*items) if hasattr(node, "_fields") else type(node)(items)
