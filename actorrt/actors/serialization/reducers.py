"""How to pickle the few kinds of object that cloudpickle would get wrong, or would make slow."""

import ctypes
import functools
import importlib
import io
import itertools
import marshal
import pickle
import random
import sys
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any

from actorrt.actors import cuda
from actorrt.actors.serialization import by_name, definitions, process_objects, wrappers
from actorrt.actors.serialization.by_name import Reduced
from actorrt.wire.shared_memory import SHARED_BYTES_MIN

Reducer = Callable[[Any], Reduced | None]

# For each type met so far: its reducer anywhere, and its reducer among a script's top-level values.
_chosen: "weakref.WeakKeyDictionary[type, tuple[Reducer | None, Reducer | None]]" = (
    weakref.WeakKeyDictionary()
)


def reduce(obj: Any, is_top_level: bool = True) -> Reduced | None:
    kind = type(obj)
    if kind is types.FunctionType:
        return _reduce_function(obj)
    reducer = (_chosen.get(kind) or _chosen.setdefault(kind, _choose(kind)))[is_top_level]
    return reducer(obj) if reducer else None


def _choose(kind: type) -> tuple[Reducer | None, Reducer | None]:
    """Pick a type's reducers by its name, since numpy and torch may not be imported."""
    names = [f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in kind.__mro__]
    reducer = _EXACT.get(names[0]) or next((_INHERITED[it] for it in names if it in _INHERITED), None)
    if reducer is None and kind is not type and (singletons := by_name.singletons_of(kind)):
        reducer = functools.partial(_reduce_singleton, singletons)
    is_local = issubclass(kind, threading.local)
    return reducer, process_objects.reduce_local if is_local else _TOP_LEVEL.get(names[0], reducer)


def _reduce_singleton(singletons: dict[int, tuple[object, str, str]], obj: Any) -> Reduced | None:
    """A library's marker or simple settings object stays the one that the library compares with, or reads."""
    if id(obj) not in singletons or not by_name.has_only_constants(obj):
        return None
    return _singleton, (*singletons[id(obj)][1:], type(obj), getattr(obj, "__dict__", {}))


def _singleton(module: str, name: str, kind: type[Any], attributes: dict[str, Any]) -> Any:
    own = getattr(importlib.import_module(module), name, None)
    obj = own if type(own) is kind else object.__new__(kind)
    if attributes and (definitions.binds_in_main or obj is not own):
        vars(obj).update(attributes)
    return obj


def _own(module: str, *paths: str) -> Reducer:
    """A reducer for objects of which each process must use its own. Others of their type pickle as usual."""

    def reduce_own(obj: Any) -> Reduced | None:
        for path in paths if module in sys.modules else ():
            if by_name.attribute(module, path) is obj:
                return by_name.attribute, (module, path)
        return None

    return reduce_own


_reduce_stream = _own("sys", "stdout", "stderr", "__stdout__", "__stderr__")


def _reduce_file(file: Any) -> Reduced | None:
    if reduced := _reduce_stream(file):
        return reduced
    if type(file) is io.TextIOWrapper and "+" in getattr(file, "mode", ""):  # cloudpickle would copy it.
        raise pickle.PicklingError("it is open for writing, and a copy would not write to the file")
    return None


def _reduce_operator(operator: Any) -> Reduced:
    """One of `torch.ops`, such as `aten.add` or `aten.add.Tensor`."""
    return by_name.attribute, ("torch", f"ops.{operator}")


def _reduce_argparse_object(obj: Any) -> Reduced:
    """Restore `SUPPRESS` on loading. argparse compares it by identity, which a string loses in a pickle."""
    return object.__new__, (type(obj),), vars(obj), None, None, _fill_argparse_object


def _fill_argparse_object(obj: Any, state: dict[str, Any]) -> None:
    suppress = importlib.import_module("argparse").SUPPRESS
    vars(obj).update(
        {key: suppress if type(it) is str and it == suppress else it for key, it in state.items()}
    )


def _reduce_weak_dict(weak: Any) -> Reduced:
    return by_name.reduce_opaque(weak) or (type(weak), (), None, None, iter(list(weak.items())))


def _reduce_count(count: "itertools.count[Any]") -> Reduced:
    """Python 3.14 no longer pickles it, and only its repr tells where it stands."""
    numbers = repr(count).removeprefix("count(").removesuffix(")").split(", ")
    return itertools.count, tuple(int(it) if it.lstrip("-").isdigit() else float(it) for it in numbers)


