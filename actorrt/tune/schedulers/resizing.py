"""Changing what trials reserve while a sweep runs."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from actorrt.gang.bundles import trial_bundles
from actorrt.tune.schedulers.base import ControllerView, Decision, FIFOScheduler
from actorrt.tune.schedulers.timed import TimedScheduler, next_multiple
from actorrt.tune.trial import Trial

_Bundles = Sequence[Mapping[str, float]]
Allocate = Callable[[ControllerView, Trial, dict[str, Any]], _Bundles | Mapping[str, float] | None]


def share_idle_resources(controller: ControllerView, trial: Trial, result: dict[str, Any]) -> _Bundles | None:
    """Once no trial waits, grow the first bundle's CPUs and GPUs towards an equal share of the cluster."""
    if controller.has_waiting:
        return None
    first, *others = trial.resources
    grown, live = dict(first), controller.live_resources()
    for name in ("CPU", "GPU"):
        if not first.get(name):
            continue
        total, elsewhere = controller.total_resources.get(name, 0), sum(b.get(name, 0) for b in others)
        share = total / max(1, controller.running_count) - elsewhere
        within_reach = first[name] + total - live.get(name, 0)
        hosts = [node for node in controller.node_resources if all(node.get(k, 0) >= grown[k] for k in grown)]
        on_one_node = max((node[name] for node in hosts), default=0)
        grown[name] = max(first[name], float(math.floor(min(share, within_reach, on_one_node))))
    return [grown, *others]


class ResourceChangingScheduler(TimedScheduler):
    """A scheduler that restarts trials from a checkpoint with different resources.

    Args:
        scheduler: The scheduler that makes all other decisions. By default every trial runs to its end.
        allocate: A function of `(controller, trial, result)` that returns the trial's new bundles, or
            `None` for no change. The default waits until no trial is left to start. It then grows the CPUs
            and GPUs of each trial's first bundle towards an equal share of the cluster, up to the size of
            a node. It ignores `label_selector` and any other work on the cluster.
        interval: The time between calls of `allocate` for one trial.
        time_attr: The reported number that measures time, such as `"time_total_s"`. It must grow.

    Example:
        ```python
        scheduler = tune.ResourceChangingScheduler(tune.ASHA(max_t=27), interval=3)
        ```
    """

    def __init__(
        self,
        scheduler: FIFOScheduler | None = None,
        allocate: Allocate = share_idle_resources,
        *,
        interval: float = 1,
        time_attr: str = "training_iteration",
    ) -> None:
        if not isinstance(scheduler, FIFOScheduler | None):
            raise TypeError(f"scheduler must be an object such as tune.ASHA(max_t=10), not {scheduler!r}.")
        if not callable(allocate):
            raise TypeError(f"allocate must be a function of controller, trial and result, not {allocate!r}.")
        self.scheduler = scheduler or FIFOScheduler()
        self.interval = self._checked_above(0, "interval", interval)
        super().__init__(time_attr)
        self._allocate = allocate
        self._compares_trials = self.scheduler._compares_trials
        self._due_at: dict[str, float] = {}
        self._held: set[str] = set()  # Paused by the inner scheduler, which is told only of these pauses.
        self._resized: dict[str, Trial] = {}  # Paused only to change its resources.

    def on_trial_add(self, controller: ControllerView, trial: Trial) -> None:
        self.scheduler.on_trial_add(controller, trial)

    def on_trial_result(self, controller: ControllerView, trial: Trial, result: dict[str, Any]) -> Decision:
        decision = self.scheduler.on_trial_result(controller, trial, result)
        if decision == Decision.PAUSE:
            self._held.add(trial.id)
        if decision != Decision.STOP and super().on_trial_result(controller, trial, result) == Decision.PAUSE:
            return Decision.PAUSE
        return decision

    def on_trial_pause(self, controller: ControllerView, trial: Trial) -> None:
        if trial.id in self._held:
            self._held.remove(trial.id)
            self.scheduler.on_trial_pause(controller, trial)
        else:
            self._resized[trial.id] = trial

    def on_trial_resume(self, controller: ControllerView, trial: Trial) -> None:
        if self._resized.pop(trial.id, None) is None:
            self.scheduler.on_trial_resume(controller, trial)

    def on_trial_exploit(self, controller: ControllerView, trial: Trial, donor: Trial) -> None:
        self._forget(trial)
        self.scheduler.on_trial_exploit(controller, trial, donor)

    def on_trial_end(self, controller: ControllerView, trial: Trial) -> None:
        self._forget(trial)
        self.scheduler.on_trial_end(controller, trial)

    def choose_trial_to_run(self, controller: ControllerView) -> Trial | None:
        return next(iter(self._resized.values()), None) or self.scheduler.choose_trial_to_run(controller)

    def _due(self, trial: Trial) -> float:
        return self._due_at.get(trial.id, self.interval)

    def _part_with_one_objective(self) -> str | None:
        return self.scheduler._part_with_one_objective()

    def _completes(self, result: dict[str, Any]) -> bool:
        return self.scheduler._completes(result)

    def _decide(
        self, controller: ControllerView, trial: Trial, result: dict[str, Any], time: float
    ) -> Decision:
        self._due_at[trial.id] = next_multiple(time, self.interval)
        wanted = None if controller.is_pausing(trial) else self._allocate(controller, trial, result)
        if wanted is None or trial_bundles(None, None, wanted) == trial.resources:
            return Decision.CONTINUE
        trial.update_resources(wanted)
        return Decision.PAUSE

    def _forget(self, trial: Trial) -> None:
        self._held.discard(trial.id)
        self._resized.pop(trial.id, None)
        self._due_at.pop(trial.id, None)
