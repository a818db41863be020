"""How classes and functions travel by value, on top of cloudpickle's way of taking them apart.

A process has one copy of such a class. When the class arrives again, that copy gets the sender's changes; see
`class_versions`. A function is a new copy each time, with the globals that it had when it was sent.
"""

import abc
import builtins
import contextlib
import enum
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import cloudpickle

from actorrt.actors.serialization import by_name, class_versions, digests
from actorrt.actors.serialization.by_name import Reduced
from actorrt.actors.serialization.class_versions import ClassHistory, Key

Filler = Callable[[Any, Any], object]
Namespace = dict[str, Any]

binds_in_main = False  # True in a worker and its children, whose `__main__` is no script.

METHOD_TYPES = (types.FunctionType, classmethod, staticmethod, property)

# Python sets these by itself, at times that differ between processes.
_UNVERSIONED = frozenset({"__module__", "__slotnames__", "__firstlineno__", "__annotations_cache__"})
# Libraries generate these with the class. They are slow to digest, and nobody changes them in place.
_GENERATED = ("__dataclass_", "__attrs_", "__pydantic_", "__annotations__", "__orig_bases__")

_histories: "weakref.WeakKeyDictionary[type, ClassHistory]" = weakref.WeakKeyDictionary()
_classes: "weakref.WeakValueDictionary[str, type]" = cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID
globals_in: Callable[[types.CodeType], Iterable[str]] = cloudpickle.cloudpickle._extract_code_globals


class _Arrivals(threading.local):
    """The entries that this thread has applied and not yet digested."""

    def __init__(self) -> None:
        self.entries: list[
            tuple[ClassHistory, dict[Key, Any], list[types.FunctionType], dict[Key, object]]
        ] = []


_arrivals = _Arrivals()


class Call:
    """Pickles as the result of a call that the loader makes."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._reduced = function, args

    def __reduce__(self) -> Reduced:
        return self._reduced


class _Boundary:
    """Tells a sender, when the pickler gets here, that it is entering or leaving top-level values."""

    def __init__(self, depth: list[int], step: int) -> None:
        self._depth, self._step = depth, step

    def __reduce__(self) -> Reduced:
        self._depth[0] += self._step
        return tuple, ()


class _Changes(NamedTuple):
    route: tuple[str, ...]
    versions: dict[Key, class_versions.Version]
    large_digests: dict[Key, object]
    changed_globals: dict[Key, Any]  # The functions bring the others.
    functions: list[types.FunctionType]


class DefinitionReducer:
    """Mends cloudpickle's reductions of the classes and functions in one pickle."""

    def __init__(self, reduce: digests.Reducer, is_top_level: bool = False) -> None:
        self._reduce = reduce
        self._depth = [int(is_top_level)]
        self._owners: dict[types.FunctionType, tuple[str, tuple[str, ...]]] = {}
        self._cells: dict[int, tuple[types.CellType, types.CellType]] = {}

    @property
    def is_in_top_level(self) -> bool:
        """Whether the pickler is inside a function's global or a class's attribute."""
        return self._depth[0] > 0

    def adjust(self, definition: Any, reduced: Reduced) -> Reduced:
        if len(reduced) != 6:
            return reduced
        adjust = self._adjust_class if isinstance(definition, type) else self._adjust_function
        return adjust(definition, reduced)

    def _as_top_level(self, values: Iterable[Any]) -> tuple[Any, ...]:
        """Wrap values in two markers, between which the pickler treats them as top-level values.

        The result must come first in a state.
        """
        objects = [value for value in values if type(value) not in digests.ATOMS]
        return (_Boundary(self._depth, 1), objects, _Boundary(self._depth, -1)) if objects else ()

    def _adjust_function(self, function: types.FunctionType, reduced: Reduced) -> Reduced:
        make, (code, fresh, name, defaults, cells), state, _, _, filler = reduced
        if cells:  # cloudpickle would give each function its own copy of a variable that several share.
            pairs = zip(function.__closure__ or (), cells, strict=True)
            cells = tuple(self._cells.setdefault(id(pair[0]), pair)[1] for pair in pairs)
        namespace = fresh
        if module := _home_of(function):
            namespace, state[1]["__globals__"] = Call(vars, module), {}
        elif owner := self._owners.get(function):
            namespace = Call(_namespace_for, *owner, function.__globals__.get("__name__"), fresh)
        top_level = self._as_top_level(state[1]["__globals__"].values())
        args = code, namespace, name, defaults, cells
        return make, args, (top_level, state, filler, fresh), None, None, _fill_function

    def _adjust_class(self, cls: type, reduced: Reduced) -> Reduced:
        make, args, (attributes, slots), _, _, filler = reduced
        class_id = args[-2]
        if isinstance(cls, enum.EnumMeta):  # cloudpickle leaves out aliases, and flags that combine others.
            members: Any = cls.__members__
            args = (*args[:3], {name: member.value for name, member in members.items()}, *args[4:])
            attributes = {name: it for name, it in attributes.items() if name not in members}
            slots, filler = {name: _given_attributes(it) for name, it in members.items()}, _fill_enum
        else:
            _restore_own_attributes(cls, attributes)
            args[3].update(_early_attributes(cls, attributes))
        digester = digests.Digester(self._reduce)
        found = {key: _digest(digester, key, it) for key, it in attributes.items() if key not in _UNVERSIONED}
        script_globals = _digest_globals(digester, found)
        history = _histories.get(cls) or _histories.setdefault(cls, ClassHistory())
        history.note(found)
        for function in digester.functions:
            self._owners.setdefault(function, (class_id, history.route))
        large = {key: digest for key, digest in found.items() if type(digest) is digests.Large}
        changed = {key: script_globals[key] for key in history.versions if key in script_globals}
        changes = history.route, history.versions, large, changed, list(digester.functions)
        data = (
            it for name, it in attributes.items() if not (name.startswith("__") or type(it) in METHOD_TYPES)
        )
        state = self._as_top_level([*data, *changed.values()]), attributes, slots, filler, changes
        return _make_class, (class_id, make, args), state, None, None, _fill_class


