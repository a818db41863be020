"""Checking the arguments of `tune.run` in the caller, before anything is started."""

import copy
import os
from collections.abc import Mapping, Sequence
from typing import Any

from actorrt.actors.state.sending import Packer
from actorrt.gang.bundles import Bundles, BundlesArgument, trial_bundles
from actorrt.gang.program import Program, pack_command, pack_program
from actorrt.gang.topology import DistributedConfig
from actorrt.runs.arguments import Distributed, check_call, new_settings, whole_number
from actorrt.storage.checkpoint import CheckpointConfig
from actorrt.storage.metrics import Mode
from actorrt.tune.control.plan import ENDLESS, PENDING_TRIALS_MAX, Plan
from actorrt.tune.errors import TuneError
from actorrt.tune.goal import Constraints, Goal, checked_goal
from actorrt.tune.results import load
from actorrt.tune.schedulers import FIFOScheduler
from actorrt.tune.search.searchers import BasicVariantGenerator, Searcher
from actorrt.tune.search.space import Space
from actorrt.tune.trainable import as_function, resolve

PENDING_VARIABLE = "ACTORRT_MAX_PENDING_TRIALS"


def checked_trainable(trainable: Any, data: Mapping[str, Any] | None) -> Any:
    """The function or class that is meant, once it is known to take `data`."""
    trainable = resolve(trainable)
    function = trainable.function if isinstance(trainable, Distributed) else trainable
    check_call(function, data, "trainable")
    return trainable


def unpack_ranks(
    trainable: Any, num_cpus: float | None, num_gpus: float | None, resources: BundlesArgument
) -> tuple[Any, Bundles, DistributedConfig | None]:
    """The function or class, a trial's bundles, and its settings if it is distributed."""
    if not isinstance(trainable, Distributed):
        return trainable, trial_bundles(num_cpus, num_gpus, resources), None
    if num_cpus is not None or num_gpus or resources is not None:
        raise ValueError("Pass num_cpus, num_gpus and resources to train.distributed, not to the sweep.")
    return trainable.function, trainable.bundles, trainable.distributed


def program_of(
    trainable: Any, data: Mapping[str, Any] | None = None, packer: Packer | None = None
) -> Program:
    if words := getattr(trainable, "_command_words", None):
        return pack_command(trainable, words)
    if not isinstance(trainable, type):
        return pack_program(trainable, "the trainable", data=data, packer=packer)
    kind = f"{trainable.__module__}.{trainable.__qualname__}"
    program = pack_program(as_function(trainable), "the trainable", data=data, packer=packer)
    return program._replace(name=trainable.__name__, kind=kind, saves_on_request=True)


def settings_of(
    plan: Plan,
    searcher: Searcher,
    metric: str | Sequence[str] | None,
    mode: Mode | Sequence[Mode] | None,
    seed: int | None,
    checkpoints: CheckpointConfig | None,
    constraints: Constraints | None = None,
) -> dict[str, Any]:
    """What `run.json` holds."""
    goal = checked_goal(metric, mode, constraints)
    _check_algorithms(goal, plan.scheduler, searcher)
    if plan.space:
        searcher._check(plan.space, goal)
    common = new_settings(checkpoints, *goal.only_objective)
    if goal.has_several and checkpoints and checkpoints.num_to_keep_in_all and not checkpoints.metric:
        raise ValueError(
            "With several objectives, num_to_keep_in_all cannot tell which checkpoints are best. "
            "Give the CheckpointConfig a metric and a mode of its own, or use num_to_keep."
        )
    return {
        **common,
        "space": plan.space.description if plan.space else {},
        "parameters": plan.space.parameters if plan.space else [],
        **goal.as_settings(),
        "seed": None if seed is None else whole_number("seed", seed),
        "seeds_trials": seed is not None,
        "resources": plan.resources,
    }


def sample_count(num_samples: Any) -> int:
    if (count := whole_number("num_samples", num_samples)) < 1 and count != ENDLESS:
        raise ValueError(f"num_samples must be at least 1, or -1 for no limit, not {num_samples!r}.")
    return count


def pending_limit(given: int | None, searcher: Searcher) -> int:
    if given is not None:
        return whole_number("max_pending_trials", given, 1)
    text = os.environ.get(PENDING_VARIABLE, "").strip()
    if text and not (text.isdecimal() and int(text)):
        raise ValueError(f"{PENDING_VARIABLE} must be a whole number from 1, not {text!r}.")
    return int(text) if text else searcher._max_pending or PENDING_TRIALS_MAX


def _check_algorithms(goal: Goal, scheduler: FIFOScheduler, searcher: Searcher) -> None:
    for algorithm in (scheduler, searcher):
        if not goal.objectives and algorithm._compares_trials:
            raise ValueError(f"{type(algorithm).__name__} compares trials, so it needs `metric` and `mode`.")
    if goal.has_several and (name := scheduler._part_with_one_objective()):
        raise ValueError(f"{name} ranks trials by one metric. With several objectives, use tune.ASHA.")


def scheduler_or_default(scheduler: object) -> FIFOScheduler:
    if scheduler is not None and not isinstance(scheduler, FIFOScheduler):
        raise TypeError(f"scheduler must be an object such as tune.ASHA(max_t=10), not {scheduler!r}.")
    return FIFOScheduler() if scheduler is None else scheduler


def searcher_or_default(searcher: object) -> Searcher:
    if searcher is not None and not isinstance(searcher, Searcher):
        raise TypeError(
            f"searcher must be tune.BasicVariantGenerator() or tune.OptunaSearch(), not {searcher!r}."
        )
    return BasicVariantGenerator() if searcher is None else searcher


def searcher_for_resume(searcher: Searcher, space: Space, run: str) -> Searcher:
    """A copy without the first points that the sweep in `run` has tried and the space no longer has."""

    def earlier_configs() -> list[dict[str, Any]]:
        try:
            return [trial.config for trial in load(run)]
        except TuneError:  # There is no such sweep yet.
            return []

    searcher = copy.copy(searcher)
    searcher._points = searcher._points.still_wanted(space, earlier_configs)
    return searcher
