"""Digests that tell whether a value has changed since it was last sent, in place or not."""

import hashlib
import marshal
import pickle
import types
import zlib
from collections.abc import Callable
from typing import Any

import cloudpickle

Reducer = Callable[[Any], Any]

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
LARGE_BYTES_MIN = 1 << 16

is_importable: Callable[[Any], bool] = cloudpickle.cloudpickle._should_pickle_by_reference


class Large(bytes):
    """The digest of a value that is costly to digest."""


class _Stream:
    def __init__(self) -> None:
        self.hash = hashlib.blake2b(digest_size=16)
        self.size_bytes = 0

    def write(self, data: Any) -> None:
        view = data.raw() if type(data) is pickle.PickleBuffer else data
        self.size_bytes += len(view)
        # A checksum keeps up with the copy that sending makes, where a hash would not.
        self.hash.update(view if len(view) < LARGE_BYTES_MIN else zlib.crc32(view).to_bytes(4))


class Digester(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles into a hash. It follows neither classes nor globals, which have digests of their own."""

    def __init__(self, reduce: Reducer) -> None:
        self._stream = _Stream()
        super().__init__(self._stream, 5)
        self._reduce = reduce
        self.functions: dict[types.FunctionType, None] = {}  # Those met so far that travel by value.

    def digest(self, value: Any) -> object:
        """Return a digest that is equal for equal values."""
        kind = type(value)
        if kind in ATOMS:
            return (kind, value) if kind is str or kind is bytes else repr(value)
        if kind is types.FunctionType and _is_bare(value) and not is_importable(value):
            self.functions[value] = None
            return value.__code__
        stream = self._stream
        stream.hash, stream.size_bytes = hashlib.blake2b(digest_size=16), 0
        self.clear_memo()
        self.dump(value)
        return stream.hash.digest() if stream.size_bytes < LARGE_BYTES_MIN else Large(stream.hash.digest())

    def reducer_override(self, obj: Any) -> Any:
        if obj is str:
            return NotImplemented
        if issubclass(type(obj), type):
            return str, (f"{obj.__module__}.{obj.__qualname__}" if is_importable(obj) else id(obj),)
        if reduced := self._reduce(obj):
            return reduced
        if type(obj) is not types.FunctionType:
            return NotImplemented
        if is_importable(obj):
            return str, (f"{obj.__module__}.{obj.__qualname__}",)
        self.functions[obj] = None
        code = marshal.dumps(obj.__code__, 2)  # Later versions depend on reference counts.
        return str, (code,), (obj.__defaults__, obj.__kwdefaults__, obj.__closure__, vars(obj))


def _is_bare(function: types.FunctionType) -> bool:
    return not (function.__closure__ or function.__defaults__ or function.__kwdefaults__ or vars(function))
