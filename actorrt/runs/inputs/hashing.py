"""Digests of values by their content. Each global of a script becomes a part of its own."""

import contextlib
import copyreg
import enum
import hashlib
import json
import logging
import pickle
import sys
import zlib
from collections import OrderedDict
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from actorrt.actors.client.handle import ActorHandle
from actorrt.actors.client.objects import ObjectRef, get_now
from actorrt.actors.serialization import by_name, definitions, digests, reducers
from actorrt.actors.state.checksums import checksum_of
from actorrt.runs.inputs import bytecode
from actorrt.runs.inputs.parts import Fingerprint
from actorrt.runs.inputs.syntax import names_in, text_of
from actorrt.runs.inputs.volatile import Volatile

_ITEMS_MAX = 1000  # A longer list or dict is tried as JSON first, which is much quicker.
_NUMBERS = (type(None), bool, int, float, complex)
# Python or a library derives these from the rest of a class, or from its place in the source.
_DERIVED = frozenset(
    {
        *("__dict__", "__doc__", "__firstlineno__", "__module__", "__slotnames__", "__weakref__", "__repr__"),
        *("__annotate_func__", "__annotations__", "__annotations_cache__", "__static_attributes__"),
        *("_abc_impl", "_value2member_map_", "_hashable_values_", "__signature__", "__class_vars__"),
    }
)


