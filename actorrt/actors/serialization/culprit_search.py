"""Finds the innermost part of a value that fails a test."""

import asyncio
import contextlib
import functools
import itertools
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from actorrt.actors.serialization.definitions import METHOD_TYPES, globals_in

Part = tuple[str, Any]

_GLOBAL = " -> its global "
_DEPTH_MAX = 30
_PARTS_MAX = 100_000


def find(parts: Iterable[Part], passes: Callable[[Any, bool], bool]) -> Part | None:
    """Return the innermost part that fails the test, with its path.

    The test is also told whether the part lies in a function's global or a class's attribute.
    """
    found: Part | None = None
    visited: dict[int, Any] = {}
    is_inside = False

    def is_top_level(path: str, value: Any) -> bool:
        in_class = found is not None and isinstance(found[1], type) and path.startswith(f"{found[0]}.")
        return is_inside or _GLOBAL in path or (in_class and not isinstance(value, METHOD_TYPES))

    def fails(part: Part) -> bool:
        return id(part[1]) not in visited and not passes(part[1], is_top_level(*part))

    # Naming the part is a courtesy: an object that fights inspection is named as a whole.
    with contextlib.suppress(Exception):
        for _ in range(_DEPTH_MAX):
            candidates = itertools.islice(parts, _PARTS_MAX)
            failing = next(filter(fails, candidates), None)
            if failing is None:
                break
            found, is_inside = failing, is_top_level(*failing)
            visited[id(found[1])] = found[1]
            parts = _parts_of(*found)
    return found


def _parts_of(path: str, value: Any) -> Iterator[Part]:
    if asyncio.isfuture(value) or isinstance(value, threading.Thread):
        return
    if isinstance(value, dict):
        for key, item in value.items():
            yield from ((f"a key of {path}", key), (f"{path}[{key!r}]", item))
    elif isinstance(value, list | tuple):
        yield from ((f"{path}[{index}]", item) for index, item in enumerate(value))
    elif isinstance(value, set | frozenset):
        yield from ((f"a member of {path}", item) for item in value)
    elif isinstance(value, types.FunctionType):
        yield from _parts_of_function(path, value)
    elif isinstance(value, types.MethodType):
        yield from ((f"{path}.__self__", value.__self__), (path, value.__func__))
    elif isinstance(value, classmethod | staticmethod):
        yield path, value.__func__
    elif isinstance(value, functools.partial):
        yield from ((f"{path}.{name}", getattr(value, name)) for name in ("func", "args", "keywords"))
    else:
        attributes = {name: getattr(value, name, None) for name in getattr(type(value), "__slots__", ())}
        attributes.update(getattr(value, "__dict__", {}))
        yield from ((f"{path}.{name}", item) for name, item in attributes.items() if name != "_abc_impl")
        yield from (
            (base.__name__, base) for base in (value.__bases__ if isinstance(value, type) else [type(value)])
        )


def _parts_of_function(path: str, function: types.FunctionType) -> Iterator[Part]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            yield f"{path} -> its variable {name}", cell.cell_contents
    for name in globals_in(function.__code__):
        if name in function.__globals__:
            yield f"{path}{_GLOBAL}{name}", function.__globals__[name]
    yield f"{path}.__defaults__", function.__defaults__
    yield f"{path}.__kwdefaults__", function.__kwdefaults__
