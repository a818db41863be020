"""Finds the libraries whose import changes another package. Only workers that import them may see that."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from actorrt.node.imports import is_library, package_of
from actorrt.node.template import randomness
from actorrt.node.template.package_snapshot import PackageSnapshot

# These packages and what they import are not examined, which saves a tenth of their import time. They draw
# random values only for documentation, temporary names, unique keys and telemetry, and they change other
# packages only for their own use.
_HARMLESS = {
    *("numpy", "scipy", "pandas", "sklearn", "sympy", "matplotlib", "torch", "transformers"),
    *("joblib", "multiprocess", "rich"),
}
# Most libraries change these as they load, with no effect on other code.
_ROUTINE_CHANGES = (
    *("sys.modules", "sys.meta_path", "sys.path_hooks", "warnings.filters", "_warnings.filters"),
    *("tempfile.tempdir", "ctypes.", "six.", "torch.fx.operator_schemas."),
)

Settings = Mapping[tuple[str, str], str]  # Process-wide ones, by package and name.


class PackageChange(NamedTuple):
    root: str  # The outermost examined module.
    what: str
    modules: list[str]  # The examined modules that came with it. One of them has made the change.


class SideEffects:
    """Examines one batch of a template's imports."""

    def __init__(self, read_settings: Callable[[], Settings]) -> None:
        self.changes: list[PackageChange] = []
        self._read_settings = read_settings
        self._loading: list[str] = []
        self._harmless_count = 0  # How many of those belong to harmless packages.
        self._examined: list[str] = []
        self._found: list[str] = []
        self._wanted: set[str] = set()  # The packages that examined modules import, and so can change.
        self._snapshots: dict[str, PackageSnapshot] = {}

    def on_import(self, name: str) -> None:
        """Called before each absolute import, even of a module that is loaded."""
        if self._examined and (package := package_of(name)) not in self._wanted and self._running_module():
            self._wanted.add(package)
            if package in sys.modules and not self._is_loading(package):
                self._update_snapshot(package)

    @contextlib.contextmanager
    def loading(self, name: str) -> Iterator[None]:
        package = package_of(name)
        is_examined = is_library(name) and package not in _HARMLESS and not self._harmless_count
        settings = self._read_settings() if is_examined and not self._examined else None
        enters_package = not self._is_loading(package)
        if enters_package and package in self._wanted and package in self._snapshots:
            self._found += self._snapshots[package].take_changes()
        if is_examined:
            self._examined.append(name)
        self._loading.append(name)
        self._harmless_count += package in _HARMLESS
        randomness.switch_to(self._running_module())
        try:
            yield
        finally:
            self._loading.pop()
            self._harmless_count -= package in _HARMLESS
            randomness.switch_to(self._running_module())
            if is_examined:
                randomness.check_torch_generators(name)
            if enters_package and settings is None and package in self._wanted:
                self._update_snapshot(package)  # What a package does to itself is no side effect.
            if settings is not None:
                self._end_root(name, settings)

    def _running_module(self) -> str | None:
        """The module through which the running package was entered, if that package is examined."""
        if not self._loading or self._harmless_count or not is_library(self._loading[-1]):
            return None
        package = package_of(self._loading[-1])
        return next(name for name in self._loading if package_of(name) == package)

    def _is_loading(self, package: str) -> bool:
        return any(package_of(name) == package for name in self._loading)

    def _update_snapshot(self, package: str) -> None:
        if package != "actorrt":
            self._snapshots.setdefault(package, PackageSnapshot(package)).update()

    def _end_root(self, root: str, earlier: Settings) -> None:
        for package in self._wanted & self._snapshots.keys() - {package_of(root)}:
            self._found += self._snapshots[package].take_changes()
        now = self._read_settings()
        for package, name in {**earlier, **now}:
            if package != package_of(root) and earlier.get((package, name)) != now.get((package, name)):
                self._found.append(f"{package}'s {name}")
        if what := next((it for it in self._found if not it.startswith(_ROUTINE_CHANGES)), None):
            self.changes.append(PackageChange(root, what, self._examined))
        self._examined, self._found, self._wanted = [], [], set()
