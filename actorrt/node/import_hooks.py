"""Runs a function as soon as a module has been imported, or before every import statement."""

import builtins
import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Hook = Callable[[ModuleType], None]
# An import's name and from-list, and for a relative one its level and the importer's package.
Statement = tuple[str, Sequence[str] | None, int, str | None]

_waiting: dict[str, list[Hook]] = {}


def when_imported(name: str, hook: Hook) -> None:
    """Call `hook` with the module: now if it is loaded, and otherwise before its importer goes on."""
    if (module := sys.modules.get(name)) is not None:
        hook(module)
        return
    _waiting.setdefault(name, []).append(hook)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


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


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        for finder in sys.meta_path[sys.meta_path.index(_Finder) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                if spec.loader is not None:
                    loader: Any = _Loader(spec.loader)
                    spec.loader = loader
                return spec
        return None


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        spec = vars(module)["__spec__"]
        spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        for hook in _waiting.pop(spec.name, ()):
            hook(sys.modules.get(spec.name, module))
