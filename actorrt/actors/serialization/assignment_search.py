"""Foresees which environment variables a worker's code may set, so that no template imports ahead of that.

It reads the code that travels and the user's own modules, without running any. A function or class of such
a module counts if code that counts mentions its name. The results are entries of a list of modules to
preload; see `node/env/assignments.py`.
"""

import contextlib
import dis
import functools
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from actorrt.actors.serialization import environ_writes
from actorrt.node import imports
from actorrt.node.env.worker_variables import PER_WORKER_VARIABLES
from actorrt.node.template.freshness import Stamp, stamp_of

DEFINITIONS = (FunctionType, type)

_RESULTS_MAX = 256
# A module whose top mentions one of these may set other values in a worker than it has in the caller.
_OF_PROCESS = {"getpid", "gethostname", "context", "mkdtemp", "uuid4", "time", "now", *PER_WORKER_VARIABLES}
_IMPORT_NAME = dis.opmap["IMPORT_NAME"]

# With the stamps of the files that each came from.
_results: dict[object, tuple[list[str], dict[str, Stamp]]] = {}


class _Import(NamedTuple):
    offset: int
    level: int
    name: str
    fromlist: tuple[str, ...]
    is_conditional: bool


def in_pickle(definitions: Iterable[Any], modules: Iterable[str]) -> list[str]:
    """The assignments behind a pickle's functions and classes, and behind the `modules` that it names."""
    own = tuple(name for name in modules if _is_own(name))
    functions, names = [], set[str]()
    for definition in definitions:
        if definition.__module__ in own:
            names.add(definition.__qualname__.partition(".")[0])
        if isinstance(definition, FunctionType):
            scope, code = definition.__globals__, definition.__code__
            is_ours = str(scope.get("__name__")).partition(".")[0] == "actorrt"
            if not (is_ours or imports.is_installed_file(code.co_filename)):
                functions.append((code, scope.get("__package__") or ""))
    if not (own or functions):
        return []
    key = own, frozenset(names), tuple(functions)
    known = _results.get(key)
    if known is None or any(stamp_of(path) != stamp for path, stamp in known[1].items()):
        search = _Search(None)
        search.mention(names)
        for name in own:
            search.add_module(name)
        for code, package in functions:
            search.add_definition(code, package)
        if len(_results) >= _RESULTS_MAX:
            _results.clear()
        known = _results[key] = search.finish(), search.stamps
    return known[0]


def in_script(arguments: list[str]) -> list[str]:
    """What a script imports before it can have set a variable, and then its assignments."""
    from actorrt.actors.scripts import import_root  # Its imports would slow every worker's start.

    search = _Search(import_root(arguments))
    if arguments[0] == "-m":
        search.add_module(f"{arguments[1]}.__main__")
    else:
        with (
            contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError),
            open(arguments[0], "rb") as file,
        ):
            search.add_top(compile(file.read(), arguments[0], "exec", dont_inherit=True), "", False)
    found = search.finish()
    return [*search.leading_imports, *found]


def _is_own(name: str) -> bool:
    return (
        name != "__main__" and (spec := imports.spec_of(name)) is not None and not imports.is_installed(spec)
    )


