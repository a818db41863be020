"""How to pickle the few kinds of object that cloudpickle would get wrong, or would make slow."""

import ctypes
import functools
import importlib
import io
import marshal
import pickle
import random
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

from actorrt.actors import cuda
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
    is_plain = tensor.layout is sys.modules["torch"].strided and not (tensor.is_quantized or tensor.is_nested)
    if not is_plain or vars(tensor):
        return None
    if tensor.is_cuda:  # Of a view, only its own elements are copied.
        return _rebuild_cuda_tensor, (tensor.detach().cpu(), tensor.requires_grad)
    if not tensor.is_cpu or tensor.grad_fn or not tensor.numel():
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
    flat = torch.frombuffer(buffer, dtype=dtype)
    tensor = flat.view(shape).permute(sorted(range(len(order)), key=order.__getitem__))
    return tensor.detach().requires_grad_(requires_grad)


def _rebuild_cuda_tensor(on_cpu: Any, requires_grad: bool) -> Any:
    return on_cpu.to(cuda.own_device()).requires_grad_(requires_grad)


def _reduce_storage(storage: Any) -> Reduced | None:
    """Tensors that are not plain pickle their storage, which torch would load on the sender's device.

    torch also cannot load its own pickle of an untyped storage, which the newer dtypes use.
    """
    untyped = getattr(storage, "_untyped_storage", storage)
    if not (untyped.is_cuda or untyped is storage):
        return None
    saved = io.BytesIO()
    sys.modules["torch"].save(storage, saved)
    return _rebuild_storage, (saved.getvalue(), untyped.is_cuda)


def _rebuild_storage(saved: bytes, is_cuda: bool) -> Any:
    torch = importlib.import_module("torch")
    device = cuda.own_device() if is_cuda else None
    return torch.load(io.BytesIO(saved), map_location=device, weights_only=False, mmap=False)


def _reduce_function(function: types.FunctionType) -> Reduced | None:
    """A tensor that wraps others, as quantized weights do, has no storage and names its device instead."""
    if function.__name__ == "_rebuild_wrapper_subclass" and function.__module__ == "torch._utils":
        return _module_attribute, (__name__, _rebuild_wrapper_tensor.__name__)
    return None


def _rebuild_wrapper_tensor(*arguments: Any) -> Any:
    torch = importlib.import_module("torch")
    moved = [
        torch.device(cuda.own_device()) if isinstance(it, torch.device) and it.type == "cuda" else it
        for it in arguments
    ]
    return torch._utils._rebuild_wrapper_subclass(*moved)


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
    "TypedStorage": (("torch",), _reduce_storage),
    "UntypedStorage": (("torch",), _reduce_storage),
    "function": (("builtins",), _reduce_function),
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
