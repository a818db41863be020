"""Keeps a script's global and a module's object one object, as after `from config import cfg`.

A copy would not do: a trainable that sets `cfg.lr` expects the modules that read `cfg` to see that.
"""

import functools
import importlib
import re
from types import FunctionType, ModuleType
from typing import Any

from actorrt.actors.serialization import pickling
from actorrt.actors.serialization.definitions import Call
from actorrt.actors.state import module_usage, values
from actorrt.actors.state.history import history
from actorrt.actors.state.settings.library_settings import is_same
from actorrt.actors.state.values import ABSENT, Path

_OF_THE_PROCESS = r"(?im)^.*(?:environ|getenv|pid|rank|world|cuda|device|gpu|host).*$"


def _alias(module: str, path: Path, value: Any) -> Call:
    if history.is_edited(module) or not pickling.can_pickle(value):
        return Call(_resolve, module, path)
    # Its own pickle, as the value may refer to the function whose global it is.
    return Call(_resolve, module, path, pickling.dumps(value), _own_words(module_usage.source_of(module)))


@functools.lru_cache(maxsize=64)
def _own_words(source: str) -> frozenset[str]:
    """The names on the lines where a module looks at its rank, device or process."""
    return frozenset(
        word for line in re.findall(_OF_THE_PROCESS, source) for word in re.findall(r"\w+", line)
    )


def replace_in(variables: dict[str, Any]) -> list[str]:
    """Put an alias in place of each value that belongs to one of the user's modules. Returns those."""
    modules = []
    for name, value in variables.items():
        if issubclass(type(value), type | FunctionType | ModuleType):
            continue
        if place := history.snapshots.place_of(value):
            variables[name] = _alias(*place, value)
            modules.append(place[0])
    return modules


def _resolve(module: str, path: Path, pickled: bytes | None = None, own: frozenset[str] = frozenset()) -> Any:
    value = values.read(importlib.import_module(module), path)
    if pickled is not None:
        callers = pickling.loads(pickled)
        return value if _overlay(value, callers, own, set()) else callers
    if value is ABSENT:
        raise ImportError(
            f"{values.describe(module, path)} no longer exists, because its module was edited. "
            "Undo the edit, or restart the program."
        )
    return value


def _overlay(value: Any, callers: Any, own: frozenset[str], seen: set[int]) -> bool:
    """Give the worker's object the caller's content, such as a time or a random draw of the module's import.

    Returns False if the object has to be replaced instead.
    """
    if value is callers or id(value) in seen or is_same(value, callers):
        return True
    if (
        type(value) is not type(callers)
        or values.is_fixed(value)
        or (callable(value) and hasattr(value, "__qualname__"))
    ):
        return False
    parts, callers_parts = values.parts_of(value), values.parts_of(callers)
    if parts is None or callers_parts is None:
        return False
    seen.add(id(value))
    for way, (mine, theirs) in enumerate(zip(parts, callers_parts, strict=True)):
        for key in [*theirs, *(key for key in reversed(list(mine)) if key not in theirs)]:
            part = theirs.get(key, ABSENT)
            is_container = values.parts_of(mine.get(key)) is not None
            if (is_container or key not in own) and not _overlay(mine.get(key, ABSENT), part, own, seen):
                values.write(value, way, key, part)
    return True
