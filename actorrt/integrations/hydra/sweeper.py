"""`hydra/sweeper=actorrt`: runs an app's jobs as the trials of `tune.run`."""

import asyncio
import itertools
import logging
import math
import os
import re
import shlex
import sys
from collections.abc import Mapping
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import CompactHydraException
from omegaconf import OmegaConf

from actorrt import tune
from actorrt.display.progress import ResumeCommand, resume_command
from actorrt.errors import ActorrtError
from actorrt.integrations.hydra.app import App
from actorrt.integrations.hydra.grammar import SweptOverrides
from actorrt.integrations.hydra.launcher import join_cluster
from actorrt.integrations.hydra.pinned_configs import PinnedLoader
from actorrt.integrations.hydra.sweep_options import run_arguments
from actorrt.integrations.hydra.trial import Trainable
from actorrt.runs.arguments import new_name
from actorrt.storage.metrics import ADDED_FIELDS, find_metric
from actorrt.tune.errors import GaveUp
from actorrt.tune.files.command_line import as_override
from actorrt.tune.results import winners

log = logging.getLogger(__name__)

_COMBINATIONS_MAX = 64  # Of config groups that are composed beforehand. Each takes about a tenth of a second.
_RETRY = "hydra.sweeper.retry_errored=true"


def sweep(
    app: App, options: Mapping[str, Any], launcher: Mapping[str, Any], arguments: list[str]
) -> tune.Results:
    """Hydra shows a `CompactHydraException` without a traceback."""
    try:
        settings = run_arguments(options, launcher)
    except (TypeError, ValueError, ImportError) as error:
        raise CompactHydraException(str(error)) from None
    folder = app.begin_sweep()
    name = str(options["study_name"] or new_name(app.config.hydra.job.name))
    resume_command.set(ResumeCommand(again := _command_to_resume(name, folder), os.getcwd(), _RETRY))
    metrics = settings["metric"] if isinstance(settings["metric"], list) else [settings["metric"]]
    is_grid = options["sampler"] == "grid"
    lines = [*(f"{key}={value}" for key, value in (options["params"] or {}).items()), *arguments]
    try:
        overrides = SweptOverrides(OverridesParser.create(app.loader).parse_overrides(lines), is_grid=is_grid)
        trainable = Trainable(app, overrides, metrics, _pin_configs(app, overrides))
        OmegaConf.save(app.config, os.path.join(folder, "multirun.yaml"))
        log.info(f"Study name: {name}. Its jobs write to {folder}")
        join_cluster(launcher)
        check = _ObjectiveCheck(metrics, settings)
        results = asyncio.run(tune.run(trainable, overrides.space, name=name, callbacks=[check], **settings))
        _conclude(results, metrics, overrides, folder, needs_best=check.is_needed)
    except KeyboardInterrupt:
        raise SystemExit(130) from None  # A traceback would bury the command that resumes.
    except GaveUp as error:
        why = str(error).partition("\n")[0]  # The failure itself was shown when it came.
        raise CompactHydraException(f"{why} To go on after a fix: {again} {_RETRY}") from None
    except ActorrtError as error:
        raise CompactHydraException(
            re.sub(r'resume="(\w+)"', r"hydra.sweeper.resume=\1", str(error))
        ) from None
    ended = sum(trial.status in (tune.TrialStatus.TERMINATED, tune.TrialStatus.ERROR) for trial in results)
    if len(results.errors) > options["max_failure_rate"] * ended:
        raise CompactHydraException(
            f"{len(results.errors)} of {ended} jobs failed, which is more than "
            f"hydra.sweeper.max_failure_rate allows. To run them again: {again} {_RETRY}"
        )
    return results


def _command_to_resume(name: str, folder: str) -> str:
    added = {"hydra.sweeper.study_name": name, "hydra.sweep.dir": folder}
    dropped = (*added, "hydra.sweeper.resume", "hydra.sweeper.retry_errored")
    words = [os.path.basename(sys.orig_argv[0]), *sys.orig_argv[1:]]
    # Hydra takes overrides only side by side.
    end = max((at + 1 for at, word in enumerate(words) if re.match(r"[^-].*=", word)), default=len(words))
    kept = [word for word in words[:end] if word.partition("=")[0] not in dropped]
    return shlex.join([*kept, *(f"{key}={as_override(value)}" for key, value in added.items()), *words[end:]])


def _pin_configs(app: App, overrides: SweptOverrides) -> dict[str, Any]:
    """Read the config files that trials can need, which also finds a wrong key before any trial starts."""
    app.loader = loader = PinnedLoader(app.loader.get_search_path())
    first = {name: options[0] for name, options in overrides.options.items()}
    app.compose(overrides.of_trial(first), 0)
    groups = {name: it for name, it in overrides.options.items() if loader.is_group(name.partition("@")[0])}
    if math.prod(map(len, groups.values())) <= _COMBINATIONS_MAX:
        choices = [dict(zip(groups, it, strict=True)) for it in itertools.product(*groups.values())]
    else:
        choices = [{name: option} for name, options in groups.items() for option in options]
    for choice in choices[1:]:
        app.compose(overrides.of_trial(first | choice), 0)
    return loader.contents()


class _ObjectiveCheck:
    """Stops a sweep whose sampler or scheduler gets nothing to decide by, when its first job ends."""

    def __init__(self, metrics: list[str], settings: Mapping[str, Any]) -> None:
        self._metrics = metrics
        self._prunes = bool(settings["scheduler"] and settings["scheduler"]._compares_trials)
        self.is_needed = self._prunes or settings["searcher"]._compares_trials
        self._is_over = not self.is_needed or settings["time_budget"] is not None  # That cuts jobs short.

    def on_trial_end(self, trial: tune.Trial) -> None:
        if self._is_over or trial.error is not None:
            return
        self._is_over = True
        # The last result may be the returned value, which comes too late for pruning.
        results = trial.history[:-1] if self._prunes and trial.history[1:] else trial.history
        for metric in self._metrics:
            if all(find_metric(result, metric) is None for result in results):
                names = {name for result in results for name in result} - {*ADDED_FIELDS}
                raise tune.TuneError(
                    f"The sweep's metric is {metric!r}, but job #{int(trial.id)} reported "
                    f"{', '.join(sorted(names)) or 'nothing'}. Return the objective from the app, or set "
                    "hydra.sweeper.metric to the name that it gives to actorrt.report."
                )


def _conclude(
    results: tune.Results, metrics: list[str], overrides: SweptOverrides, folder: str, *, needs_best: bool
) -> None:
    """Write `optimization_results.yaml`, with the keys that Hydra's Optuna sweeper gives it."""
    succeeded = [trial for trial in results if trial.error is None]
    if not succeeded or not (needs_best or any(metrics[0] in trial.last_values for trial in succeeded)):
        return
    outcome: dict[str, Any] = {"solutions": []}
    for trial in winners(results):
        values, job = [trial.last_values[metric] for metric in metrics], int(trial.id)
        words = shlex.join(overrides.of_trial(trial.config))
        if metrics[1:]:
            log.info(f"On the Pareto front: {values}, from job #{job}: {words}")
            outcome["solutions"].append({"params": trial.config, "values": values, "job": job})
        else:
            log.info(f"Best value: {values[0]}, from job #{job}: {words}")
            outcome = {"best_params": trial.config, "best_value": values[0], "best_job": job}
    outcome = {"name": "actorrt", **outcome, "run": str(results.path)}
    OmegaConf.save(OmegaConf.create(outcome), os.path.join(folder, "optimization_results.yaml"))
