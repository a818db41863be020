"""Versions the attributes of a class that travels by value, and the globals that its methods use.

A sender raises the version of each entry whose digest has changed. A receiver applies only the entries with a
higher version than its own, so it keeps its own changes to the others and ignores a stale copy.
"""

import os
import time
import types
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

Key = str | tuple[str, str]  # The name of an attribute, or the module and the name of a global.
Version = tuple[int, int]  # The changes made by the defining process, then when another last made one.

_UNCHANGED: Version = (0, 0)

_process = os.urandom(16).hex()


def _rename_process() -> None:
    global _process
    _process = os.urandom(16).hex()


os.register_at_fork(after_in_child=_rename_process)


class ClassHistory:
    """What this process knows of the changes to one class. It must not keep the class alive."""

    def __init__(self, route: tuple[str, ...] = ()) -> None:
        self._route = route or (_process,)
        self.versions: dict[Key, Version] = {}
        self.digests: dict[Key, object] = {}
        self._functions: list[weakref.ref[types.FunctionType]] = []

    @property
    def route(self) -> tuple[str, ...]:
        """The processes through which the class first came here, from the defining one to this one."""
        return self._route if self._route[-1] == _process else (*self._route, _process)

    def note(self, digests: Mapping[Key, object]) -> None:
        """Raise the versions of what has changed, appeared or been deleted since the last time."""
        before = self.digests
        # A global that no method uses any more has not been deleted.
        self.digests = {key: digest for key, digest in before.items() if type(key) is tuple} | dict(digests)
        if not before or self.digests == before:
            return
        versions = dict(self.versions)
        for key in self.digests.keys() | before.keys():
            if self.digests.get(key) != before.get(key):
                count, changed_ns = versions.get(key, _UNCHANGED)
                is_definer = self._route[0] == _process
                versions[key] = (count + 1, 0) if is_definer else (count, max(time.time_ns(), changed_ns + 1))
        self.versions = versions

    def accept(self, versions: Mapping[Key, Version]) -> list[Key]:
        """Take over the versions that are higher than ours, and give their keys."""
        newer = {key: it for key, it in versions.items() if it > self.versions.get(key, _UNCHANGED)}
        self.versions = self.versions | newer
        return list(newer)

    def add_functions(self, functions: Iterable[types.FunctionType]) -> None:
        # Generated methods, such as those of attrs, may have a copy of the script's globals. They go last.
        known = [function for ref in self._functions if (function := ref())]
        ordered = sorted(dict.fromkeys([*known, *functions]), key=_is_generated)
        self._functions = [weakref.ref(function) for function in ordered]

    def namespaces(self, module: str) -> list[dict[str, Any]]:
        """The globals that the class's functions from that module have in this process."""
        functions = (function for ref in self._functions if (function := ref()))
        return [it.__globals__ for it in functions if it.__globals__.get("__name__") == module]


def _is_generated(function: types.FunctionType) -> bool:
    return function.__code__.co_filename.startswith("<")


def has_come_back(route: tuple[str, ...]) -> bool:
    """Whether the sender got the class from this process, directly or not."""
    return _process in route
