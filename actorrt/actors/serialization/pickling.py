"""Pickles values with cloudpickle at protocol 5, and with our corrections to it."""

import builtins
import inspect
import io
import marshal
import pickle
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import cloudpickle

from actorrt.actors.serialization import assignment_search, culprit_search, definitions, reducers
from actorrt.node import imports
from actorrt.storage import upgrade
from actorrt.wire.frames import Buffer
from actorrt.wire.memory import no_memory
from actorrt.wire.references import Hold, Reference, reduce_into

OUT_OF_BAND_BYTES_MIN = 1 << 15

# Every definition refers to a dozen of these, and cloudpickle is slow to find out that they go by name.
_BY_NAME = frozenset(
    id(value)
    for module in (builtins, marshal, cloudpickle.cloudpickle, definitions)
    for value in vars(module).values()
    if type(value) in (type, types.FunctionType, types.BuiltinFunctionType)
    and value.__module__ == module.__name__
    and getattr(module, value.__qualname__, None) is value
)


def loads(data: Buffer, buffers: Iterable[Buffer] = ()) -> Any:
    try:
        return pickle.loads(data, buffers=buffers)
    finally:
        definitions.digest_arrivals(reducers.reduce)


def load_stored(data: bytes) -> Any:
    """Like `loads`, for a pickle that an earlier release may have written."""
    try:
        return upgrade.loads(data)
    finally:
        definitions.digest_arrivals(reducers.reduce)


# Called for each function that is pickled by value, with the globals that go with it, which it may replace.
OnFunction = Callable[[types.FunctionType, dict[str, Any]], None]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    modules: dict[str, None] | None = None
    seen: list[Any] | None = None  # Functions and classes.
    by_value: definitions.DefinitionReducer | None = None
    on_function: OnFunction | None = None

    def __init__(
        self,
        on_buffer: Callable[[pickle.PickleBuffer], object] | None = None,
        holds: list[Hold] | None = None,
    ) -> None:
        """`holds` gains those of the references to shared values. Without it, their values are pinned."""
        self.file, self.holds = io.BytesIO(), holds
        super().__init__(self.file, 5, on_buffer)

    def dump_or_explain(self, value: Any, parts: Iterable[tuple[str, Any]]) -> bytes:
        try:
            self.dump(value)
            return self.file.getvalue()
        except Exception as error:
            raise unpicklable(parts, error) from error

    def _dynamic_function_reduce(self, function: types.FunctionType) -> Any:
        reduced = super()._dynamic_function_reduce(function)
        if self.on_function:
            self.on_function(function, reduced[2][1]["__globals__"])
        return reduced

    def reducer_override(self, obj: Any) -> Any:
        if id(obj) in _BY_NAME:
            return NotImplemented
        if self.seen is not None and issubclass(type(obj), assignment_search.DEFINITIONS):
            if self.modules is not None and _is_ours(obj):
                self.modules[obj.__module__] = None
                return NotImplemented
            self.seen.append(obj)
        if reduced := reducers.reduce(obj, self.by_value is not None and self.by_value.is_in_top_level):
            if self.modules is not None and issubclass(type(obj), types.ModuleType):
                self.modules[obj.__name__] = None
            return reduce_into(self.holds, obj) if issubclass(type(obj), Reference) else reduced
        reduced = super().reducer_override(obj)
        if reduced is not NotImplemented:
            self.by_value = self.by_value or definitions.DefinitionReducer(reducers.reduce)
            return self.by_value.adjust(obj, reduced)
        if self.modules is not None and isinstance(name := _module_name(obj), str):
            self.modules[name] = None
        return NotImplemented


def _is_ours(definition: Any) -> bool:
    """Whether it is one of actorrt's own, which goes by name. Every trial's start has several."""
    module = str(getattr(definition, "__module__", None))
    return module.startswith("actorrt.") and definition is getattr(
        sys.modules.get(module), getattr(definition, "__qualname__", ""), None
    )


def _main_globals() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


