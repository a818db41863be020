"""Reads from a program's source whether it is going to start a run, and what the ranks will be like."""

import ast
import functools
import os
from collections import ChainMap
from collections.abc import Sequence
from importlib.machinery import PathFinder
from typing import NamedTuple

from actorrt.actors.state import module_usage
from actorrt.node import imports

_FILES_MAX = 200
_INIT = "actorrt.init"
_RANK_CALLS = ("train.distributed", "train.run", "tune.run")  # The first of these sets a rank's resources.
_UNREADABLE = (None, "resources", "num_gpus")  # None is `**options`. A rank's GPUs are not known in advance.


class Ranks(NamedTuple):
    num_cpus: float
    are_distributed: bool


class ScriptScan:
    """What some of the user's files say, and the user's modules that those import. It runs none of them."""

    def __init__(self) -> None:
        self.packages: set[str] = set()  # All that are imported, in functions too.
        self.has_run = False
        self._sources: dict[str, str] = {}
        self._unfollowed: list[tuple[str, str]] = []

    def add(self, path: str, package: str) -> None:
        if path not in self._sources and len(self._sources) < _FILES_MAX:
            source = self._sources[path] = module_usage.read_source(path)
            self._unfollowed.append((source, package))
            self.has_run = self.has_run or "tune.run(" in source or "train.run(" in source

    def follow_imports(self) -> None:
        while self._unfollowed:
            for name in sorted(module_usage.names_imported(*self._unfollowed.pop())):
                self.packages.add(imports.package_of(name))
                self._add_module(name.split("."))

    def _add_module(self, parts: Sequence[str]) -> None:
        folders = None
        for count, part in enumerate(parts, 1):
            spec = PathFinder.find_spec(part, folders)
            if spec is None or imports.is_installed(spec):
                return
            if spec.origin and spec.origin.endswith(".py"):
                is_package = spec.submodule_search_locations is not None
                self.add(spec.origin, ".".join(parts[: count - 1 + is_package]))
            if not (folders := [it for it in spec.submodule_search_locations or () if os.path.isdir(it)]):
                return

    def ranks(self) -> Ranks | None:
        """Those of the first run. None if the source does not show them, or if it joins a cluster."""
        sources = [it for it in self._sources.values() if any(name in it for name in (_INIT, *_RANK_CALLS))]
        calls = ChainMap(*map(_calls_in, sources))
        if (init := calls.get(_INIT)) and (init.args or "address" in _keywords(init)):
            return None
        name = next((name for name in _RANK_CALLS if name in calls), None)
        if name is None or not (keywords := _keywords(calls[name])).keys().isdisjoint(_UNREADABLE):
            return None
        num_cpus = getattr(keywords.get("num_cpus", ast.Constant(1)), "value", None)
        return Ranks(num_cpus, name != "tune.run") if isinstance(num_cpus, int | float) else None


@functools.lru_cache(maxsize=_FILES_MAX)
def _calls_in(source: str) -> dict[str, ast.Call]:
    """One call of each function, by the last two parts of its dotted name."""
    calls: dict[str, ast.Call] = {}
    for node in ast.walk(ast.Module(module_usage.statements_of(source), [])):
        if isinstance(node, ast.Call) and isinstance(function := node.func, ast.Attribute):
            owner = getattr(function.value, "id", None) or getattr(function.value, "attr", "")
            calls.setdefault(f"{owner}.{function.attr}", node)
    return calls


def _keywords(call: ast.Call) -> dict[str | None, ast.expr]:
    return {keyword.arg: keyword.value for keyword in call.keywords}
