"""Objects that travel by name, because the receiver has its own and a copy would not act as it does."""

import contextvars
import functools
import importlib
import os
import sys
import threading
import types
import weakref
from typing import Any

import cloudpickle

from actorrt.actors.serialization import digests
from actorrt.node import imports
from actorrt.node.imports import is_installed_module, variables_of

Reduced = tuple[Any, ...]

# A library may keep one of these in any of its modules, and only that very one means anything to it.
_OPAQUE = (
    object,
    contextvars.ContextVar,
    threading.local,
    type(threading.Lock()),
    type(threading.RLock()),
    weakref.WeakKeyDictionary,
    weakref.WeakValueDictionary,
)

# Both keep their objects for good, as a plain `object()` has no weak references.
_sentinels: dict[bytes, object] = {}
_sentinel_ids: dict[int, bytes] = {}


def attribute(module: str, path: str) -> Any:
    return functools.reduce(getattr, path.split("."), importlib.import_module(module))


def importable_module_of(namespace: dict[str, Any]) -> types.ModuleType | None:
    """The module whose globals these are, if another process can import it."""
    name = namespace.get("__name__")
    if type(name) is not str or name == "__main__" or (spec := imports.spec_of(name)) is None:
        return None
    module = sys.modules[name]
    # A module that is still being imported may be a script, which would run again.
    if vars(module) is not namespace or getattr(spec, "_initializing", False):
        return None
    package = name.partition(".")[0]
    is_found = imports.is_installed(spec) or _is_on_path(package, tuple(sys.path))
    is_by_value = cloudpickle.cloudpickle._is_registered_pickle_by_value(module)
    return module if is_found and not is_by_value else None


@functools.lru_cache(256)
def _is_on_path(package: str, path: tuple[str, ...]) -> bool:
    """False for a module that was loaded from a file by hand, as pytest does. `path` only keys the cache."""
    loaded = imports.spec_of(package)
    for finder in sys.meta_path:
        if not type(finder).__module__.startswith("actorrt.") and (found := finder.find_spec(package, None)):
            return loaded is not None and found.origin == loaded.origin
    return False


def reduce_module(module: types.ModuleType) -> Reduced | None:
    """Pickle a module by name if it has a subclass, which cloudpickle cannot handle.

    torch's backends and lazy modules are of that kind.
    """
    name = variables_of(module).get("__name__", "")
    if type(module) is types.ModuleType and name in sys.modules:
        return None
    if sys.modules.get(name) is module:
        return importlib.import_module, (name,)
    parent, _, last = name.rpartition(".")
    if variables_of(sys.modules.get(parent)).get(last) is module:  # As torch.ops.aten is.
        return getattr, (sys.modules[parent], last)
    if aliases := [alias for alias, loaded in list(sys.modules.items()) if loaded is module]:
        return importlib.import_module, (aliases[0],)
    return None


def reduce_opaque(obj: Any) -> Reduced | None:
    """Pickle a sentinel, lock or the like by name, if a library's module holds it."""
    found = _opaque_attributes(len(sys.modules)).get(id(obj))
    return (attribute, found[1:]) if found else None


@functools.lru_cache(1)
def _opaque_attributes(module_count: int) -> dict[int, tuple[object, str, str]]:
    """Index such objects by id. `module_count` only keys the cache, so that an import renews it."""
    found: dict[int, tuple[object, str, str]] = {}
    kinds = {id(kind) for kind in _OPAQUE}
    for module in list(sys.modules):
        held = [(name, it) for name, it in _attributes(module) if id(type(it)) in kinds]
        if held and is_installed_module(module):
            for name, value in held:
                found.setdefault(id(value), (value, module, name))
    return found


def reduce_sentinel(sentinel: object) -> Reduced:
    """A script's `MISSING = object()` is one object in each process, however often it arrives."""
    if reduced := reduce_opaque(sentinel):
        return reduced
    if (sentinel_id := _sentinel_ids.get(id(sentinel))) is None:
        _sentinel(sentinel_id := os.urandom(16), sentinel)
    return _sentinel, (sentinel_id,)


def _sentinel(sentinel_id: bytes, new: object = None) -> object:
    sentinel = _sentinels.setdefault(sentinel_id, new or object())
    _sentinel_ids[id(sentinel)] = sentinel_id
    return sentinel


def singletons_of(kind: type) -> dict[int, tuple[object, str, str]]:
    """The instances of a library's class that the class's own module or packages hold, by their ids."""
    found: dict[int, tuple[object, str, str]] = {}
    module = kind.__module__
    if not (isinstance(module, str) and is_installed_module(module)):
        return found
    while module:
        found.update({id(it): (it, module, name) for name, it in _attributes(module) if type(it) is kind})
        module = module.rpartition(".")[0]
    return found


def has_only_constants(obj: Any) -> bool:
    """Whether it is a plain object whose attributes, if it has any, are numbers, strings and the like."""
    kind: Any = type(obj)
    is_plain = kind.__reduce_ex__ is object.__reduce_ex__ and kind.__reduce__ is object.__reduce__
    if not is_plain or any(vars(base).get("__slots__") for base in kind.__mro__):
        return False
    is_python = all(base is object or "__module__" in vars(base) for base in kind.__mro__)
    return is_python and all(type(value) in digests.ATOMS for value in variables_of(obj).values())


def _attributes(module: str) -> list[tuple[str, Any]]:
    return list(variables_of(sys.modules.get(module)).items())
