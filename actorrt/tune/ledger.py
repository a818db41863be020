"""The trials of a sweep as a function of its journal. Controller, caller and `load` all fold records here.

docs/run-format.md lists the records. Changing their meaning takes a new `RECORDS_VERSION`.
"""

from collections.abc import Sequence
from typing import Any

from actorrt.errors import RemoteError
from actorrt.gang.retention import Committed
from actorrt.storage.checkpoint import CheckpointConfig
from actorrt.storage.metrics import Mode
from actorrt.tune.configs import unpack_config
from actorrt.tune.errors import TuneError
from actorrt.tune.search import trial_seed
from actorrt.tune.space import Draws, Space
from actorrt.tune.trial import Trial, TrialStatus

RUN_KIND = "sweep"
RECORDS_VERSION = 1

Record = list[Any]


class Ledger:
    def __init__(self, run: str, settings: dict[str, Any], space: Space | None = None) -> None:
        """Without `space`, values in a configuration that are not plain data are only described."""
        self.run = run
        self.seed: int = settings["seed"]
        self.metric: str | None = settings["metric"]
        self.mode: Mode | None = settings["mode"]
        self.trials: list[Trial] = []
        self._retention = CheckpointConfig(**settings["checkpoints"])
        self._space = space

    def get_trials(self) -> Sequence[Trial]:
        return self.trials

    def apply(self, record: Record) -> Trial | None:
        """Fold in one record, and return the trial that it is about."""
        match record:
            case ["result", number, result]:
                trial: Trial = self.trials[number]
                trial.history.append(result)
                return trial
            case ["trial", number, config, exact, draws]:
                return self._add_trial(number, config, exact, draws)
            case ["open", _, _]:
                return None
        trial = self.trials[record[1]]
        self._update(trial, record)
        return trial

    def _add_trial(self, number: int, packed_config: bytes, exact: bool, draws: Draws) -> Trial:
        assert number == len(self.trials)
        if exact or self._space is None:
            config = unpack_config(packed_config)
        else:
            config = self._space.rebuild(draws, trial_seed(self.seed, number))
        self.trials.append(Trial(run=self.run, number=number, config=config, retention=self._retention))
        return self.trials[number]

    def _update(self, trial: Trial, record: Record) -> None:
        match record:
            case ["attempt", _, generation, iteration]:
                trial.status, trial._generation = TrialStatus.PENDING, generation
                del trial.history[iteration:]
            case ["running", _]:
                trial.status = TrialStatus.RUNNING
            case ["checkpoint", _, name, iteration]:
                trial._checkpoints.register(Committed(name, iteration, trial.history[iteration - 1]))
            case ["discard", _, names]:
                for name in names:
                    trial._checkpoints.forget(name)
            case ["stop", _, iteration, saved_iteration]:
                trial._stop = (iteration, saved_iteration)
            case ["retry", *_]:
                trial.status = TrialStatus.PENDING
                trial._failures += 1
            case ["interrupted", _]:
                trial.status = TrialStatus.PENDING
            case ["terminated", _]:
                trial.status = TrialStatus.TERMINATED
            case ["error", _, type_name, message, traceback]:
                trial.status, trial.error = TrialStatus.ERROR, RemoteError(type_name, message, traceback)
            case _:
                raise TuneError(f"The journal of {self.run} has an unknown {record[0]!r} record.")