def _reduce_code(code: types.CodeType) -> Reduced:
    """Keep the file's name, which cloudpickle drops and a traceback needs for its source lines."""
    return marshal.loads, (marshal.dumps(code),)


def _reduce_array(array: Any) -> Reduced | None:
    """Copy a read-only array, since the callee may change its arguments."""
    return None if array.flags.writeable else tuple(array.copy(order="K").__reduce_ex__(5))


def _reduce_tensor(tensor: Any) -> Reduced | None:
    """Send only a tensor's own elements. torch would copy its whole storage, several times over."""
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
    """Redirect torch's loader of wrapper tensors, such as quantized weights, to the receiver's device."""
    if function.__name__ == "_rebuild_wrapper_subclass" and function.__module__ == "torch._utils":
        return by_name.attribute, (__name__, _rebuild_wrapper_tensor.__name__)
    return wrappers.reduce_compiled_function(function)


def _rebuild_wrapper_tensor(*arguments: Any) -> Any:
    torch = importlib.import_module("torch")
    moved = [
        torch.device(cuda.own_device()) if isinstance(it, torch.device) and it.type == "cuda" else it
        for it in arguments
    ]
    return torch._utils._rebuild_wrapper_subclass(*moved)


_EXACT: dict[str, Reducer] = {
    "actorrt.ObjectRef": lambda ref: ref._reduce(
        is_counted=False
    ),  # For digests. The pickler counts it itself.
    "builtins.code": _reduce_code,
    "builtins.object": by_name.reduce_sentinel,
    "functools._lru_cache_wrapper": wrappers.reduce_cached_function,
    "functools.cached_property": wrappers.reduce_cached_property,
    "itertools.count": _reduce_count,
    "os._Environ": _own("os", "environ", "environb"),
    "random.Random": _own("random", "_inst"),  # A copy of a global generator would repeat in every worker.
    "random.SystemRandom": lambda _: (random.SystemRandom, ()),
    "threading.Condition": process_objects.reduce_condition,
    "typing.NewType": wrappers.reduce_new_type,
    "typing.ParamSpec": wrappers.reduce_type_parameter,
    "typing.TypeAliasType": wrappers.reduce_type_alias,
    "typing.TypeVarTuple": wrappers.reduce_type_parameter,
    "typing_extensions.TypeAliasType": wrappers.reduce_type_alias,
    "weakref.WeakKeyDictionary": _reduce_weak_dict,
    "weakref.WeakValueDictionary": _reduce_weak_dict,
    "absl.FlagValues": _own("absl.flags", "FLAGS"),
    "loguru.Core": _own("loguru", "logger._core"),
    "loguru.Logger": _own("loguru", "logger"),
    "matplotlib.RcParams": _own("matplotlib", "rcParams"),
    "mpmath.MPContext": _own("mpmath", "mp"),
    "numpy.RandomState": _own("numpy.random.mtrand", "_rand"),
    "numpy.ndarray": _reduce_array,
    "torch.Generator": _own("torch", "default_generator"),
    "torch.OpOverload": _reduce_operator,
    "torch.OpOverloadPacket": _reduce_operator,
    "torch.OptimizedModule": wrappers.reduce_compiled_module,
    "torch.ScriptFunction": wrappers.reduce_scripted_function,
    "torch.Tensor": _reduce_tensor,
    "torch.TypedStorage": _reduce_storage,
    "torch.UntypedStorage": _reduce_storage,
}
# These are for subclasses too.
_INHERITED: dict[str, Reducer] = {
    "_io._IOBase": _reduce_file,
    "argparse.Action": _reduce_argparse_object,
    "argparse._ActionsContainer": _reduce_argparse_object,
    "builtins.module": by_name.reduce_module,
    "concurrent.Future": process_objects.refuse_running,
    "subprocess.Popen": process_objects.refuse_running,
    "threading.Thread": process_objects.refuse_running,
    "torch.ScriptModule": wrappers.reduce_scripted_module,
    "tqdm.ObjectWrapper": process_objects.refuse_running,  # The stream of a bar that is being drawn.
}
# These travel only among a script's top-level values.
_TOP_LEVEL: dict[str, Reducer] = {
    "_contextvars.ContextVar": process_objects.reduce_context_variable,
    "_thread.RLock": process_objects.reduce_lock,
    "_thread.lock": process_objects.reduce_lock,
    "concurrent.ProcessPoolExecutor": process_objects.reduce_process_pool,
    "concurrent.ThreadPoolExecutor": process_objects.reduce_thread_pool,
}
