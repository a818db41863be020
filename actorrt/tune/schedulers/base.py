"""The base of all schedulers: their hooks, their decisions, and what they may ask of the sweep."""

from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum
from typing import Any, Protocol

from actorrt.gang.messages import NEVER
from actorrt.storage.metrics import Mode
from actorrt.tune.goal import Goal
from actorrt.tune.trial import Trial

Changes = Mapping[tuple[Any, ...], Any]  # From the keys that lead to a parameter, to its new value.


class Decision(StrEnum):
    """What a scheduler's `on_trial_result` tells a trial to do.

    Attributes:
        CONTINUE: Keep running.
        PAUSE: Pause at the next checkpoint, and release the trial's resources.
        STOP: End the trial as `TERMINATED`.
        NOOP: Keep running, as with `CONTINUE`.
    """

    CONTINUE = "CONTINUE"
    PAUSE = "PAUSE"
    STOP = "STOP"
    NOOP = "NOOP"


class ControllerView(Protocol):
    """The `controller` argument of a scheduler's methods, through which it reads and controls the sweep."""

    @property
    def metric(self) -> str | None:
        """The sweep's metric. It is `None` unless the sweep has exactly one objective."""

    @property
    def mode(self) -> Mode | None:
        """The sweep's mode. It is `None` unless the sweep has exactly one objective."""

    @property
    def goal(self) -> Goal:
        """The sweep's `objectives`, which map each metric to its mode, and its `constraints`."""

    @property
    def seed(self) -> int:
        """The seed of the search."""

    @property
    def has_more_trials(self) -> bool:
        """Whether the sweep has more trials to create."""

    @property
    def paused_trials(self) -> Collection[Trial]:
        """The paused trials, longest paused first."""

    @property
    def has_waiting(self) -> bool:
        """Whether any trial is queued, paused or not yet created."""

    @property
    def total_resources(self) -> Mapping[str, float]:
        """The cluster's total resources when the sweep started."""

    @property
    def node_resources(self) -> Sequence[Mapping[str, float]]:
        """Each node's total resources when the sweep started."""

    @property
    def running_count(self) -> int:
        """The number of running trials."""

    def live_resources(self) -> Mapping[str, float]:
        """Return the total resources that the running trials hold."""

    def get_trials(self) -> Sequence[Trial]:
        """Return the trials so far. Under `tune.run`, a finished trial keeps only its last results."""

    def is_stopping(self, trial: Trial) -> bool:
        """Return whether the trial has been told to stop."""

    def is_pausing(self, trial: Trial) -> bool:
        """Return whether the trial has been told to pause, and has not yet saved."""

    def stop_trial(self, trial: Trial) -> None:
        """End a paused or running trial as TERMINATED."""

    def request_checkpoint(self, trial: Trial) -> None:
        """Make a `Trainable` save now. Call it in `on_trial_result`, for the trial that reported."""

    def exploit(self, trial: Trial, donor: Trial, changes: Changes) -> None:
        """Restart a trial from the donor's checkpoint and config.

        Call it in `on_trial_result`, for the trial that reported.

        Args:
            trial: The trial to restart.
            donor: Another trial, which must have a checkpoint.
            changes: New values by the keys that lead to them, such as `{("optimizer", "lr"): 0.1}`.
        """


class FIFOScheduler:
    """The default scheduler, which runs every trial to its end. Subclass it to write your own.

    A resumed sweep calls the `on_*` methods again for every past event, in order, and ignores their
    decisions. So a scheduler's state must depend only on those calls. A retried trial reports the
    iterations after its checkpoint a second time. An exception in any method stops the sweep.

    Example:
        ```python
        class StopDiverged(tune.FIFOScheduler):
            def on_trial_result(self, controller, trial, result):
                return tune.Decision.STOP if result["loss"] > 100 else tune.Decision.CONTINUE
        ```
    """

    _compares_trials = False  # Whether it needs the sweep's metric and mode.

    def on_trial_add(self, controller: ControllerView, trial: Trial) -> None:
        """Called when a trial is created."""

    def on_trial_result(self, controller: ControllerView, trial: Trial, result: dict[str, Any]) -> Decision:
        """Called for each result. Return whether the trial continues, pauses or stops."""
        return Decision.CONTINUE

    def on_trial_pause(self, controller: ControllerView, trial: Trial) -> None:
        """Called when a trial has paused."""

    def on_trial_resume(self, controller: ControllerView, trial: Trial) -> None:
        """Called when a paused trial is queued again."""

    def on_trial_exploit(self, controller: ControllerView, trial: Trial, donor: Trial) -> None:
        """Called when a trial has taken the donor's checkpoint."""

    def on_trial_end(self, controller: ControllerView, trial: Trial) -> None:
        """Called when a trial ends or is cancelled. Unless it is TERMINATED, it may run again later."""

    def choose_trial_to_run(self, controller: ControllerView) -> Trial | None:
        """Return the paused trial to resume, or `None` to start a new trial.

        It is called when there is room for a trial, and must not change any state. By default, new trials
        come first, and then the trial that has been paused longest. If it returns `None` when no trial is
        running and none is left to create, the paused trials are ended.
        """
        return None if controller.has_more_trials else next(iter(controller.paused_trials), None)

    def _part_with_one_objective(self) -> str | None:
        """The name of this scheduler, or of one inside it, if that cannot rank by several objectives."""
        return type(self).__name__ if self._compares_trials else None

    def _completes(self, result: dict[str, Any]) -> bool:
        """Whether a STOP at this result means that the trial is done, rather than cut short."""
        return False

    def _next_decision(self, trial: Trial, iteration: int) -> int:
        """The next iteration at which the trial must wait for a decision. Until then it runs on."""
        return NEVER if type(self).on_trial_result is FIFOScheduler.on_trial_result else iteration + 1
