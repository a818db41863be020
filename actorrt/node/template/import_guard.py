"""Keeps a worker from using a module that its template imported before a variable was set for it.

Most such assignments are foreseen, and the template then leaves the module out. This handles the rest.
"""

import os
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from actorrt.errors import ActorrtError
from actorrt.node import imports
from actorrt.node.env.assignments import Assignment
from actorrt.node.import_hooks import Statement, watch_statements
from actorrt.node.imports import package_of
from actorrt.node.template.preloaded import preloaded


class _VariableChange(NamedTuple):
    original: str | None
    readers: set[str]


class ImportGuard:
    """Watches a worker's variables and imports.

    It wraps `os.putenv`, since an audit hook would slow every `open` and `id` for good.
    """

    def __init__(self) -> None:
        self._putenv, self._unsetenv = os.putenv, os.unsetenv
        self._on_new_entries: Callable[[], None] | None = None
        self.stop_watching: Callable[[], None] = lambda: None
        self._statements: set[Statement] = set()  # Those that have been let through.
        self._uncounted: list[Statement] = []  # Those of them that `_imported` does not cover yet.
        self._imported: set[str] = set()  # The preloaded modules that a cold worker would have by now.
        self._replaced: set[str] = set()  # Modules whose preloaded copies were dropped.
        self._changes: dict[str, _VariableChange] = {}

    def watch_imports(self) -> None:
        """Hook import statements in a template, for all of its forks. This has no effect until `install`."""
        if preloaded.has_libraries or preloaded.readers:
            self.stop_watching = watch_statements(self._on_import)

    def install(self, on_new_entries: Callable[[], None]) -> None:
        """Start watching.

        `on_new_entries` is called when the recorder has something that the next worker needs.
        """
        self._on_new_entries = on_new_entries
        vars(os).update(putenv=self._put, unsetenv=self._unset)

    def _put(self, key: Any, value: Any) -> None:
        self._putenv(key, value)
        self._on_write(os.fsdecode(key), os.fsdecode(value))

    def _unset(self, key: Any) -> None:
        self._unsetenv(key)
        self._on_write(os.fsdecode(key), None)

    def _on_write(self, key: str, value: str | None) -> None:
        if key in self._changes:
            if self._changes[key].original == value:
                del self._changes[key]
            return
        if (original := os.environ.get(key)) == value:
            return
        library, is_importing = _find_writer(sys._getframe(2))
        if library == "actorrt":
            return
        if library is None or key.endswith("_NUM_THREADS"):
            readers = preloaded.readers_of(key)
        elif not (readers := preloaded.other_readers_of(key, library)) and is_importing:
            return  # Libraries set their own variables all the time.
        imports.recorder.note_before_next(Assignment(key).encode())
        if readers:
            self._changes[key] = _VariableChange(original, readers)

    def _on_import(self, statement: Statement) -> None:
        if self._on_new_entries is None:
            return
        name, fromlist, level, package = statement
        if type(fromlist) is not tuple:
            statement = name, tuple(fromlist or ()), level, package
        if not isinstance(name, str) or statement in self._statements:
            return
        if (self._changes or self._replaced) and self._drop_stale(preloaded.named_by(statement)):
            return  # The imports that now run say what it needs.
        self._statements.add(statement)
        self._uncounted.append(statement)
        if not level:
            preloaded.replay_writes(name)

    def _drop_stale(self, modules: list[str]) -> bool:
        """Have Python import afresh those that are stale, or raise. Returns whether there are any."""
        if not modules or self._replaced.issuperset(modules):
            return bool(modules)
        uncounted, self._uncounted = self._uncounted, []
        named = [name for statement in uncounted for name in preloaded.named_by(statement)]
        self._imported |= preloaded.imported_with(named, self._imported | self._replaced)
        reached = preloaded.imported_with(modules, self._imported)
        missed = {key: found for key, change in self._changes.items() if (found := change.readers & reached)}
        stale = (reached & self._replaced).union(*missed.values())
        if not stale:
            return False
        imports.recorder.started += [Assignment(key, is_first=True).encode() for key in missed]
        assert self._on_new_entries is not None
        self._on_new_entries()
        packages = set(map(package_of, preloaded.importers_of(stale) & reached))
        in_use = set(map(package_of, self._imported))
        if packages & (preloaded.native | in_use | sys.stdlib_module_names):
            variables = " and ".join(sorted(missed or self._changes)) or "a variable"
            raise ActorrtError(
                f"Cannot import {modules[0]}: this worker has set {variables}, but its template had imported "
                f"{package_of(min(stale))} without that, and it cannot be imported again. Later workers of "
                "this class or function import it themselves, so start another. Or set the variable with "
                "options(env=...) or at the top of the script, which is also faster."
            )
        dropped = {name for name in preloaded.statements if package_of(name) in packages} - self._replaced
        self._replaced |= dropped
        dropped_packages = set(map(package_of, dropped))
        for name in [name for name in sys.modules if package_of(name) in dropped_packages]:
            del sys.modules[name]
        return True


def _find_writer(innermost: FrameType) -> tuple[str | None, bool]:
    """The library that sets a variable, or None for the user's code, and whether it is being imported."""
    library = None
    for frame, _ in traceback.walk_stack(innermost):
        package, file = package_of(str(frame.f_globals.get("__name__"))), frame.f_code.co_filename
        if package == "actorrt":
            return library or package, False
        if not (file.startswith("<frozen") or imports.is_installed_file(file)):
            break
        if package not in sys.stdlib_module_names:
            library = library or package
        if frame.f_code.co_name == "<module>":
            return library or package, True
    return library, False


guard = ImportGuard()