class Hasher:
    def __init__(self, project: str) -> None:
        """Paths count from the `project` folder, which may move."""
        self.parts: Fingerprint = {}
        self.modules: set[str] = set()  # All that the values refer to.
        self.names: set[str] = set()  # Of the definitions, variables and attributes that they use.
        self.volatile: Volatile = {}
        self._project = project.rstrip("/") or "<project>"
        self._known: dict[int, tuple[object, bytes]] = {}

    def add(self, name: str, value: object, shown: str | None = None) -> None:
        """Only numbers are shown unasked, since text may be a secret."""
        if name not in self.parts:
            self.parts[name] = [None, None]  # It may refer to itself.
            shown = shown or (repr(value) if type(value) in _NUMBERS else None)
            self.parts[name] = [self.digest(value).hex(), shown]

    def counts(self, name: str, value: object) -> bool:
        """Whether a variable or field is compared by its value. If not, it is by how it is computed."""
        is_data = hasattr(type(value), "__len__") or hasattr(type(value), "state_dict")
        if name not in self.volatile or (is_data and not isinstance(value, str | bytes)):
            return True
        if (part := f"how {name} is computed") not in self.parts:
            self.add(part, sorted(text_of(it).encode() for it in self.volatile[name]))
            script = vars(sys.modules["__main__"])
            for variable in sorted(names_in(self.volatile[name]) & script.keys()):
                self._add_global("__main__", variable, script[variable])
        return False

    def digest(self, value: Any) -> bytes:
        kind = type(value)
        if kind in _NUMBERS or kind is bytes:
            return _hash(
                b"plain",
                value if kind is bytes else hex(value).encode() if kind is int else repr(value).encode(),
            )
        if kind is str:
            if len(value) < 100 and " " not in value:
                self.names.update([value, *value.split(".")])
            return _hash(b"text", self._unplaced(value))
        if id(value) not in self._known:
            self._known[id(value)] = value, b"a cycle"
            try:
                content = self._content(value)
            except Exception:  # What cannot be taken apart, such as a lock, has no content to compare.
                content = []
            self._known[id(value)] = value, _hash(kind.__name__.encode(), *content)
        return self._known[id(value)][1]

    def _unplaced(self, text: str) -> bytes:
        return f"{text}/".replace(f"{self._project}/", "<project>/").encode(errors="surrogatepass")

    def _all(self, *values: object) -> list[bytes]:
        return list(map(self.digest, values))

    def _content(self, value: Any) -> list[bytes]:
        kind = type(value)
        if kind in (list, tuple, dict) and len(value) > _ITEMS_MAX:
            with contextlib.suppress(TypeError, ValueError):
                return [self._unplaced(json.dumps(value, sort_keys=True, ensure_ascii=False))]
        if kind in (list, tuple):
            return self._all(*value)
        if kind is dict:
            kept = (item for item in value.items() if type(item[0]) is not str or self.counts(*item))
            return sorted(self.digest(key) + self.digest(it) for key, it in kept)
        if isinstance(value, set | frozenset):
            return sorted(self._all(*value))
        if kind is CodeType:
            self.names.update(value.co_names)
            self.modules.update(bytecode.imports_of(value))
            return self._all(bytecode.essence(value))
        if issubclass(kind, ModuleType):
            self.modules.add(value.__name__)
            return self._all(value.__name__)
        if kind is FunctionType or issubclass(kind, type):
            return self._definition(value)
        return self._object(value)

    def _definition(self, definition: Any) -> list[bytes]:
        name = definition.__qualname__
        if digests.is_importable(definition):
            self.modules.add(definition.__module__)
            if definition.__module__ != "builtins":  # How objects are taken apart names `getattr`.
                self.names.update(name.split("."))
            # Our own modules may move in a later release, which must still resume the run.
            module = "actorrt" if definition.__module__.startswith("actorrt.") else definition.__module__
            return [f"{module} {name}".encode()]
        if isinstance(definition, type):
            members = {key: it for key, it in vars(definition).items() if key not in _DERIVED}
            fields = list(getattr(definition, "__dataclass_fields__", ()))
            members = {
                key: it for key, it in members.items() if not key.startswith(("__pydantic_", "__dataclass_"))
            }
            return self._all(definition.__bases__, fields, members)
        code, namespace = definition.__code__, definition.__globals__
        variables = dict(vars(definition))
        variables.pop("__wrapped__", None)
        for variable, cell in zip(code.co_freevars, definition.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                variables[variable] = cell.cell_contents
        if by_name.importable_module_of(namespace):
            self.modules.add(namespace["__name__"])
        else:
            for variable in sorted(set(definitions.globals_in(code)) & namespace.keys()):
                self._add_global(namespace.get("__name__"), variable, namespace[variable])
        # The constructor that `dataclass` writes holds the defaults, which the class holds by name too.
        is_generated = code.co_filename == "<string>" and name.endswith(".__init__")
        defaults = (
            None if is_generated and self.volatile else (definition.__defaults__, definition.__kwdefaults__)
        )
        return self._all(code, defaults, variables)

    def _add_global(self, module: object, name: str, value: object) -> None:
        if isinstance(value, ModuleType) and value.__name__ == name:
            self.modules.add(name)
        elif name not in ("__file__", "__name__") and self.counts(name, value):
            self.add(f"the script's {name}" if module == "__main__" else f"{module}.{name}", value)

    def _object(self, value: Any) -> list[bytes]:
        kind, numpy, torch = type(value), sys.modules.get("numpy"), sys.modules.get("torch")
        if kind is object or isinstance(value, ActorHandle | logging.Logger):
            return []  # These are new, or set up anew, in every process.
        if isinstance(value, PurePath):
            return self._all(str(value))
        if kind is ObjectRef:
            return self._all(get_now(value))
        if isinstance(value, enum.Enum):
            return self._all(kind, value._name_, value._value_)
        if kind in (pickle.PickleBuffer, memoryview, bytearray):
            return [_checksum(value.raw() if kind is pickle.PickleBuffer else value)]
        if numpy and isinstance(value, numpy.ndarray) and kind.__name__ != "MaskedArray":
            if value.dtype.hasobject:
                return self._all(value.shape, value.tolist())
            flat = numpy.ascontiguousarray(value).reshape(-1).view("uint8")
            return [*self._all(value.shape, str(value.dtype)), _checksum(flat)]
        if torch and isinstance(value, torch.Tensor) and value.layout is torch.strided:
            return self._all(checksum_of(value.detach().cpu()))
        if torch and isinstance(value, torch.jit.ScriptFunction):  # Its archive names files and lines.
            return self._all(value.code)
        if torch and isinstance(value, torch.jit.ScriptModule):
            return self._all([getattr(it, "code", None) for it in value.modules()], dict(value.state_dict()))
        if (omegaconf := sys.modules.get("omegaconf")) and isinstance(value, omegaconf.Container):
            # Without its caches, which hold the time. A part of a config may refer to the rest.
            return self._all(*(omegaconf.OmegaConf.to_container(it) for it in (value, value._get_root())))
        reduce = cloudpickle.Pickler.dispatch_table.get(kind) or copyreg.dispatch_table.get(kind)
        reduced = reducers.reduce(value) or (reduce(value) if reduce else value.__reduce_ex__(5))
        if isinstance(reduced, str):
            return self._all(
                reduced.encode(), getattr(value, "__wrapped__", None), getattr(value, "__module__", None)
            )
        make, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
        entries = (list if isinstance(value, OrderedDict) else dict)(pairs or ())
        return self._all(make, arguments, state, list(items or ()), entries)


def _hash(*pieces: bytes) -> bytes:
    digest = hashlib.blake2b(digest_size=8)
    for piece in pieces:
        digest.update(len(piece).to_bytes(8))
        digest.update(piece)
    return digest.digest()


def _checksum(buffer: Any) -> bytes:
    """It keeps up with the copy that sharing the data makes, where a hash would not."""
    return zlib.crc32(buffer).to_bytes(4) + len(buffer).to_bytes(8)
