"""Records what a program changes in its own modules and in libraries' settings, and between which imports.

A worker imports the user's modules itself, so what they compute from its rank, device or process stays its
own. It needs only the changes that were made afterwards. Their order matters too: a module that copied a
value when it was imported keeps that value, whatever the program sets later.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from actorrt.actors import worker_state
from actorrt.actors.state.settings import library_settings, seeds
from actorrt.actors.state.snapshots import ModuleSnapshots
from actorrt.node.imports import is_own, spec_of, variables_of

FIRST_TIME = 1  # Modules that were imported before actorrt count as imported before this.


class Step(NamedTuple):
    """The changes to one module, or to one library's settings, that were seen at one time."""

    time: int
    module: str
    made_by: str | None  # The module whose import made them. A worker that imports it makes them itself.
    kind: str  # "module", "settings" or "patch".
    changes: list[tuple[Any, Any]]  # Each is a path or a setting's name, and the new value.


class StackFrame(NamedTuple):
    code: CodeType
    line: int
    names: dict[str, Any]


class History:
    def __init__(self) -> None:
        self.time = FIRST_TIME
        self.steps: list[Step] = []
        self.import_times: dict[str, int] = {}
        self.snapshots = ModuleSnapshots()
        self.lock = threading.RLock()
        # Of the modules that were there before actorrt, and of the code that was then running.
        self.early_modules: list[str] = []
        self.early_stack: list[StackFrame] | None = []  # None if it had changed a library's setting.
        self.early_sources: dict[str, bytes] = {}
        self.checked: set[str] = set()  # The early modules whose changes have been looked for.
        self._mtimes: dict[str, int | None] = {}
        self._settings: library_settings.Values = {}
        self._depth = 0

    def adopt_early_modules(self, names: list[str]) -> None:
        """Call this while actorrt is being imported. See `early_imports.py` for what came before."""
        self.early_modules = names
        self.early_stack = (
            None if library_settings.can_shape_imports(library_settings.read_all()) else _user_frames()
        )
        for name in names:
            self.import_times[name], self._mtimes[name] = 0, _mtime_of(name)
            if (path := sys.modules[name].__spec__.origin).endswith(".py"):  # type: ignore[union-attr]
                with contextlib.suppress(OSError), open(path, "rb") as file:  # type: ignore[arg-type]
                    self.early_sources[file.name] = file.read()
            if getattr(spec := sys.modules[name].__spec__, "_initializing", False):
                spec.__class__ = _RunningSpec
            else:
                self.snapshots.take(name)

    @contextlib.contextmanager
    def importing(self, name: str) -> Iterator[None]:
        with self.lock:
            if not self._depth:
                self.record(None)
            if self.snapshots.modules.pop(name, None):  # It is reloaded, or imported anew.
                self.steps = [step for step in self.steps if step.module != name]
                self.early_modules = [other for other in self.early_modules if other != name]
                del self.import_times[name]
            self.import_times.setdefault(name, self.time)
            self._mtimes[name] = _mtime_of(name)
            self._depth += 1
        try:
            yield
        except BaseException:
            self._depth -= 1
            raise
        self._depth -= 1
        self.note_imported(name)

    def note_imported(self, name: str) -> None:
        with self.lock:
            if name in sys.modules:
                # Looking at every module after each of hundreds of imports would be slow.
                self.record(name, self.modules_used_by(name) if self._depth else None)
                self.snapshots.take(name)

    def record(self, made_by: str | None, modules: Iterable[str] | None = None) -> None:
        """Add the changes since the last time, in all modules and settings or else in the given modules."""
        self.time += 1
        for name in list(self.snapshots.modules if modules is None else modules):
            if name in self.snapshots.modules and (
                changes := self.snapshots.changes(name, renews=True, is_thorough=False)
            ):
                self.steps.append(Step(self.time, name, made_by, "module", changes))
        if modules is None and not worker_state.is_worker:
            now = library_settings.read_all()
            self.steps += self._setting_steps(now, self.time, made_by)
            self._settings = now
            seeds.note_changes(made_by)

    def steps_until_now(
        self, inherited_settings: library_settings.Values | None, *, with_modules: bool = True
    ) -> list[Step]:
        """All changes so far. `inherited_settings` are those that a worker has from its caller."""
        if inherited_settings is not None:
            self._settings = inherited_settings
        time, steps = self.time + 1, [it for it in self.steps if with_modules or it.kind != "module"]
        for name in list(self.snapshots.modules) if with_modules else ():
            if changes := self.snapshots.changes(name, renews=False, is_thorough=True):
                steps.append(Step(time, name, None, "module", changes))
        return steps + self._setting_steps(library_settings.read_all(), time, None)

    def inherit(self, time: int, import_times: dict[str, int]) -> None:
        """Continue the caller's history in a worker."""
        self.time = time
        self.import_times.update(import_times)

    def needs_check(self, name: str) -> bool:
        """Whether the program may have changed this module while nothing was watching."""
        if name in self.snapshots.modules:
            return name not in self.checked and name in self.early_modules
        return not getattr(spec_of(name), "_initializing", False)

    def is_edited(self, name: str) -> bool:
        return self._mtimes.get(name) not in (None, _mtime_of(name))

    def _setting_steps(self, now: library_settings.Values, time: int, made_by: str | None) -> list[Step]:
        changes = library_settings.differences(self._settings, now)
        return [Step(time, module, made_by, "settings", changed) for module, changed in changes.items()]

    def modules_used_by(self, name: str) -> set[str]:
        """The user's other modules that one module holds, or holds something of."""
        used = {self.home_of(value) for value in list(vars(sys.modules[name]).values())}
        return {other for other in used if other and other != name}

    def home_of(self, value: object) -> str | None:
        """The user's module that this value is, or belongs to."""
        if type(value) in (int, float, str, bool, type(None)):
            return None
        if issubclass(type(value), ModuleType):
            name = variables_of(value).get("__name__")
        elif issubclass(type(value), type | FunctionType):
            name = value.__module__
        else:
            name = place[0] if (place := self.snapshots.place_of(value)) else type(value).__module__
        return str(name) if name in self.import_times or is_own(name) else None


class _RunningSpec(ModuleSpec):
    """Of a module that was already running when it imported actorrt. Nothing else tells when it is done."""

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name == "_initializing" and not value:
            self.__class__ = ModuleSpec  # type: ignore[assignment]
            history.note_imported(self.name)


def _mtime_of(name: str) -> int | None:
    try:
        return os.stat(sys.modules[name].__file__ or "").st_mtime_ns
    except (OSError, KeyError, AttributeError):
        return None


def _user_frames() -> list[StackFrame]:
    frames = []
    frame: FrameType | None = sys._getframe()
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in (
            "actorrt",
            "importlib",
            "_frozen_importlib",
            "_frozen_importlib_external",
            "runpy",
        ):
            frames.append(StackFrame(frame.f_code, frame.f_lineno, frame.f_globals))
        frame = frame.f_back
    return frames


history = History()
