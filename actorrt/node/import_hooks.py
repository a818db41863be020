"""Runs functions around imports: of a named module, of the user's own modules, or of every statement."""

import builtins
import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any, Protocol

from actorrt.node import imports

# An import's name and from-list, and for a relative one its level and the importer's package.
Statement = tuple[str, Sequence[str] | None, int, str | None]


class Pinned(Protocol):
    """The user's modules as they were at an earlier time."""

    def locate_quickly(self, name: str, folders: Iterable[str] | None) -> ModuleSpec | None: ...
    def locate(self, name: str, folders: Iterable[str], found: ModuleSpec | None) -> ModuleSpec | None: ...
    def old_source(self, path: str) -> bytes | None: ...


# Each takes a module's name, and gives a context for its import. The first is the outermost.
around_own_imports: list[Callable[[str], contextlib.AbstractContextManager[None]]] = []
pinned: Pinned | None = None
on_found: Callable[[ModuleSpec], None] | None = None  # Not called for the modules within a library.

_waiting: dict[str, list[Callable[[ModuleType], None]]] = {}


def when_imported(name: str, hook: Callable[[ModuleType], None]) -> None:
    """Call `hook` with the module: now if it is loaded, and otherwise before its importer goes on."""
    if (module := sys.modules.get(name)) is not None:
        hook(module)
    else:
        _waiting.setdefault(name, []).append(hook)


def _run_hooks(name: str, module: ModuleType) -> None:
    for hook in _waiting.pop(name, ()):
        hook(sys.modules.get(name, module))


def watch_statements(on_import: Callable[[Statement], None]) -> Callable[[], None]:
    """Call `on_import` before each import, even of a module that is loaded.

    Returns a function that ends this.
    """
    machinery: Any = importlib._bootstrap
    plain_statement, plain_call, is_on = builtins.__import__, machinery._gcd_import, True

    @functools.wraps(plain_statement)
    def statement(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        try:
            if is_on:
                on_import((name, fromlist, level, globals.get("__package__") if level and globals else None))
            return plain_statement(name, globals, locals, fromlist, level)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # Hides this frame.
            raise

    def call(name: str, package: str | None = None, level: int = 0) -> Any:
        if is_on:
            on_import((name, None, level, package))
        return plain_call(name, package, level)

    def stop() -> None:
        nonlocal is_on
        is_on, machinery._gcd_import = False, plain_call
        if builtins.__import__ is statement:  # A library may have wrapped it in turn.
            vars(builtins)["__import__"] = plain_statement

    vars(builtins)["__import__"], machinery._gcd_import = statement, call
    return stop


class OwnModuleFinder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if pinned and (spec := pinned.locate_quickly(name, path)):
            return spec
        if name not in _waiting and imports.is_in_library(name):
            return None
        finders = sys.meta_path[sys.meta_path.index(OwnModuleFinder) + 1 :]
        specs = (it.find_spec(name, path, target) for it in finders if hasattr(it, "find_spec"))
        spec = next(filter(None, specs), None)
        if pinned:
            spec = pinned.locate(name, sys.path if path is None else path, spec)
        if spec and type(spec.loader) is SourceFileLoader and not imports.is_installed(spec):
            spec.loader = OwnLoader(name, str(spec.origin))
        elif spec and spec.loader and name in _waiting:
            loader: Any = _HookedLoader(spec.loader)
            spec.loader = loader
        if spec and on_found:
            on_found(spec)
        return spec


class OwnLoader(SourceFileLoader):
    """Loads one of the user's own modules."""

    def get_code(self, fullname: str | None) -> CodeType | None:
        # The file is compared after it has been read, so that an edit cannot come in between.
        try:
            code = super().get_code(self.name)
        except (OSError, SyntaxError, ValueError):
            if not (pinned and pinned.old_source(self.path) is not None):
                raise
        source = pinned.old_source(self.path) if pinned else None
        return code if source is None else self.source_to_code(source, self.path)

    def exec_module(self, module: ModuleType) -> None:
        is_imported = sys.modules.get(self.name) is module  # Or else it is only run.
        if is_imported and around_own_imports:
            with contextlib.ExitStack() as stack:
                for context in around_own_imports:
                    stack.enter_context(context(self.name))
                super().exec_module(module)
        else:
            super().exec_module(module)
        if is_imported:
            _run_hooks(self.name, module)


class _HookedLoader:
    """Stands in for a library module's loader until the module runs."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        spec = vars(module)["__spec__"]
        spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        _run_hooks(spec.name, module)
