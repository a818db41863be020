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
    """One run of the trainable with one config, and its results.

    A sweep creates its trials. Create one yourself only to pass it to `TuneController.add_trial`.

    Args:
        trainable: A function of a config, a `Trainable` subclass or a registered name.
        config: The config that the trainable is given.
        resources: The resources to reserve, or a list of bundles. The default is 1 CPU.
        stop: When to stop the trial, as in `tune.run`.

    Example:
        ```python
        trial = tune.Trial(lambda config: {"loss": config["lr"]}, config={"lr": 0.1})
        print(trial.config, trial.status)
        ```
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
        """The trial's number as text, such as `"00017"`. It is empty until the trial joins a sweep."""
        return self._state.id

    @property
    def config(self) -> dict[str, Any]:
        """The parameters that the trainable is given."""
        return self._state.config

    @property
    def resources(self) -> Bundles:
        """The bundles that the trial reserves."""
        return self._state.resources

    @property
    def status(self) -> TrialStatus:
        """Whether the trial is queued, running, paused or has ended."""
        return self._state.status

    @property
    def error(self) -> BaseException | None:
        """The exception that failed the trial, or `None`."""
        return self._state.error

    @property
    def history(self) -> list[dict[str, Any]]:
        """The trial's results, one for each iteration."""
        return self._state.history

    @property
    def lineage(self) -> list[dict[str, Any]]:
        """Each time that population-based training replaced this trial with a copy of another.

        Each entry is a dict with `iteration`, `donor`, `donor_iteration` and `changes`.
        """
        return self._state.lineage

    @property
    def inputs_version(self) -> int:
        """The version of the sweep's inputs that the trial last ran with.

        Versions count from 1. A resume that accepts changes with `resume="changed"` adds one.
        """
        return self._state.inputs_version

    @property
    def last_result(self) -> dict[str, Any]:
        """The last reported metrics, with the fields that actorrt adds, or `{}` before any report."""
        return self._state.last_result

    @property
    def last_values(self) -> dict[str, Any]:
        """The last value of each metric, even if later reports did not include that metric.

        Nested metrics have names such as `val/loss`.
        """
        return self._state.last_values

    @property
    def checkpoint(self) -> Checkpoint | None:
        """The latest checkpoint, or `None`."""
        return self._public(self._state.restore_point)

    @property
    def best_checkpoint(self) -> Checkpoint | None:
        """The checkpoint with the best metric that is not NaN. Without a metric, the latest one."""
        return self._public(self._state.checkpoints.best)

    @property
    def path(self) -> Path | str:
        """The trial's folder. On remote storage, its URL."""
        return as_public(self._state.folder)

    def update_resources(self, bundles: BundlesArgument) -> None:
        """Change the resources that the trial reserves the next time it starts.

        Call this on a paused trial of a `TuneController`, or in a scheduler's `on_trial_result`, which
        must then return `Decision.PAUSE`.

        Args:
            bundles: A dict of resources, or a list of such dicts.

        Raises:
            ValueError: The trial is running or queued, or comes from the results of `tune.run`.
        """
        state, checked = self._state, trial_bundles(None, None, bundles)
        if state.change_resources is not None:
            state.change_resources(state, checked)
        elif state.run:
            raise ValueError(
                f"Trial {self.id} is a read-only copy. Its resources can only be changed by a "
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
