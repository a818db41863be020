"""The app's config files as they were when a sweep began, from which each trial composes its config.

An edit during the sweep then changes no trial, and a node needs no copy of the files.
"""

import copy
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra.core.config_search_path import ConfigSearchPath
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf


class _Answers(dict[tuple[str, str], Any]):
    def __deepcopy__(self, memo: object) -> "_Answers":
        return self  # Hydra copies the repository for each config that it composes.


class _Repository(ConfigRepository):
    """Gives each question the answer that it first had."""

    def __init__(self, search_path: ConfigSearchPath) -> None:
        super().__init__(search_path)
        self.answers = _Answers()

    def _answer(self, method: str, path: str) -> Any:
        if (method, path) not in self.answers:
            self.answers[method, path] = getattr(super(), method)(path)
        return self.answers[method, path]

    def load_config(self, config_path: str) -> ConfigResult | None:
        loaded: ConfigResult | None = self._answer("load_config", config_path)
        return copy.deepcopy(loaded)

    def group_exists(self, config_path: str) -> bool:
        return bool(self._answer("group_exists", config_path))

    def config_exists(self, config_path: str) -> bool:
        return bool(self._answer("config_exists", config_path))


class PinnedLoader(ConfigLoaderImpl):
    repository: _Repository

    def __init__(self, search_path: ConfigSearchPath) -> None:
        super().__init__(search_path)
        self.repository = _Repository(search_path)

    def ensure_main_config_source_available(self) -> None:
        """Hydra has checked that in the caller."""

    def is_group(self, key: str) -> bool:
        """Whether a config that was composed has taken this key for a config group."""
        return bool(self.repository.answers.get(("group_exists", key)))

    def contents(self) -> dict[str, Any]:
        """What was read, by path. Hydra's own settings, such as the number of trials, are left out."""
        contents = {}
        for (method, path), loaded in self.repository.answers.items():
            if method != "load_config" or loaded is None:
                continue
            package = loaded.header.get("package")
            if f"{package or path}.".startswith(("hydra.", "hydra/")) or loaded.provider == "hydra":
                continue
            content = OmegaConf.to_container(loaded.config)
            if isinstance(content, dict):
                content.pop("hydra", None)
            contents[path.removesuffix(".yaml")] = (
                content,
                package,
                list(map(repr, loaded.defaults_list or ())),
            )
        return contents