class _Search:
    def __init__(self, script_root: str | None) -> None:
        self.stamps: dict[str, Stamp] = {}
        self.leading_imports: list[str] = []
        self._script_root = script_root
        self._is_leading = script_root is not None
        self._can_call_writer = False
        self._found: dict[str, None] = {}
        self._specs: dict[str, ModuleSpec | None] = {}
        self._mentioned: set[str] = set()
        self._unmentioned: dict[str, list[tuple[CodeType, str]]] = {}
        self._queue: list[tuple[CodeType, str]] = []

    def finish(self) -> list[str]:
        self._is_leading = False
        while self._queue:
            code, package = self._queue.pop()
            self._found.update((assignment.encode(), None) for _, assignment in environ_writes.find(code))
            self.mention(code.co_names)
            for statement in _imports_in(code):
                self._add_import(statement, package)
            self._queue += [(nested, package) for nested in _nested(code)]
        return sorted(self._found)

    def mention(self, names: Iterable[str]) -> None:
        for name in set(names) - self._mentioned:
            self._mentioned.add(name)
            self._queue += self._unmentioned.pop(name, ())

    def add_definition(self, code: CodeType, package: str) -> None:
        self._queue.append((code, package))

    def add_module(self, name: str) -> ModuleSpec | None:
        """Search the module and its parents, if they are the user's own. Then it returns the spec."""
        if name in self._specs:
            return self._specs[name]
        spec = self._specs[name] = self._locate(name)
        if spec and spec.origin and spec.origin.endswith(".py"):
            self.stamps[spec.origin] = stamp = stamp_of(spec.origin)
            if code := _code_of(spec.origin, stamp):
                self.add_top(code, spec.parent or "", self._script_root is None and name in sys.modules)
        return spec

    def add_top(self, code: CodeType, package: str, has_run_here: bool) -> None:
        written = list(environ_writes.find(code))
        for _, assignment in written:
            if not has_run_here:
                self._found[assignment.encode()] = None
            elif not assignment.value and not _OF_PROCESS.isdisjoint((*code.co_names, *code.co_consts)):
                self._found[assignment._replace(is_first=True).encode()] = None
        stored, loaded, end = set[str](), set[str](), written[0][0] if written else sys.maxsize
        if self._is_leading:
            self._can_call_writer = self._can_call_writer or any(map(_has_assignment, _nested(code)))
        calls = []
        for offset, operation, argument in _steps(code):
            if operation in ("STORE_NAME", "LOAD_NAME"):
                (stored if operation == "STORE_NAME" else loaded).add(name := code.co_names[argument])
                if operation == "LOAD_NAME" and name == "sys":  # It may change the import path.
                    end = min(end, offset)
            elif operation.startswith("CALL"):
                calls.append(offset)
        self.mention(set(code.co_names) - stored | loaded)
        for nested in _nested(code):
            is_used = nested.co_name in self._mentioned or nested.co_name.startswith("<")
            (self._queue if is_used else self._unmentioned.setdefault(nested.co_name, [])).append(
                (nested, package)
            )
        previous = -1
        for statement in [*_imports_in(code), None]:
            offset = statement.offset if statement else len(code.co_code)
            if self._is_leading:
                may_have_called = self._can_call_writer and any(previous < it < offset for it in calls)
                self._is_leading = offset < end and not may_have_called
            if statement:
                self._add_import(statement, package)
            previous = offset

    def _add_import(self, statement: _Import, package: str) -> None:
        name = imports.absolute_name(statement.name, statement.level, package)
        leading_count = len(self.leading_imports)
        spec = self.add_module(name) if name else None
        if spec and spec.submodule_search_locations is not None:
            for item in statement.fromlist:
                self.add_module(f"{name}.{item}")
        elif spec is None and name and self._is_leading:
            self.leading_imports.append(name)
        if statement.is_conditional:
            del self.leading_imports[leading_count:]

    def _locate(self, name: str) -> ModuleSpec | None:
        parent, _, _ = name.rpartition(".")
        spec = None
        with contextlib.suppress(ImportError, ValueError, KeyError, AttributeError):
            if parent:
                holder = self.add_module(parent)
                if holder and holder.submodule_search_locations:
                    spec = imports.spec_of(name) or _find_in(name, holder.submodule_search_locations)
            elif name not in sys.stdlib_module_names and name != "__main__":
                spec = _find_in(name, [self._script_root]) if self._script_root else None
                if spec is None or not spec.origin:  # A mere folder shadows no package.
                    spec = imports.spec_of(name) or importlib.util.find_spec(name) or spec
        return spec if spec and not imports.is_installed(spec) else None


def _find_in(name: str, folders: Iterable[str]) -> ModuleSpec | None:
    """Unlike `PathFinder` alone, this finds a folder without `__init__.py` whose parent is not imported."""
    last = name.rpartition(".")[2]
    found = PathFinder.find_spec(last, folders := list(folders))
    if found is None:
        return None
    spec = ModuleSpec(name, None, origin=found.origin)
    spec.has_location = found.has_location
    if found.submodule_search_locations is not None:
        paths = [os.path.join(folder, last) for folder in folders]
        spec.submodule_search_locations = list(filter(os.path.isdir, paths))
    return spec


@functools.lru_cache(maxsize=1024)
def _code_of(path: str, stamp: Stamp) -> CodeType | None:
    with contextlib.suppress(OSError, ImportError, SyntaxError, ValueError, RecursionError, EOFError):
        return SourceFileLoader("", path).get_code("")
    return None  # The worker reports what is wrong with it.


def _nested(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _has_assignment(code: CodeType) -> bool:
    return any(environ_writes.find(code)) or any(map(_has_assignment, _nested(code)))


def _steps(code: CodeType) -> Iterator[tuple[int, str, int]]:
    """Offset, operation and argument of each instruction. `dis` takes many times as long."""
    data, high = code.co_code, 0
    for offset in range(0, len(data), 2):
        if data[offset] == dis.EXTENDED_ARG:
            high = (high | data[offset + 1]) << 8
        elif data[offset]:  # Zero is a cache entry.
            yield offset, dis.opname[data[offset]], high | data[offset + 1]
            high = 0


def _imports_in(code: CodeType) -> list[_Import]:
    if _IMPORT_NAME not in code.co_code[::2]:
        return []
    found, constants, branch_end = [], list[Any](), 0
    for offset, operation, argument in _steps(code):
        if operation in ("LOAD_CONST", "LOAD_SMALL_INT"):
            constants.append(code.co_consts[argument] if operation == "LOAD_CONST" else argument)
        elif operation.startswith("POP_JUMP") and "BACKWARD" not in operation:
            branch_end = max(branch_end, offset + 2 * argument + 2)
        elif operation == "IMPORT_NAME":
            level, fromlist = constants[-2:]
            found.append(_Import(offset, level, code.co_names[argument], fromlist or (), offset < branch_end))
    return found
