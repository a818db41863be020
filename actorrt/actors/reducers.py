"""How to pickle the few kinds of object that cloudpickle would get wrong, or would make slow."""

import ctypes
import functools
import importlib
import marshal
import pickle
import random
import sys
import types
import warnings
import weakref
from collections.abc import Callable
from typing import Any

from actorrt.wire.segments import SHARED_BYTES_MIN

Reduced = tuple[Any, ...]

binds_in_main = False  # True in a worker and its children, whose `__main__` is no script.
_known_classes: "weakref.WeakSet[type]" = weakref.WeakSet()


def reduce(obj: Any) -> Reduced | None:
    """By name, as numpy and torch may not be imported."""
    kind = type(obj)
    reducer = _REDUCERS.get(kind.__name__)
    return reducer[1](obj) if reducer and kind.__module__.partition(".")[0] in reducer[0] else None


def _reduce_code(code: types.CodeType) -> Reduced:
    """cloudpickle drops the file's name, and with it every source line of a traceback."""
    return marshal.loads, (marshal.dumps(code),)


def _reduce_generator(generator: Any) -> Reduced | None:
    """A process-wide random generator goes by reference: a copy would repeat in every worker."""
    if generator is vars(random)["_inst"]:
        return _module_attribute, ("random", "_inst")
    for module_name, name in (("numpy.random.mtrand", "_rand"), ("torch", "default_generator")):
        if generator is getattr(sys.modules.get(module_name), name, None):
            return _module_attribute, (module_name, name)
    return None


def _module_attribute(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _reduce_array(array: Any) -> Reduced | None:
    """An argument is the callee's to change, even if the caller's is read-only."""
    return None if array.flags.writeable else tuple(array.copy(order="K").__reduce_ex__(5))


def _reduce_tensor(tensor: Any) -> Reduced | None:
    """torch copies a tensor's whole storage into the pickle, several times over."""
    is_plain = tensor.is_cpu and tensor.layout is sys.modules["torch"].strided and not tensor.is_quantized
    if not is_plain or tensor.is_nested or tensor.grad_fn or vars(tensor) or not tensor.numel():
        return None
    if tensor.untyped_storage().nbytes() < SHARED_BYTES_MIN:
        return None
    dense = tensor.detach().resolve_conj().resolve_neg()
    order = sorted(range(dense.dim()), key=dense.stride, reverse=True)  # Keeps layouts such as channels-last.
    dense = dense.permute(order).contiguous()
    memory = (ctypes.c_ubyte * (dense.numel() * dense.element_size())).from_address(dense.data_ptr())
    vars(memory)["keeps"] = dense
    return _rebuild_tensor, (
        pickle.PickleBuffer(memory),
        dense.dtype,
        tuple(dense.shape),
        order,
        tensor.requires_grad,
    )


def _rebuild_tensor(
    buffer: Any, dtype: Any, shape: tuple[int, ...], order: list[int], requires_grad: bool
) -> Any:
    torch = importlib.import_module("torch")
    with warnings.catch_warnings():  # torch has no read-only tensors; writes to a shared value stay private.
        warnings.simplefilter("ignore", UserWarning)
        flat = torch.frombuffer(buffer, dtype=dtype)
    tensor = flat.view(shape).permute(sorted(range(len(order)), key=order.__getitem__))
    return tensor.detach().requires_grad_(requires_grad)


def _reduce_cached_function(cached: Any) -> Reduced | None:
    """It would go by name, which a script's or a local function does not have in a worker."""
    if cached.__module__ != "__main__" and "<locals>" not in cached.__qualname__:
        return None
    return _rebuild_cached_function, (cached.__wrapped__, cached.cache_parameters())


def _rebuild_cached_function(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    cached = functools.lru_cache(**parameters)(function)
    _bind_in_main(cached)
    return cached


def _reduce_cached_property(cached: "functools.cached_property[Any]") -> Reduced:
    """Before Python 3.12 it holds a lock."""
    return functools.cached_property, (cached.func,), {"attrname": cached.attrname}


_REDUCERS: dict[str, tuple[tuple[str, ...], Callable[[Any], Reduced | None]]] = {
    "code": (("builtins",), _reduce_code),
    "Random": (("random",), _reduce_generator),
    "RandomState": (("numpy",), _reduce_generator),
    "Generator": (("torch",), _reduce_generator),
    "ndarray": (("numpy",), _reduce_array),
    "Tensor": (("torch",), _reduce_tensor),
    "_lru_cache_wrapper": (("functools",), _reduce_cached_function),
    "cached_property": (("functools",), _reduce_cached_property),
}


def mend_definition(definition: Any, reduced: Reduced) -> Reduced:
    """Have cloudpickle's reduction of a class or a function finish with `_fill`."""
    if len(reduced) != 6:
        return reduced
    if isinstance(definition, type):
        _known_classes.add(definition)
    return (*reduced[:2], (reduced[2], reduced[5]), None, None, _fill)


def _fill(definition: Any, state_and_filler: tuple[Any, Callable[[Any, Any], object]]) -> None:
    """A class that arrives again is left as it is, like one that is imported again."""
    if isinstance(definition, type):
        if definition in _known_classes:
            return
        _known_classes.add(definition)
    state, fill = state_and_filler
    fill(definition, state)
    _bind_in_main(definition)


def _bind_in_main(definition: Any) -> None:
    """So that plain pickle, as in torch.save or a DataLoader, finds a script's definitions in a worker."""
    if binds_in_main and definition.__module__ == "__main__" and definition.__qualname__.isidentifier():
        setattr(sys.modules["__main__"], definition.__qualname__, definition)