def _home_of(function: types.FunctionType) -> types.ModuleType | None:
    """The module whose globals a closure must share in the worker. One that only names modules needs none."""
    namespace = function.__globals__
    used = globals_in(function.__code__)
    if all(
        isinstance(namespace.get(name), types.ModuleType) or _is_builtin(name, namespace) for name in used
    ):
        return None
    return by_name.importable_module_of(namespace)


def _is_builtin(name: str, namespace: Namespace) -> bool:
    return name not in namespace and name in vars(builtins) and name not in ("globals", "eval", "exec")


def _given_attributes(member: enum.Enum) -> dict[str, Any]:
    """What the enum's own `__init__` or `__new__` has set, which the receiver does not run."""
    return {name: it for name, it in vars(member).items() if not (name[0] == name[-1] == "_")}


def _fill_enum(cls: Any, state: tuple[dict[str, Any], dict[str, dict[str, Any]]]) -> None:
    cloudpickle.cloudpickle._class_setstate(cls, (state[0], {}))
    for name, attributes in state[1].items():
        vars(cls[name]).update(attributes)


def _restore_own_attributes(cls: type, attributes: dict[str, Any]) -> None:
    """Add the attributes that cloudpickle leaves out because they equal the base's.

    Without them, the copy would follow later changes of the base.
    """
    for name, value in vars(cls).items():
        is_inherited_too = name not in attributes and not name.startswith(("__", "_abc_"))
        if is_inherited_too and type(value) is not types.MemberDescriptorType:
            attributes[name] = value


def _early_attributes(cls: type, attributes: dict[str, Any]) -> dict[str, Any]:
    """What a class needs while it is made: its slots, and constants for a base's `__init_subclass__`."""
    if type(cls) not in (type, abc.ABCMeta):
        return {}
    early = {name: it for name, it in attributes.items() if type(it) in digests.ATOMS and name[:2] != "__"}
    if "__slots__" in attributes and not issubclass(cls, tuple):  # A NamedTuple may not declare any.
        early["__slots__"] = attributes["__slots__"]
    return early


def _digest(digester: digests.Digester, key: Key, value: Any) -> object:
    if type(key) is str and key.startswith(_GENERATED):
        return id(value)
    try:
        return digester.digest(value)
    except Exception:  # If it really cannot travel, the pickler itself will say so.
        return id(value)


def _digest_globals(digester: digests.Digester, found: dict[Any, object]) -> dict[Key, Any]:
    """Add the digests of the globals that the functions met so far use, however indirectly, and give them."""
    values: dict[Key, Any] = {}
    done = 0
    while functions := list(digester.functions)[done:]:
        done += len(functions)
        for function in functions:
            for key, value in _globals_of(function).items():
                if key not in values:
                    values[key], found[key] = value, _digest(digester, key, value)
    return values


