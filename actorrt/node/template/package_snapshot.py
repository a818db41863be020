"""Shallow copies of a package's variables, classes and registries, to see what another library changes."""

import gc
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from actorrt.node.imports import variables_of

_DEPTH_MAX = 3  # From a module's variable: an attribute or item, and two more.
_CONTAINERS = (dict, list, set)
_ABSENT = object()


class _ContainerCopy(NamedTuple):
    name: str  # Of the module, or of the variable that leads to the container.
    kind: Any
    container: Any
    contents: Any


class PackageSnapshot:
    """The containers that one package's modules hold, each with a copy of its contents."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._is_standard = package in sys.stdlib_module_names
        self._copies: dict[int, _ContainerCopy] = {}
        self._modules: set[str] = set()

    def update(self) -> None:
        """Accept the package as it is now, with any modules that it has loaded since the last call."""
        self.take_changes()
        names, prefix = [self._package], f"{self._package}."
        if "__path__" in variables_of(sys.modules.get(self._package)):
            names += [name for name in list(sys.modules) if name.startswith(prefix)]
        for name in names:
            if name not in self._modules and issubclass(type(sys.modules.get(name)), ModuleType):
                self._modules.add(name)
                self._add_module(name)

    def take_changes(self) -> list[str]:
        """Name what has changed since the last call."""
        changes: list[str] = []
        for copy in [it for it in self._copies.values() if not _is_unchanged(it)]:
            changes += self._describe(copy)
            self._copies[id(copy.container)] = copy._replace(contents=_contents(copy.kind, copy.container))
        return changes

    def _add_module(self, name: str) -> None:
        variables = variables_of(sys.modules[name])
        self._add(name, variables, 0)
        for key, value in list(variables.items()):
            if type(value) not in (FunctionType, str, int) and self._is_watched(key):
                self._add(f"{name}.{key}", value, 1 if self._is_standard else _DEPTH_MAX)

    def _add(self, name: str, value: Any, depth: int) -> None:
        if not issubclass(type(value), _CONTAINERS):
            value = self._attributes_of(value)
        if value is None or id(value) in self._copies:
            return
        kind: Any = next(it for it in _CONTAINERS if issubclass(type(value), it))
        contents = _contents(kind, value)
        self._copies[id(value)] = _ContainerCopy(name, kind, value, contents)
        if depth > 1 and kind is dict:
            for key, item in contents.items():
                if type(item) not in (FunctionType, str, int) and self._is_watched(key):
                    self._add(name, item, depth - 1)

    def _attributes_of(self, value: Any) -> Any:
        """The dict of one of the package's own classes, or of an instance of one."""
        is_class = issubclass(type(value), type)
        attributes = variables_of(value if is_class else type(value))
        if str(attributes.get("__module__")).partition(".")[0] != self._package:
            return None
        own = gc.get_referents(attributes)[0] if is_class else variables_of(value)
        return own if issubclass(type(own), dict) else None

    def _is_watched(self, key: object) -> bool:
        """Caches and counters change with mere use. So does the standard library's private state."""
        if not isinstance(key, str):
            return False
        is_private = key.startswith("_" if self._is_standard else "__")
        return not (is_private or "cache" in key.lower() or "counter" in key.lower())

    def _describe(self, copy: _ContainerCopy) -> Iterator[str]:
        if copy.kind is not dict:
            yield copy.name
            return
        now = _contents(dict, copy.container)
        for key in {**copy.contents, **now}:
            old, new = copy.contents.get(key, _ABSENT), now.get(key, _ABSENT)
            if old is not new and (
                callable(old) or (self._is_watched(key) and not self._is_lazy(key, old, new))
            ):
                yield f"{copy.name}.{key}" if isinstance(key, str) else copy.name

    def _is_lazy(self, key: str, old: object, new: Any) -> bool:
        """Whether the package may have filled this in itself, on first use."""
        if old is not _ABSENT and old is not None:
            return False
        if key.startswith("_") or issubclass(type(new), ModuleType):
            return True
        owner = new if issubclass(type(new), type | FunctionType) else None
        return owner is not None and str(owner.__module__).startswith(self._package)


def _contents(kind: Any, container: Any) -> Any:
    return dict(dict.items(container)) if kind is dict else kind.copy(container)


def _is_unchanged(copy: _ContainerCopy) -> bool:
    try:
        return bool(copy.kind.__eq__(copy.contents, copy.container))  # It tries identity first.
    except Exception:
        return False
