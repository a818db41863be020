"""One trial of a sweep, as users and their schedulers see it."""

import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from actorrt.display import markup
from actorrt.errors import RemoteError
from actorrt.gang.bundles import Bundles, BundlesArgument, trial_bundles
from actorrt.gang.retention import Committed
from actorrt.storage.checkpoint import Checkpoint
from actorrt.storage.metrics import added_names
from actorrt.storage.run_folder import as_public
from actorrt.tune.trial_state import TrialState, TrialStatus, trial_folder


class Trial:
    """One configuration and what came of it.

    A sweep makes these. To run one of your own, give it to `TuneController.add_trial`.
    """

    def __init__(
        self,
        trainable: Any,
        *,
        config: Mapping[str, Any] | None = None,
        resources: BundlesArgument = None,
        stop: Mapping[str, float] | Callable[["Trial", dict[str, Any]], bool] | None = None,
    ) -> None:
        if not isinstance(config, Mapping | None):
            raise TypeError(f"config must be a dict, not {config!r}.")
        self._state = TrialState(dict(config or {}), trial_bundles(None, None, resources))
        self._trainable, self._stop = trainable, stop

    @property
    def id(self) -> str:
        return self._state.id

    @property
    def config(self) -> dict[str, Any]:
        return self._state.config

    @property
    def resources(self) -> Bundles:
        return self._state.resources

    @property
    def status(self) -> TrialStatus:
        return self._state.status

    @property
    def error(self) -> BaseException | None:
        return self._state.error

    @property
    def history(self) -> list[dict[str, Any]]:
        """One result for each iteration."""
        return self._state.history

    @property
    def lineage(self) -> list[dict[str, Any]]:
        """Each time that it took over another trial."""
        return self._state.lineage

    @property
    def inputs_version(self) -> int:
        """Of the sweep's inputs when it last ran. Each `resume="changed"` adds a version."""
        return self._state.inputs_version

    @property
    def last_result(self) -> dict[str, Any]:
        """The last report with the fields that actorrt adds; empty if there was none."""
        return self._state.last_result

    @property
    def last_values(self) -> dict[str, Any]:
        """The last value of each metric, from whichever report. Nested ones are named like `val/loss`."""
        return self._state.last_values

    @property
    def checkpoint(self) -> Checkpoint | None:
        """The latest checkpoint."""
        return self._public(self._state.restore_point)

    @property
    def best_checkpoint(self) -> Checkpoint | None:
        """The checkpoint with the best metric, never a NaN. With no metric, the latest."""
        return self._public(self._state.checkpoints.best)

    @property
    def path(self) -> Path | str:
        """The trial's folder. On remote storage, its URL."""
        return as_public(self._state.folder)

    def update_resources(self, bundles: BundlesArgument) -> None:
        """Set what it reserves from its next start. A scheduler may do so together with a PAUSE."""
        state, checked = self._state, trial_bundles(None, None, bundles)
        if state.change_resources is not None:
            state.change_resources(state, checked)
        elif state.run:
            raise ValueError(
                f"Trial {self.id} is a copy that follows its sweep. Its resources can be changed by a "
                "scheduler, or under a TuneController."
            )
        else:
            state.resources = checked

    def __repr__(self) -> str:
        return f"Trial(id={self.id!r}, status={self.status.value}, config={self.config!r})"

    def _repr_html_(self) -> str:
        result = self.last_values
        result.pop(added_names(result)[-1], None)  # Our timestamp.
        return markup.document(
            markup.paragraph(f"Trial {self.id or '(not in a sweep)'}: {self.status.value}"),
            markup.pairs("config", self.config),
            markup.pairs("last result", result),
            "" if self.error is None else markup.preformatted(_traceback(self.error)),
        )

    def _public(self, checkpoint: Committed | None) -> Checkpoint | None:
        if checkpoint is None:
            return None
        folder = trial_folder(self._state.run, self._state.holder_of(checkpoint))
        return Checkpoint(f"{folder}/{checkpoint.name}", metrics=checkpoint.result)


def trial_of(state: TrialState) -> Trial:
    trial = Trial.__new__(Trial)
    trial._state = state
    return trial


def state_of(trial: Trial) -> TrialState:
    return trial._state


def arguments_of(trial: Trial) -> tuple[Any, Any]:
    """The trainable and the stop rule of a trial that a user has made."""
    return trial._trainable, trial._stop


def _traceback(error: BaseException) -> str:
    if isinstance(error, RemoteError):
        return error.traceback or str(error)
    return "".join(traceback.format_exception(error))