def _globals_of(function: types.FunctionType) -> dict[Key, Any]:
    """The globals that are pickled along with a function."""
    namespace = function.__globals__
    names = [name for name in globals_in(function.__code__) if name in namespace]
    if not names or _home_of(function):
        return {}
    return {(namespace.get("__name__", ""), name): namespace[name] for name in names}


def _make_class(class_id: str, make: Callable[..., type], args: tuple[Any, ...]) -> type:
    """Make a class, unless it is known. Its bases would register a second one in the first one's place."""
    known = _classes.get(class_id)
    return make(*args) if known is None else known


def _namespace_for(class_id: str, route: tuple[str, ...], module: str, fresh: Namespace) -> Namespace:
    """A method that may replace one of a known class shares the globals of the class's other methods."""
    cls = _classes.get(class_id)
    history = None if cls is None or class_versions.has_come_back(route) else _histories.get(cls)
    return next(iter(history.namespaces(module)), fresh) if history else fresh


def _fill_function(function: types.FunctionType, packed: tuple[Any, Any, Filler, Namespace]) -> None:
    _, state, filler, fresh = packed
    namespace = function.__globals__
    if namespace is fresh:
        fill(function, (state, filler))
        return
    # The globals that are there already change only by version.
    state[1]["__globals__"] = {
        name: it for name, it in state[1]["__globals__"].items() if name not in namespace
    }
    filler(function, state)
    if not hasattr(sys.modules["__main__"], function.__qualname__):
        bind_in_main(function)


def _fill_class(cls: type, packed: tuple[Any, dict[str, Any], Any, Filler, tuple[Any, ...]]) -> None:
    _, attributes, slots, filler, _ = packed
    changes = _Changes(*packed[-1])
    values: dict[Key, Any] = {**attributes, **changes.changed_globals}  # type: ignore[dict-item]
    if (history := _histories.get(cls)) is None:
        history = _histories[cls] = ClassHistory(changes.route)
        history.accept(changes.versions)
        history.add_functions(changes.functions)
        fill(cls, ((attributes, slots), filler))
        functions = changes.functions
    elif not class_versions.has_come_back(changes.route) and (newer := history.accept(changes.versions)):
        history.add_functions(changes.functions)
        filler(cls, ({key: attributes[key] for key in newer if key in attributes}, slots))
        _apply(cls, history, newer, values)
        values = {key: values[key] for key in newer if key in values}
        functions = []
    else:
        return
    _arrivals.entries.append((history, values, functions, changes.large_digests))


def _apply(cls: type, history: ClassHistory, keys: list[Key], values: dict[Key, Any]) -> None:
    """Set the changed globals, and delete the deleted attributes."""
    for key in keys:
        if isinstance(key, str) and key not in values:
            history.digests.pop(key, None)
            with contextlib.suppress(AttributeError, TypeError):  # This process has deleted it too.
                delattr(cls, key)
        elif isinstance(key, tuple) and key in values:
            for namespace in history.namespaces(key[0]):
                namespace[key[1]] = values[key]
            if type(values[key]) is types.FunctionType:
                bind_in_main(values[key])
    abc.update_abstractmethods(cls)


def digest_arrivals(reduce: digests.Reducer) -> None:
    """After a load, when its values are complete: note them, to tell later what this process has changed."""
    while _arrivals.entries:
        history, values, functions, large_digests = _arrivals.entries.pop(0)
        for function in functions:
            values.update(_globals_of(function))
        digester = digests.Digester(reduce)
        for key in values.keys() - _UNVERSIONED:
            # Digesting a large value would slow every worker's start, so the sender's digest stands in.
            history.digests[key] = large_digests.get(key) or _digest(digester, key, values[key])


def fill(definition: Any, state_and_filler: tuple[Any, Filler]) -> None:
    """Give a new class or function its contents."""
    state, filler = state_and_filler
    filler(definition, state)
    bind_in_main(definition)


def bind_in_main(definition: Any) -> None:
    """Put a script's definition into a worker's `__main__`.

    Plain pickle, as in torch.save or a DataLoader, looks for it there.
    """
    if binds_in_main and definition.__module__ == "__main__" and definition.__qualname__.isidentifier():
        setattr(sys.modules["__main__"], definition.__qualname__, definition)
