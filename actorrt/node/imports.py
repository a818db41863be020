"""Records which modules a process imports, and tells which of them a template may preload."""

import functools
import os
import sys
import time
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from actorrt.node.env.assignments import is_assignment

_STDLIB = os.path.realpath(os.path.dirname(os.__file__)) + os.sep
_FILE_TIME_STEP_S = 2.0  # On the coarsest file systems.
_PACKAGE_FOLDERS = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
# What training imports lazily, and for seconds: here, in the constructor of every optimizer. A template
# would learn it, but only after a program's first ranks had each imported it themselves.
_TRAINING_IMPORTS = {"torch": "torch._dynamo"}


@functools.cache
def _real_path(folder: str) -> str:
    """Resolve links, with one system call if the parent is cached, as the import path is in a fork."""
    parent, name = os.path.split(folder)
    if name in ("", ".", "..") or os.path.islink(folder):
        return os.path.realpath(folder)
    return os.path.join(_real_path(parent), name)


@functools.cache
def _is_installed_folder(folder: str) -> bool:
    folder = os.path.join(_real_path(folder), "")  # An editable install may be a link.
    return folder.startswith(_STDLIB) or any(part in folder for part in _PACKAGE_FOLDERS)


@functools.lru_cache(maxsize=4096)
def is_installed_file(path: str) -> bool:
    return os.path.isabs(path) and _is_installed_folder(os.path.dirname(path))


def list_folders(name: str) -> None:
    """Search for a module without importing its packages, so that forks find their folders listed."""
    folders = None
    for part in name.split("."):
        if not (spec := PathFinder.find_spec(part, folders)) or not spec.origin:
            return
        is_installed_file(spec.origin)
        if not (folders := spec.submodule_search_locations) or not all(map(_is_settled, folders)):
            return


def _is_settled(folder: str) -> bool:
    """Whether a new file would change the folder's time, by which Python knows that a listing is stale."""
    try:
        return time.time() - os.stat(folder).st_mtime > _FILE_TIME_STEP_S
    except OSError:
        return False


def is_installed(spec: ModuleSpec) -> bool:
    """Whether the module is ours, the standard library's, or a non-editable package's."""
    if spec.name.partition(".")[0] == "actorrt":
        return True
    if type(spec.loader).__name__ == "OwnLoader":  # Known already.
        return False
    if spec.has_location and spec.origin:
        return is_installed_file(spec.origin)
    return all(_is_installed_folder(folder) for folder in spec.submodule_search_locations or ())


def is_installed_module(name: str) -> bool:
    return (spec := spec_of(name)) is not None and is_installed(spec)


def package_of(module: str) -> str:
    return module.partition(".")[0]


def with_companions(modules: list[str]) -> list[str]:
    packages = set(map(package_of, modules))
    return modules + [companion for package, companion in _TRAINING_IMPORTS.items() if package in packages]


def absolute_name(name: str, level: int, package: str) -> str:
    """The module that an import in `package` names. `level` counts its leading dots."""
    return ".".join(filter(None, [package.rsplit(".", level - 1)[0], name])) if level else name


def is_library(module: str) -> bool:
    """Whether a module that a template has imported is neither the standard library's nor ours."""
    package = package_of(module)
    return package not in sys.stdlib_module_names and package != "actorrt"


def is_own(name: object) -> bool:
    """Whether that is the name of a loaded module of the user's own, other than the script."""
    spec = spec_of(name) if isinstance(name, str) else None
    return spec is not None and spec.has_location and not is_installed(spec)


def is_in_library(name: str) -> bool:
    """Whether the module lies in a package that is loaded, and installed."""
    package = spec_of(name.rpartition(".")[0])
    return package is not None and package.has_location and is_installed(package)


def spec_of(name: str) -> ModuleSpec | None:
    """The spec of a loaded module; None for an alias, a stand-in, or an import that failed."""
    spec = variables_of(sys.modules.get(name)).get("__spec__")
    return spec if isinstance(spec, ModuleSpec) and spec.name == name else None


def variables_of(value: object) -> Any:
    """Like `vars`, but it runs none of the object's code, which could load a lazy module."""
    try:
        return (type if issubclass(type(value), type) else object).__getattribute__(value, "__dict__")
    except AttributeError:
        return {}


class Recorder:
    """A finder that finds nothing. It sees imports as they start, the order in which to replay them."""

    def __init__(self) -> None:
        self.started: list[str] = []
        self._notes: dict[str, None] = {}
        self.on_import: Callable[[], None] | None = None

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def note_before_next(self, assignment: str) -> None:
        """Record that a variable was set, if an import follows."""
        self._notes[assignment] = None

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if self._notes:
            self.started += self._notes
            self._notes = {}
        self.started.append(name)
        if self.on_import:
            self.on_import()

    def take(self) -> list[ModuleSpec]:
        """What has been imported since the last call."""
        names, self.started = self.started, []
        return [spec for name in dict.fromkeys(names) if (spec := spec_of(name))]

    def take_entries(self) -> list[str]:
        """The assignments since the last call, and the installed modules that were imported."""
        assigned = list(dict.fromkeys(filter(is_assignment, self.started)))
        return assigned + [spec.name for spec in self.take() if is_installed(spec)]


recorder = Recorder()
