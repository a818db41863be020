"""A Hydra app as it travels to a worker, and running one of its jobs there."""

import functools
import os
from collections.abc import Sequence
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, configure_log, run_job, setup_globals
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, open_dict

from actorrt.gang.rank.reporter import TrialStopped


class App:
    def __init__(self, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.context = hydra_context
        self.function = task_function
        self.config = config
        self.loader: ConfigLoader = hydra_context.config_loader
        # Such as the config store and the version base. A worker that needs the plugins finds them itself.
        self._singletons = {kind: it for kind, it in Singleton._instances.items() if kind is not Plugins}

    def begin_sweep(self) -> str:
        """Set up the caller's logging, and make the sweep's folder. This fixes the time in its name."""
        setup_globals()
        configure_log(self.config.hydra.hydra_logging, self.config.hydra.verbose)
        os.makedirs(folder := str(self.config.hydra.sweep.dir), exist_ok=True)
        return folder

    def enter_worker(self) -> None:
        Singleton._instances.update(self._singletons)
        setup_globals()

    def compose(self, overrides: Sequence[str], number: int) -> DictConfig:
        config = self.loader.load_sweep_config(self.config, list(overrides))
        with open_dict(config):
            config.hydra.job.id = config.hydra.job.num = number
        return config

    def run(self, config: DictConfig) -> JobReturn:
        """Run a job with Hydra's output folder, logging and callbacks."""

        @functools.wraps(self.function)
        def until_stopped(task_config: DictConfig) -> Any:
            try:
                return self.function(task_config)
            except TrialStopped:  # A pruned job ends as any other, so that `on_job_end` is called.
                return None

        return run_job(until_stopped, config, "hydra.sweep.dir", "hydra.sweep.subdir", self.context)


class AppCall:
    """Base of what runs an app's jobs. It has the app's name, under which templates remember imports."""

    def __init__(self, app: App) -> None:
        self.app = app
        self.__name__ = self.__qualname__ = str(app.config.hydra.job.name)
        self.__module__ = app.function.__module__
