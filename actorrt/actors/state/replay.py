"""In a worker: makes the caller's changes again, each between the same imports as in the caller.

A change is made as soon as its module is imported, so a worker imports nothing for the sake of one. While one
of the user's modules is being imported, the changes that the caller made after that import are taken back.
"""

import contextlib
import functools
import math
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

from actorrt.actors.serialization import pickling
from actorrt.actors.state import values
from actorrt.actors.state.settings import library_settings, patches
from actorrt.actors.state.values import ABSENT
from actorrt.node.import_hooks import when_imported


class PackedStep(NamedTuple):
    """A `history.Step` whose changes are pickled, since loading them may import their module."""

    time: int
    module: str
    made_by: str | None
    kind: str
    buffers: list[bytes]


class _Change:
    def __init__(self, key: Any, value: Any) -> None:
        self.key, self.value = key, value
        self.previous: Any = ABSENT
        self.is_made = False


class _Step:
    def __init__(self, packed: PackedStep) -> None:
        self.packed = packed
        self.changes: list[_Change] | None = None
        self.is_made = False

    def make(self) -> None:
        if self.changes is None:
            loaded = pickling.load_buffers([bytearray(buffer) for buffer in self.packed.buffers])
            self.changes = self.changes or [_Change(*change) for change in loaded]
        # Loading may have imported modules, and so have come here already.
        if self.is_made or self.packed.made_by in sys.modules:
            return
        self.is_made = True
        changes = [change for change in self.changes if not change.is_made]
        for change, previous in zip(changes, self._read(changes), strict=True):
            change.previous, change.is_made = previous, True
            if not library_settings.is_same(previous, change.value) or self.packed.kind == "module":
                self._write(change.key, change.value)

    def take_back(self) -> None:
        """Undo the changes, except where the worker has since set a value itself."""
        self.is_made = False
        changes = (self.changes or [])[::-1]
        for change, now in zip(changes, self._read(changes), strict=True):
            if library_settings.is_same(now, change.value):
                change.is_made = False
                if now is not change.previous:
                    self._write(change.key, change.previous)

    def _read(self, changes: list[_Change]) -> list[Any]:
        module = self.packed.module
        if self.packed.kind == "module":
            return [values.read(sys.modules[module], change.key) for change in changes]
        if self.packed.kind == "patch":
            return [patches.read(module, change.key) for change in changes]
        return library_settings.read_named([change.key for change in changes])

    def _write(self, key: Any, value: Any) -> None:
        module = self.packed.module
        if self.packed.kind == "settings":
            library_settings.write(key, value)
        elif self.packed.kind == "patch":
            patches.write(module, key, value)
        elif (
            owner := values.read(sys.modules[module], key[:-1])
        ) is not ABSENT:  # An edit may have removed it.
            values.write(owner, *key[-1], value)  # type: ignore[call-arg]


class Replay:
    def __init__(self, steps: list[PackedStep], import_times: dict[str, int]) -> None:
        self.packed_steps = steps
        self._steps = list(map(_Step, steps))
        self._import_times = import_times
        self._imported: set[str] = set()
        self._time = math.inf

    def start(self) -> None:
        modules = dict.fromkeys(step.module for step in self.packed_steps)
        self._imported = {module for module in modules if module in sys.modules}
        for module in modules.keys() - self._imported:
            # Not before its package is whole, as loading a change may import any part of that.
            when_imported(module.partition(".")[0], functools.partial(self._on_package_imported, module))
        self._seek(self._time)

    @contextlib.contextmanager
    def importing(self, name: str) -> Iterator[None]:
        outer_time = self._time
        self._seek(self._import_times.get(name, outer_time))
        try:
            yield
        finally:
            self._seek(outer_time)

    def settings_made(self) -> library_settings.Values:
        made = (step for step in self._steps if step.is_made and step.packed.kind == "settings")
        return {(step.packed.module, it.key): it.value for step in made for it in step.changes or ()}

    def _on_package_imported(self, name: str, package: ModuleType) -> None:
        when_imported(name, functools.partial(self._on_imported, name))

    def _on_imported(self, name: str, module: ModuleType) -> None:
        self._imported.add(name)
        self._seek(self._time)

    def _seek(self, time: float) -> None:
        self._time = time
        for step in reversed(self._steps):
            if step.is_made and step.packed.time > time and step.packed.module in sys.modules:
                step.take_back()
        for step in self._steps:
            when, module, made_by, *_ = step.packed
            if when <= time and module in self._imported and not step.is_made and made_by not in sys.modules:
                step.make()
