"""Pickles a task's function as it is at each submit, and knows quickly when it is as it was."""

import builtins
import dis
import itertools
import types
import weakref
from collections.abc import Callable
from typing import Any

from actorrt.actors.serialization.definitions import globals_in
from actorrt.actors.serialization.digests import ATOMS
from actorrt.actors.state.module_usage import with_nested
from actorrt.actors.state.sending import Packer
from actorrt.gang.program import unwrap
from actorrt.node.imports import is_installed_module
from actorrt.tasks.protocol import has_state
from actorrt.wire.references import Enclosure, Hold

_KNOWN_MAX = 256
_TUPLE_ITEMS_MAX = 1000
_STATELESS_MODULES = {"builtins", "math", "cmath", "time", "itertools", "operator", "_operator"}
_BUILTINS_THAT_REACH_OUT = {"__import__", "breakpoint", "eval", "exec", "globals", "input"}
_ABSENT = object()

Binding = tuple[Callable[[Any, str, Any], Any], Any, str, Any]  # How to read it, where, its name, its value.


class PackedFunction:
    def __init__(
        self,
        function: Callable[..., Any],
        packer: Packer,
        pickled: bytes,
        imports: list[str],
        holds: list[Hold],
    ) -> None:
        named = unwrap(function)
        self.id = next(_ids)
        self.name: str = named.__name__
        self.kind = f"{named.__module__}.{named.__qualname__}"
        self.packer, self.pickled, self.imports = packer, pickled, imports
        self.enclosure = Enclosure(holds) if holds else None  # Of the shared values that it refers to.
        self.has_state = has_state(function)
        self.is_self_contained = False  # It can see no module, setting or file, but only its arguments.
        self.checked_in: object = None  # The program's state when that was last looked at for it.


_ids = itertools.count()
_by_pickle: "weakref.WeakValueDictionary[bytes, PackedFunction]" = weakref.WeakValueDictionary()
_known: dict[object, tuple[PackedFunction, list[Binding]]] = {}


def pack(function: Callable[..., Any]) -> PackedFunction:
    """The same object for as long as the function, with the globals that it uses, is the same."""
    is_plain = type(function) is types.FunctionType or type(function) is types.BuiltinFunctionType
    if is_plain and (known := _known.get(function)):
        for read, place, name, value in known[1]:
            if read(place, name, _ABSENT) is not value:
                break
        else:
            return known[0]
    if not callable(function):
        raise TypeError(
            f"A task takes a function and then its arguments, as in submit(square, 3), not {function!r}."
        )
    holds: list[Hold] = []
    packer = Packer(holds)
    pickled, imports = packer.dumps(function, getattr(function, "__name__", "the function"))
    if (packed := _by_pickle.get(pickled)) is None:
        packed = _by_pickle[pickled] = PackedFunction(function, packer, pickled, imports, holds)
    # A function that goes by name has the same pickle although its module's variables have changed.
    packed.checked_in, packed.is_self_contained = None, False
    if is_plain and (reach := _Reach()).add(function):
        if len(_known) >= _KNOWN_MAX:
            _known.clear()
        _known[function], packed.is_self_contained = (packed, reach.bindings), reach.is_self_contained
    elif is_plain:
        _known.pop(function, None)
    return packed


def _is_installed(module: str) -> bool:
    return module != "__main__" and is_installed_module(module)


class _Reach:
    """All that a function refers to, if none of it can change in place."""

    def __init__(self) -> None:
        self.bindings: list[Binding] = []
        self.is_self_contained = True
        self._seen: set[types.FunctionType] = set()

    def add(self, value: Any) -> bool:
        """Returns False if the value might change while every name is still bound to what it was."""
        kind = type(value)
        if kind in ATOMS or value is _ABSENT:
            return True
        if kind is tuple or kind is frozenset:
            return len(value) <= _TUPLE_ITEMS_MAX and all(map(self.add, value))
        if kind is types.ModuleType:
            return self._add_from_module(value.__name__)
        if kind is types.BuiltinFunctionType:
            self.is_self_contained &= value.__name__ not in _BUILTINS_THAT_REACH_OUT
            return type(value.__self__) is types.ModuleType and self._add_from_module(value.__self__.__name__)
        if kind is not types.FunctionType and not issubclass(kind, type):
            return False
        if "<" not in value.__qualname__ and _is_installed(value.__module__):
            return self._add_from_module(value.__module__)
        return kind is types.FunctionType and self._add_function(value)

    def _add_from_module(self, name: str) -> bool:
        self.is_self_contained &= name in _STATELESS_MODULES
        return _is_installed(name)

    def _add_function(self, function: types.FunctionType) -> bool:
        if function in self._seen:
            return True
        self._seen.add(function)
        code = function.__code__
        if any(dis.opmap["IMPORT_NAME"] in it.co_code[::2] for it in with_nested([code])):
            self.is_self_contained = False
        try:
            cells = [(cell, cell.cell_contents) for cell in function.__closure__ or ()]
        except ValueError:  # One is not bound yet.
            return False
        bindings: list[Binding] = [(getattr, cell, "cell_contents", value) for cell, value in cells]
        bindings.append((getattr, function, "__defaults__", function.__defaults__))
        for names in (function.__kwdefaults__ or {}, function.__dict__):
            bindings += [(dict.get, names, name, value) for name, value in names.items()]
        for name in globals_in(code):
            bindings.append((dict.get, function.__globals__, name, function.__globals__.get(name, _ABSENT)))
            if name not in function.__globals__ and not self.add(vars(builtins).get(name)):
                return False
        self.bindings += [(getattr, function, "__code__", code), *bindings]
        return all(self.add(binding[3]) for binding in bindings)
