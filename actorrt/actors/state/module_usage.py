"""Which of the user's modules a function uses, read from their source."""

import ast
import functools
import importlib.util
import re
import sys
from collections.abc import Iterable, Iterator
from types import CodeType

from actorrt.node.imports import absolute_name, is_own

IMPORTS_BY_NAME = frozenset({"import_module", "__import__", "instantiate", "get_class"})

_IMPORT = r"(?m)^[ \t]*(?:from +([\w.]+) +)?import +(\([^)]*\)|.*)"
_SPAWN = ("actorrt.spawn(", ").spawn(", "await spawn(")


def read_source(path: object) -> str:
    """A file's source text, or an empty string if it cannot be read."""
    try:
        with open(str(path), "rb") as file:
            return importlib.util.decode_source(file.read())
    except (OSError, SyntaxError, UnicodeError):
        return ""


_sources: dict[str, tuple[object, str]] = {}  # By module, with its spec, which a reload replaces.


def source_of(module: str) -> str:
    """A module's source text. For a notebook's `__main__`, that is the cells that have run."""
    names = getattr(sys.modules.get(module), "__dict__", {})
    if module == "__main__" and isinstance(cells := names.get("_ih"), list):
        return "\n".join(map(str, cells))
    version = names.get("__spec__") or names.get("__file__")
    if module not in _sources or _sources[module][0] is not version:
        _sources[module] = version, read_source(names["__file__"]) if "__file__" in names else ""
    return _sources[module][1]


def statements_of(source: bytes | str) -> list[ast.stmt]:
    """The source's top-level statements, or none if it is not Python."""
    try:
        return ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError):
        return []


def imports_by_name(source: bytes) -> bool:
    """Whether this code may import modules that it does not spell out."""
    return any(word.encode() in source for word in (*IMPORTS_BY_NAME, "pydoc"))


@functools.lru_cache(maxsize=4096)
def calls_spawn(source: str) -> bool:
    return any(call in source for call in _SPAWN)


@functools.lru_cache(maxsize=4096)
def seeds_random(source: str) -> bool:
    return "random.seed(" in source or ("from random import" in source and "seed(" in source)


def with_nested(codes: Iterable[CodeType]) -> Iterator[CodeType]:
    """This code, and that of the functions and classes within it."""
    for code in codes:
        yield code
        yield from with_nested(it for it in code.co_consts if isinstance(it, CodeType))


def names_in(codes: Iterable[CodeType]) -> set[str]:
    """The globals, attributes and modules that this code names, and its strings."""
    names: set[str] = set()
    for code in with_nested(codes):
        names.update(code.co_names)
        for constant in code.co_consts:
            items = constant if isinstance(constant, tuple) else [constant]
            names.update(it for it in items if type(it) is str)
    return names


def imported_by(module: str) -> set[str]:
    """The user's loaded modules that one module imports, in its functions too."""
    package = getattr(sys.modules.get(module), "__package__", None) or ""
    return set(filter(is_own, names_imported(source_of(module), package) | {module.rpartition(".")[0]}))


@functools.lru_cache(maxsize=4096)
def names_imported(source: str, package: str) -> frozenset[str]:
    names: set[str] = set()
    for origin, listed in re.findall(_IMPORT, source):
        words = re.findall(r"[\w.]+", listed)
        origin = absolute_name(origin.lstrip("."), len(origin) - len(origin.lstrip(".")), package)
        names.update([origin, *(f"{origin}.{word}" for word in words)] if origin else words)
    return frozenset(names)


def used_modules(modules: Iterable[str], codes: Iterable[CodeType]) -> set[str]:
    """The user's loaded modules that a worker may import, given those that a pickle names, and its code."""
    names = names_in(codes)
    queue = [name for name in {*modules, *names} if name != "__main__" and is_own(name)]
    queue += [inner for name in queue for leaf in names if is_own(inner := f"{name}.{leaf}")]
    used = set(queue)
    for name in queue:
        queue += (new := imported_by(name) - used)
        used |= new
    return used
