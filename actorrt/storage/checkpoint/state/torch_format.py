"""A state with tensors, as `torch.save` writes it. Each tensor is copied once, and loads on the CPU."""

import pickle
import sys
import threading
from collections import OrderedDict
from collections.abc import Container
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils.serialization import config

from actorrt.storage.checkpoint.state.pickle_format import MAPPED_BYTES_MIN, Sink, prefault_if_in_memory

_writing = threading.local()

# With no GPU's number in it, the file is the same on every rank of DDP, and is kept once.
torch.serialization.register_package(
    -1, lambda storage: "cpu" if vars(_writing) and storage.device.type != "meta" else None, lambda *_: None
)


class _Call:
    """Unpickles as the result of a call."""

    def __init__(self, function: Any, *args: Any) -> None:
        self._call = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and hasattr(value, "placements"):
            from actorrt.storage.checkpoint.state import shards

            return OrderedDict, (), None, None, iter(shards.describe(value).items())
        numpy = sys.modules.get("numpy")
        is_array = numpy is not None and type(value) is numpy.ndarray and not value.dtype.hasobject
        if numpy is None or not is_array or value.nbytes < MAPPED_BYTES_MIN:
            return NotImplemented
        # As a tensor's data, since torch's pickle protocol would copy it several times.
        flat = numpy.require(value, requirements="CW").reshape(-1).view("uint8")
        if flat.ctypes.data in _writing.storages:  # torch refuses one memory under two dtypes.
            flat = flat.copy()
        return numpy.ndarray, (value.shape, value.dtype, _Call(torch.Tensor.numpy, torch.from_numpy(flat)))


def write(state: Any, sink: Sink, storages: Container[int]) -> None:
    """`storages` has the address of each tensor's storage."""
    module = SimpleNamespace(__name__=__name__, Pickler=_Pickler)
    _writing.storages = storages
    try:
        # Checksums would take several times as long as the copy, and torch never reads them.
        with config.patch({"save.compute_crc32": False, "save.use_pinned_memory_for_d2h": True}):
            torch.save(state, sink, pickle_module=module)
    finally:
        vars(_writing).clear()


def read(path: str, *, mapped: bool) -> Any:
    views = []

    def place(storage: Any, _: str) -> Any:
        if mapped and storage.nbytes() < MAPPED_BYTES_MIN:
            return storage.clone()
        views.append(storage)
        return storage

    with config.patch({"load.mmap_flags": 2}):  # MAP_PRIVATE, whatever the user has chosen for other files.
        state = torch.load(path, map_location=place, weights_only=False, mmap=mapped)
    if mapped and views:
        start, end = min(it.data_ptr() for it in views), max(it.data_ptr() + it.nbytes() for it in views)
        prefault_if_in_memory(path, start, end - start, views[0])
    views.clear()  # torch's unpickler is in a cycle, which holds `place` until it is collected.
    return state
