"""Checks a state, and picks its format: torch's if it holds a tensor, and otherwise a pickle."""

import os
import pickle
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from actorrt.storage.checkpoint.state import pickle_format
from actorrt.storage.checkpoint.state.pickle_format import Sink

TORCH_FILE, PICKLE_FILE = "state.pt", "state.pkl"
FILE_NAMES = (TORCH_FILE, PICKLE_FILE)


class CheckedState(NamedTuple):
    name: str  # Of its file.
    size: int  # Roughly.
    write: Callable[[Sink], None]
    # By address, the tensors and arrays whose data is the state's own, and no copy made while it is written.
    lasting: dict[int, Any]

    def check_beside(self, folder: str) -> None:
        if taken := [name for name in FILE_NAMES if os.path.lexists(os.path.join(folder, name))]:
            raise ValueError(
                f"The checkpoint has a file {taken[0]}, but `state` needs that name. Rename the file."
            )


class _Survey(pickle.Pickler):
    """Pickles all but the data of tensors and arrays, and keeps only the size."""

    def __init__(self) -> None:
        self.size = 0
        self.storages: dict[int, int] = {}
        self.lasting: dict[int, Any] = {}
        self.sharded: set[int] = set()
        self.has_tensors = False
        self._tensor: Any = getattr(sys.modules.get("torch"), "Tensor", ())
        self._array: Any = getattr(sys.modules.get("numpy"), "ndarray", ())
        super().__init__(self, pickle.HIGHEST_PROTOCOL)

    def write(self, data: Any) -> None:
        self.size += memoryview(data).nbytes

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, self._tensor):
            self.has_tensors = True
            if hasattr(value, "placements"):
                self.sharded.add(id(value))
                value = value.detach().to_local()
            if value.layout == sys.modules["torch"].strided and not hasattr(value, "__tensor_flatten__"):
                storage = value.untyped_storage()
                self.storages[storage.data_ptr()] = storage.nbytes()
                self.lasting[storage.data_ptr()] = value
        elif type(value) is self._array and not value.dtype.hasobject:
            self.size += value.nbytes
            self.lasting[value.ctypes.data] = value
        else:
            return NotImplemented
        return int, ()


def check(state: Any) -> CheckedState:
    """Raise if the state cannot be saved. No data is copied until `write` is called."""
    survey = _Survey()
    try:
        survey.dump(state)
    except (pickle.PickleError, TypeError, AttributeError, RuntimeError) as error:
        raise TypeError(
            f"{_culprit(state)} cannot be saved: {error}. A state holds dicts, lists and tuples of tensors, "
            "arrays and plain values. For an object such as a model, pass its state_dict()."
        ) from None
    size = survey.size + sum(survey.storages.values())
    if not survey.has_tensors:
        return CheckedState(PICKLE_FILE, size, lambda sink: pickle_format.write(state, sink), survey.lasting)
    from actorrt.storage.checkpoint.state import torch_format

    if survey.sharded and survey.sharded - {id(value) for _, value in leaves(state)}:
        raise TypeError("The state has a DTensor inside an object. Put it in a dict, a list or a tuple.")
    write = partial(torch_format.write, state, storages=survey.storages)
    return CheckedState(TORCH_FILE, size, write, survey.lasting)


def read(path: str, *, mapped: bool = False) -> Any:
    """With `mapped`, large tensors and arrays are copy-on-write views of the file."""
    with open(path, "rb") as file:  # The name is that of the lowest rank's format, which may be the other.
        is_pickle = file.read(1) == pickle.PROTO
    if is_pickle:
        return pickle_format.read(path, mapped=mapped)
    from actorrt.storage.checkpoint.state import torch_format

    return torch_format.read(path, mapped=mapped)


def leaves(
    value: Any,
    is_leaf: Callable[[Any], bool] = lambda _: False,
    path: tuple[Any, ...] = (),
    parent_ids: tuple[int, ...] = (),
) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """All that is inside the dicts, lists and tuples, each with the keys that lead to it."""
    if not isinstance(value, dict | list | tuple) or is_leaf(value):
        yield path, value
        return
    parent_ids = (*parent_ids, id(value))
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if id(item) not in parent_ids:  # A tree's node may refer to its parent.
            yield from leaves(item, is_leaf, (*path, key), parent_ids)


def in_words(path: tuple[Any, ...]) -> str:
    return "state" + "".join(f"[{key!r}]" for key in path)


def _culprit(state: Any) -> str:
    try:
        for path, value in leaves(state):
            try:
                _Survey().dump(value)
            except Exception:
                return in_words(path)
    except RecursionError:
        pass
    return "The state"
