"""Looks into the values that a module holds: their parts, and the paths to those."""

import collections
import contextlib
import functools
import sys
import types
from collections.abc import Mapping
from typing import Any

from actorrt.node.imports import is_own, variables_of

ATTRIBUTE, ITEM = 0, 1

Path = tuple[tuple[int, Any], ...]  # From a module down: ATTRIBUTE or ITEM, and the name or key.
Parts = tuple[Mapping[Any, Any], Mapping[Any, Any]]  # Attributes, then items.

_ITEMS_MAX = 1000  # A larger container is compared by its checksum, which is much quicker.
_SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})
_FIXED = (types.ModuleType, types.BuiltinFunctionType, property, classmethod, staticmethod, types.MethodType)
_FIXED_PACKAGES = frozenset(
    {"__future__", "datetime", "decimal", "enum", "fractions", "logging", "pathlib", "re", "types", "typing"}
)
_CONFIG_PACKAGES = frozenset({"argparse", "configparser", "ml_collections", "omegaconf"})
# The interpreter writes these by itself.
_BOOKKEEPING = frozenset(
    {
        *("__annotate_func__", "__annotations__", "__annotations_cache__", "__builtins__", "__cached__"),
        *("__file__", "__loader__", "__path__", "__slotnames__", "__spec__", "__warningregistry__"),
        *("_abc_impl", "@py_builtins", "@pytest_ar"),
    }
)
_IS_WRITTEN_IN_PYTHON = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_NONE: Mapping[Any, Any] = {}


class _Absent:
    """Stands for a part that does not exist, or a setting that has its default."""

    def __reduce__(self) -> str:
        return "ABSENT"


ABSENT = _Absent()


def is_fixed(value: Any) -> bool:
    """Whether the program can only replace the value, and not change it in place."""
    kind: Any = type(value)
    if kind in _SCALARS:
        return True
    if kind is tuple or kind is frozenset:
        return len(value) <= _ITEMS_MAX and all(map(is_fixed, value))
    if kind is types.FunctionType:
        has_state = value.__closure__ or value.__dict__ or not is_fixed(value.__defaults__)
        return not (has_state and is_own(value.__globals__.get("__name__")))
    if issubclass(kind, type):
        return kind.__module__ == "enum" or not is_own(value.__module__)
    return _has_fixed_instances(kind) or value is sys.modules or value is sys.path or value is sys.argv


@functools.lru_cache(maxsize=1024)
def _has_fixed_instances(kind: type) -> bool:
    if kind is types.SimpleNamespace:
        return False
    packages = {str(base.__module__).partition(".")[0] for base in kind.__mro__ if base.__name__ != "Generic"}
    is_descriptor = hasattr(kind, "__get__") and kind.__module__ in (
        "builtins",
        "_collections",
        "collections",
        "functools",
    )
    return issubclass(kind, _FIXED) or is_descriptor or not packages.isdisjoint(_FIXED_PACKAGES)


def parts_of(value: Any) -> Parts | None:
    """A value's attributes and items.

    None for a library's object or a large container, which is one piece.
    """
    kind: Any = type(value)
    if kind is dict or kind is list:
        if len(value) > _ITEMS_MAX:
            return None
        return _NONE, value.copy() if kind is dict else dict(enumerate(value))
    if issubclass(kind, type | types.ModuleType):
        attributes = dict(variables_of(value))
        for name in _BOOKKEEPING.intersection(attributes):
            del attributes[name]
        return attributes, _NONE
    if kind is types.FunctionType:
        items = {"__defaults__": value.__defaults__}
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                items[name] = cell.cell_contents
        return value.__dict__.copy(), items
    if (slots := _slots_if_open(kind)) is None:
        return None
    attributes = dict(variables_of(value))
    for name, slot in slots.items():
        with contextlib.suppress(AttributeError):
            attributes[name] = slot.__get__(value)
    if not issubclass(kind, dict):
        return attributes, _NONE
    return (attributes, dict(dict.items(value))) if dict.__len__(value) <= _ITEMS_MAX else None


@functools.lru_cache(maxsize=1024)
def _slots_if_open(kind: type) -> dict[str, Any] | None:
    """The slots of a class whose instances are looked into: the user's own, and those that hold settings."""
    is_config = str(kind.__module__).partition(".")[0] in _CONFIG_PACKAGES or kind is types.SimpleNamespace
    if not (is_config or issubclass(kind, dict) or kind.__module__ == "__main__" or is_own(kind.__module__)):
        return None
    if not issubclass(kind, dict | types.SimpleNamespace) and any(
        base is not object and not base.__flags__ & _IS_WRITTEN_IN_PYTHON for base in kind.__mro__
    ):
        return None  # Its content is out of sight, in C.
    members = (vars(base).items() for base in kind.__mro__ if "__slots__" in vars(base))
    return {name: it for items in members for name, it in items if type(it) is types.MemberDescriptorType}


def read(value: Any, path: Path) -> Any:
    """The part at the end of the path, or ABSENT."""
    for way, key in path:
        if way == ATTRIBUTE and key in (namespace := variables_of(value)):
            value = namespace[key]
        elif parts := parts_of(value):
            value = parts[way].get(key, ABSENT)
        elif way == ITEM and isinstance(value, dict | list):  # It has grown large.
            value = (value if isinstance(value, dict) else dict(enumerate(value))).get(key, ABSENT)
        else:
            return ABSENT
    return value


def write(owner: Any, way: int, key: Any, value: Any) -> None:
    """Set or delete one part, past any checks of the owner's: it may have been frozen since the change."""
    kind: Any = type(owner)
    if way == ITEM and isinstance(owner, list):
        owner[key : key + 1] = [] if value is ABSENT else [value]
    elif way == ITEM and isinstance(owner, types.FunctionType):
        if key == "__defaults__":
            owner.__defaults__ = value
        elif value is not ABSENT and owner.__closure__:
            owner.__closure__[owner.__code__.co_freevars.index(key)].cell_contents = value
    elif way == ITEM:
        plain: Any = collections.OrderedDict if isinstance(owner, collections.OrderedDict) else dict
        plain.pop(owner, key, None) if value is ABSENT else plain.__setitem__(owner, key, value)
    elif isinstance(owner, type) or key in (_slots_if_open(kind) or ()):
        plain = type if isinstance(owner, type) else object
        if value is not ABSENT:
            plain.__setattr__(owner, key, value)
        elif read(owner, ((way, key),)) is not ABSENT:
            plain.__delattr__(owner, key)
    else:
        write(variables_of(owner), ITEM, key, value)


def describe(module: str, path: Path) -> str:
    return module + "".join(f".{key}" if way == ATTRIBUTE else f"[{key!r}]" for way, key in path)
