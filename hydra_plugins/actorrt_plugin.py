"""Registers `hydra/launcher=actorrt` and `hydra/sweeper=actorrt`. See docs/guides/hydra.md.

Every Hydra app imports this at its start, so actorrt itself is imported only once it is chosen.
"""

from collections.abc import Sequence
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn
from hydra.errors import ConfigCompositionException
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper

_LAUNCHER: dict[str, Any] = {
    "address": None,
    "working_dir": None,
    "n_jobs": None,
    "num_cpus": None,
    "num_gpus": 0,
    "resources": None,
    "label_selector": None,
    "max_retries": 0,
    "timeout": None,
}
_SWEEPER: dict[str, Any] = {
    "params": None,
    "direction": "minimize",
    "metric": None,
    "constraints": None,
    "n_trials": None,
    "n_jobs": None,
    "sampler": {"seed": None},
    "scheduler": None,
    "time_budget": None,
    "max_failure_rate": 0.0,
    "study_name": None,
    "storage": None,
    "resume": "auto",
    "retry_errored": False,
}


def _checked(group: str, options: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    for name in options.keys() - defaults.keys():
        raise ConfigCompositionException(
            f"hydra.{group}.{name} is not an option of actorrt's {group}. It has: {', '.join(defaults)}."
        )
    return defaults | options


class ActorrtLauncher(Launcher):
    def __init__(self, **options: Any) -> None:
        self.options = _checked("launcher", options, _LAUNCHER)

    def setup(self, **app: Any) -> None:
        self._app = app

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        from actorrt.integrations.hydra import app, launcher

        return launcher.launch(app.App(**self._app), self.options, job_overrides, initial_job_idx)


class ActorrtSweeper(Sweeper):
    def __init__(self, **options: Any) -> None:
        self.options = _checked("sweeper", options, _SWEEPER)

    def setup(self, **app: Any) -> None:
        from hydra.core.plugins import Plugins

        self._app = app
        self.launcher = Plugins.instance().instantiate_launcher(**app)
        if (name := type(self.launcher).__name__) not in ("ActorrtLauncher", "BasicLauncher"):
            raise ConfigCompositionException(
                f"hydra/sweeper=actorrt starts its jobs itself, and cannot use {name}. "
                "Set hydra/launcher=actorrt."
            )

    def sweep(self, arguments: list[str]) -> Any:
        from actorrt.integrations.hydra import app, sweeper

        launcher_options = getattr(self.launcher, "options", _LAUNCHER)
        return sweeper.sweep(app.App(**self._app), self.options, launcher_options, arguments)


def _register(group: str, plugin: type, defaults: dict[str, Any]) -> None:
    node = {"_target_": f"{__name__}.{plugin.__name__}", "_convert_": "all", **defaults}
    ConfigStore.instance().store("actorrt", node, group=f"hydra/{group}", provider="actorrt")


_register("launcher", ActorrtLauncher, _LAUNCHER)
_register("sweeper", ActorrtSweeper, _SWEEPER)
