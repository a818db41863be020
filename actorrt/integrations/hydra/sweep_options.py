"""Turns the options of `hydra.sweeper` and `hydra.launcher` into the arguments of `tune.run`."""

import json
from collections.abc import Mapping
from typing import Any

from actorrt import tune
from actorrt._util.config_file import FileKind, parse_json
from actorrt.integrations.hydra.launcher import jobs_at_once
from actorrt.runs.arguments import whole_number
from actorrt.tune.files.search_options import read_scheduler
from actorrt.tune.search.searchers import Searcher

TRIALS_DEFAULT = 20
_MODES = {"minimize": "min", "maximize": "max"}


def run_arguments(options: Mapping[str, Any], launcher: Mapping[str, Any]) -> dict[str, Any]:
    sampler, trials, storage = options["sampler"], options["n_trials"], options["storage"]
    if sampler == "grid" and trials is not None:
        raise ValueError("A grid runs each combination once. Leave hydra.sweeper.n_trials out.")
    if trials not in (None, -1):
        whole_number("hydra.sweeper.n_trials", trials, 1)
    if str(storage).startswith(("sqlite", "mysql", "postgresql")) and "://" in storage:
        raise ValueError("hydra.sweeper.storage must be a folder or an S3 URL, not a database.")
    if not (isinstance(rate := options["max_failure_rate"], int | float) and 0 <= rate <= 1):
        raise ValueError(f"hydra.sweeper.max_failure_rate must be from 0 to 1, not {rate!r}.")
    limits = [
        jobs_at_once("hydra.sweeper.n_jobs", options["n_jobs"]),
        jobs_at_once("hydra.launcher.n_jobs", launcher["n_jobs"]),
    ]
    return {
        **_objective(options["metric"], options["direction"]),
        **{
            name: options[name]
            for name in ("constraints", "storage", "resume", "retry_errored", "time_budget")
        },
        **{name: launcher[name] for name in ("num_cpus", "num_gpus", "resources", "label_selector")},
        "num_samples": 1 if sampler == "grid" else trials or TRIALS_DEFAULT,
        "searcher": _searcher(sampler),
        "seed": sampler.get("seed") if isinstance(sampler, dict) else None,
        "scheduler": _scheduler(options["scheduler"]),
        "max_concurrent": min(filter(None, limits), default=None),
        "max_failures": whole_number("hydra.launcher.max_retries", launcher["max_retries"], -1),
        "trial_timeout": launcher["timeout"],
    }


def _objective(metric: Any, direction: Any) -> dict[str, Any]:
    directions = direction if isinstance(direction, list) else [direction]
    if not directions or any(str(it).lower() not in _MODES for it in directions):
        raise ValueError(f"hydra.sweeper.direction must be minimize or maximize, not {direction!r}.")
    modes = [_MODES[it.lower()] for it in directions]
    if metric is None:
        metric = [f"value_{index}" for index in range(len(modes))] if modes[1:] else "value"
    metrics = metric if isinstance(metric, list) else [metric]
    if len(metrics) != len(modes):
        raise ValueError(f"hydra.sweeper.metric needs one name for each direction, not {metric!r}.")
    return {"metric": metrics, "mode": modes} if modes[1:] else {"metric": metrics[0], "mode": modes[0]}


def _searcher(sampler: Any) -> Searcher:
    if sampler in ("random", "grid"):
        return tune.BasicVariantGenerator()
    if sampler in (None, "tpe") or (isinstance(sampler, dict) and sampler.keys() <= {"seed"}):
        sampler = None
    elif isinstance(sampler, str | dict):
        raise ValueError(
            "hydra.sweeper.sampler must be tpe, random, grid, or an Optuna sampler with its `_target_`, such "
            f"as optuna.samplers.TPESampler, not {sampler!r}."
        )
    try:
        return tune.OptunaSearch(sampler)
    except ImportError as error:
        raise ImportError(f"{error} Or set hydra.sweeper.sampler to random or grid.") from None


def _scheduler(scheduler: Any) -> Any:
    """It is written as in a sweep file, unless Hydra has made it from a `_target_`."""
    if not isinstance(scheduler, str | dict):
        return scheduler
    kind = FileKind("scheduler", "", ValueError)
    return read_scheduler(parse_json(json.dumps(scheduler), "hydra.sweeper.scheduler", kind))