class _MainPickler(_Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, types.FunctionType) and obj.__globals__.get("__name__") == "__main__":
            self.globals_ref[id(obj.__globals__)] = definitions.Call(_main_globals)
        return super().reducer_override(obj)


def dumps_for_main(definition: Any) -> bytes:
    """A pickle whose script functions will have the loader's `__main__` as their globals, and not a copy."""
    return _MainPickler().dump_or_explain(definition, [(definition.__name__, definition)])


def _module_name(obj: Any) -> object:
    if issubclass(type(obj), types.ModuleType):
        return obj.__name__
    return obj.__module__ if issubclass(type(obj), type | types.FunctionType) else None


def can_pickle(value: Any, is_top_level: bool = False) -> bool:
    """With `is_top_level`, the value is pickled as if it were a script's global."""
    pickler = _Pickler(lambda buffer: None, [])
    pickler.by_value = definitions.DefinitionReducer(reducers.reduce, is_top_level)
    try:
        pickler.dump(value)
    except Exception:
        return False
    return True


def unpicklable(parts: Iterable[tuple[str, Any]], error: Exception) -> TypeError | MemoryError:
    """The error for a failed pickle of the named `parts`, which names the piece at fault."""
    parts = list(parts)
    if isinstance(error, MemoryError):
        return no_memory(f"pickle {' and '.join(name for name, _ in parts)}")
    path, culprit = culprit_search.find(parts, can_pickle) or parts[0]
    kind = f"{type(culprit).__module__}.{type(culprit).__qualname__}".removeprefix("builtins.")
    if inspect.isawaitable(culprit):
        return TypeError(
            f"Cannot pickle {path}, which is {culprit!r}. Await it, or block() on it, first. "
            "A call is replaced by its value only where it is a whole argument of another call."
        )
    return TypeError(
        f"Cannot pickle {path}, of type {kind} ({error}). "
        "Create it in the process that uses it, or leave it out."
    )


def dumps(value: Any, what: str = "the value", holds: list[Hold] | None = None) -> bytes:
    return _Pickler(holds=holds).dump_or_explain(value, [(what, value)])


def dumps_with_imports(
    value: Any,
    what: str = "the value",
    parts: Iterable[tuple[str, Any]] | None = None,
    modules: dict[str, None] | None = None,
    on_function: OnFunction | None = None,
    holds: list[Hold] | None = None,
) -> tuple[bytes, list[str]]:
    """Pickle a value. Also list the installed modules that it needs, and the variables that it may set.

    `modules` gains all the modules that the pickle names.
    """
    modules = {} if modules is None else modules
    pickler = _Pickler(holds=holds)
    pickler.modules, pickler.seen, pickler.on_function = modules, [], on_function
    data = pickler.dump_or_explain(value, parts or [(what, value)])
    return data, _installed_behind(modules) + assignment_search.in_pickle(pickler.seen, modules)


def _installed_behind(names: Iterable[str]) -> list[str]:
    """The installed modules among these, and those that the user's own modules among them use."""
    queue, installed = list(names), []
    seen = {"__main__", "builtins", *queue}
    for name in queue:
        if name in ("__main__", "builtins") or (spec := imports.spec_of(name)) is None:
            continue
        if imports.is_installed(spec):
            installed.append(name)
            continue
        for used in map(_module_name, list(vars(sys.modules[name]).values())):
            if isinstance(used, str) and used not in seen:
                seen.add(used)
                queue.append(used)
    return installed


def dump_buffers(
    value: Any, out_of_band_bytes_min: int = OUT_OF_BAND_BYTES_MIN, holds: list[Hold] | None = None
) -> Sequence[Buffer]:
    """The pickle, then its large buffers uncopied. On failure see `unpicklable`."""
    buffers: list[Buffer] = [b""]

    def on_buffer(buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if len(view) < out_of_band_bytes_min:
            return True
        buffers.append(view)
        return False

    pickler = _Pickler(on_buffer, holds)
    pickler.dump(value)
    buffers[0] = pickler.file.getvalue()
    return buffers


def load_buffers(buffers: Sequence[Buffer]) -> Any:
    return loads(buffers[0], buffers[1:])
