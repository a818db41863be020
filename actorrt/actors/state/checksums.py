"""A checksum of a value's content, by which a change in place is noticed."""

import ctypes
import pickle
import sys
import types
import zlib
from typing import Any


class _Checksum:
    """A file that keeps only the checksum of what is written to it."""

    def __init__(self, bytes_max: float) -> None:
        self.value = 0
        self._bytes_left = bytes_max

    def write(self, data: Any) -> None:
        view = data.raw() if isinstance(data, pickle.PickleBuffer) else memoryview(data)
        self._bytes_left -= view.nbytes
        if self._bytes_left < 0:
            raise OverflowError
        self.value = zlib.crc32(view, self.value)


class _ChecksumPickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if obj is tuple:
            return NotImplemented
        if issubclass(type(obj), types.ModuleType):
            return tuple, ([obj.__name__],)
        if type(obj) is types.FunctionType:
            return tuple, ([obj.__code__.co_qualname, obj.__globals__.get("__name__")],)
        if issubclass(type(obj), type):
            return tuple, ([obj.__module__, obj.__qualname__],)
        if (torch := sys.modules.get("torch")) and issubclass(type(obj), getattr(torch, "Tensor", ())):
            return tuple, ([str(obj.dtype), tuple(obj.shape), obj.requires_grad, _content_of(obj)],)
        if type(obj).__name__ == "memmap" and getattr(obj, "filename", None) and obj.mode != "c":
            return tuple, ([str(obj.filename), obj.shape],)  # Its content is the file's.
        return NotImplemented


def _content_of(tensor: Any) -> object:
    if not tensor.is_cpu:  # Copying a model off its device would take seconds.
        return tensor._version, tensor.detach().sum(dtype=sys.modules["torch"].float32).item()
    storage = tensor.untyped_storage()
    memory = (ctypes.c_ubyte * storage.nbytes()).from_address(storage.data_ptr())
    return tensor.stride(), tensor.storage_offset(), pickle.PickleBuffer(memory)


def checksum_of(value: object, bytes_max: float = float("inf")) -> int | None:
    """A value's checksum, or None if it exceeds `bytes_max` or cannot be pickled."""
    checksum = _Checksum(bytes_max)
    try:
        _ChecksumPickler(checksum, 5, buffer_callback=checksum.write).dump(value)
    except Exception:
        return None
    return checksum.value
