"""What a script's decorators and `typing` make, which pickle would send by a name that a worker lacks."""

import functools
import importlib
import io
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

from actorrt.actors import cuda
from actorrt.actors.serialization import definitions, digests
from actorrt.actors.serialization.by_name import Reduced


def _has_importable_name(obj: Any) -> bool:
    module = sys.modules.get(obj.__module__) if obj.__module__ != "__main__" else None
    return getattr(module, obj.__name__, None) is obj


def reduce_cached_function(cached: Any) -> Reduced | None:
    if cached.__module__ != "__main__" and "<locals>" not in cached.__qualname__:
        return None
    return rebuild_cached_function, (cached.__wrapped__, cached.cache_parameters())


def rebuild_cached_function(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    cached = functools.lru_cache(**parameters)(function)
    definitions.bind_in_main(cached)
    return cached


def reduce_cached_property(cached: "functools.cached_property[Any]") -> Reduced:
    """Rebuild the property without the lock that it holds before Python 3.12."""
    return functools.cached_property, (cached.func,), {"attrname": cached.attrname}


def reduce_compiled_function(function: types.FunctionType) -> Reduced | None:
    """The result of `torch.compile` is compiled again by the receiver, with the same backend and options."""
    if function.__globals__.get("__name__") != "torch._dynamo.eval_frame" or digests.is_importable(function):
        return None
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    context = cells["self"].cell_contents if "self" in cells else None
    if type(context).__name__ != "OptimizeContext":
        return None
    return _compile, (function._torchdynamo_orig_callable, _compile_options(context))  # type: ignore[attr-defined]


def reduce_compiled_module(module: Any) -> Reduced | None:
    if type(module.dynamo_ctx).__name__ != "OptimizeContext":
        return None
    return _compile, (module._orig_mod, _compile_options(module.dynamo_ctx))


def _compile_options(context: Any) -> dict[str, Any]:
    backend = context.callback
    while inner := vars(backend).get(
        "_torchdynamo_orig_backend", vars(backend).get("_torchdynamo_orig_callable")
    ):
        backend = inner
    return {"backend": backend, "nopython": getattr(context, "fullgraph", False), "dynamic": context._dynamic}


def _compile(target: Any, options: dict[str, Any]) -> Any:
    compiled = importlib.import_module("torch._dynamo").optimize(**options)(target)
    if isinstance(compiled, types.FunctionType):
        definitions.bind_in_main(compiled)
    return compiled


def reduce_scripted_module(scripted: Any) -> Reduced:
    return _load_scripted, (_saved(scripted), any(it.is_cuda for it in scripted.state_dict().values()))


def reduce_scripted_function(scripted: Any) -> Reduced:
    """Send its arguments' defaults too, since torch saves it as a module without them."""
    arguments = enumerate(scripted.schema.arguments)
    defaults = [(index, it.name, it.default_value) for index, it in arguments if it.has_default_value()]
    return _load_scripted_function, (_saved(scripted), defaults)


def _saved(scripted: Any) -> bytes:
    file = io.BytesIO()
    sys.modules["torch"].jit.save(scripted, file)
    return file.getvalue()


def _load_scripted(saved: bytes, is_cuda: bool) -> Any:
    device = cuda.own_device() if is_cuda else None
    return importlib.import_module("torch").jit.load(io.BytesIO(saved), map_location=device)


def _load_scripted_function(saved: bytes, defaults: list[tuple[int, str, Any]]) -> Any:
    return functools.partial(_call_scripted, _load_scripted(saved, False), defaults)


def _call_scripted(module: Any, defaults: list[tuple[int, str, Any]], /, *args: Any, **kwargs: Any) -> Any:
    return module(*args, **{name: value for index, name, value in defaults if index >= len(args)} | kwargs)


def reduce_new_type(new_type: Any) -> Reduced | None:
    if _has_importable_name(new_type):
        return None
    return type(new_type), (new_type.__name__, new_type.__supertype__), vars(new_type)


def reduce_type_parameter(parameter: Any) -> Reduced | None:
    """A `ParamSpec` or a `TypeVarTuple`. cloudpickle takes care of a `TypeVar`."""
    return None if _has_importable_name(parameter) else (type(parameter), (parameter.__name__,))


def reduce_type_alias(alias: Any) -> Reduced | None:
    if _has_importable_name(alias):
        return None
    if alias.__type_params__ or type(alias) is not getattr(typing, "TypeAliasType", None):
        kind: Any = type(alias)
        make = functools.partial(kind, type_params=alias.__type_params__)
        return make, (alias.__name__, alias.__value__)
    value: list[Any] = []  # Filled after the alias is made, as the value may refer to it.
    return (
        _new_alias,
        (alias.__name__, alias.__module__, value),
        (value, alias.__value__),
        None,
        None,
        _set_value,
    )


def _new_alias(name: str, module: str, value: list[Any]) -> Any:
    """Run a `type` statement, the only way to make an alias whose value is looked up later."""
    namespace = {"__name__": module, "__value": value}
    exec(f"type {name} = __value[0]", namespace)
    return namespace[name]


def _set_value(_: object, state: tuple[list[Any], Any]) -> None:
    state[0].append(state[1])
