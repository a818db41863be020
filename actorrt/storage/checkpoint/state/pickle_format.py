"""A state without tensors: a plain pickle, and after it the places of its large arrays.

`pickle.load` stops at the pickle's end. With the places, a reader can map the arrays and copy nothing.
"""

import ctypes
import os
import pickle
import struct
import threading
from typing import Any, Protocol

from actorrt._util import linux

MAPPED_BYTES_MIN = 1 << 18  # Smaller ones are copied, or a scalar that the user keeps would pin all the rest.
_PREFAULT_BYTES = 32 << 20
_ALIGNMENT = 64
_HEADER_BYTES = 9  # An opcode and a length come before each buffer.
_PLACE = struct.Struct("<QQ")


class Sink(Protocol):
    def write(self, data: Any, /) -> int: ...

    def seek(self, position: int, /) -> int: ...

    def tell(self) -> int: ...

    def flush(self) -> None: ...


class _Aligner:
    """Moves each large buffer to an aligned place, by putting a value before it that is popped at once."""

    def __init__(self, sink: Sink) -> None:
        self.places: list[bytes] = []
        self._sink = sink

    def write(self, data: Any) -> None:
        if isinstance(data, pickle.PickleBuffer):
            data = data.raw()
            if not data.readonly and len(data) >= MAPPED_BYTES_MIN:
                padding = -(self._sink.tell() + 3) % _ALIGNMENT
                self._sink.seek(self._sink.tell() - _HEADER_BYTES)
                self._sink.write(pickle.SHORT_BINBYTES + bytes([padding]) + bytes(padding) + pickle.POP)
                self._sink.write(pickle.BYTEARRAY8 + len(data).to_bytes(8, "little"))
                self.places.append(_PLACE.pack(self._sink.tell(), len(data)))
        self._sink.write(data)


def write(state: Any, sink: Sink) -> None:
    pickle.dump(state, aligner := _Aligner(sink), protocol=5)
    sink.write(b"".join(aligner.places) + len(aligner.places).to_bytes(8, "little"))


def read(path: str, *, mapped: bool) -> Any:
    with open(path, "rb") as file:
        if not mapped:
            return pickle.load(file)
        whole = linux.Mapping(file.fileno(), os.fstat(file.fileno()).st_size, private=True).view()
    prefault_if_in_memory(path, ctypes.addressof(ctypes.c_char.from_buffer(whole)), len(whole), whole)
    end = len(whole) - 8 - _PLACE.size * int.from_bytes(whole[-8:], "little")
    rest, buffers, position = [], [], 0
    for start, size in _PLACE.iter_unpack(whole[end:-8]):
        rest.append(whole[position : start - _HEADER_BYTES])
        buffers.append(whole[start : (position := start + size)])
    return pickle.loads(pickle.NEXT_BUFFER.join([*rest, whole[position:end]]), buffers=buffers)


def prefault_if_in_memory(path: str, address: int, size: int, mapping: object) -> None:
    """Enter a mapping's pages on a thread, since faults on them take longer than a copy would.

    It works from the end, as the reader will start at the beginning.
    """

    def prefault(_: object) -> None:
        for start in reversed(range(address, address + size, _PREFAULT_BYTES)):
            linux.prefault(start, min(_PREFAULT_BYTES, address + size - start))

    if size > _PREFAULT_BYTES and linux.is_in_memory(path):
        threading.Thread(target=prefault, args=[mapping], name="actorrt-prefault", daemon=True).start()
