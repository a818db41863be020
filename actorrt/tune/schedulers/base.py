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
    CONTINUE = "CONTINUE"
    PAUSE = "PAUSE"
    STOP = "STOP"
    NOOP = "NOOP"


class ControllerView(Protocol):
    """What a scheduler may ask of the sweep."""

    @property
    def metric(self) -> str | None: ...

    @property
    def mode(self) -> Mode | None: ...

    @property
    def goal(self) -> Goal:
        """The objectives and the constraints. With several objectives, `metric` and `mode` are None."""

    @property
    def seed(self) -> int: ...

    @property
    def has_more_trials(self) -> bool:
        """Whether some trial is yet to be made."""

    @property
    def paused_trials(self) -> Collection[Trial]:
        """The paused trials, longest paused first."""

    @property
    def has_waiting(self) -> bool:
        """Whether some trial is queued, paused or yet to be made."""

    @property
    def total_resources(self) -> Mapping[str, float]: ...

    @property
    def node_resources(self) -> Sequence[Mapping[str, float]]:
        """The totals of each node."""

    @property
    def running_count(self) -> int: ...

    def live_resources(self) -> Mapping[str, float]:
        """What the running trials hold."""

    def get_trials(self) -> Sequence[Trial]: ...

    def is_stopping(self, trial: Trial) -> bool:
        """Whether it has been told to stop."""

    def is_pausing(self, trial: Trial) -> bool:
        """Whether it has been told to pause, and has yet to save."""

    def stop_trial(self, trial: Trial) -> None:
        """End a paused or running trial as TERMINATED."""

    def request_checkpoint(self, trial: Trial) -> None:
        """Inside `on_trial_result`: have a `Trainable` class save at this iteration."""

    def exploit(self, trial: Trial, donor: Trial, changes: Changes) -> None:
        """Inside `on_trial_result`: restart from the donor's checkpoint, with its config plus `changes`."""


class FIFOScheduler:
    """Runs every trial to its end, in order. Subclass it to stop or pause some.

    A resumed sweep calls the `on_*` hooks again for all that has happened, and ignores what they decide.
    So a scheduler's state must follow from those hooks alone.
    """

    _compares_trials = False  # Whether it needs the sweep's metric and mode.

    def on_trial_add(self, controller: ControllerView, trial: Trial) -> None:
        """A trial was made."""

    def on_trial_result(self, controller: ControllerView, trial: Trial, result: dict[str, Any]) -> Decision:
        return Decision.CONTINUE

    def on_trial_pause(self, controller: ControllerView, trial: Trial) -> None:
        """The trial has become PAUSED."""

    def on_trial_resume(self, controller: ControllerView, trial: Trial) -> None:
        """A paused trial was queued again."""

    def on_trial_exploit(self, controller: ControllerView, trial: Trial, donor: Trial) -> None:
        """The trial now goes on from the donor's checkpoint."""

    def on_trial_end(self, controller: ControllerView, trial: Trial) -> None:
        """The trial has ended or been cancelled. Unless it is TERMINATED, it may report again later."""

    def choose_trial_to_run(self, controller: ControllerView) -> Trial | None:
        """A paused trial to resume, or None for a new one if any remain. It must change no state."""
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
