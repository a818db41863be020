"""Checking the arguments of `tune.run` in the caller, before anything is started."""

import inspect
import math
import operator
import zlib
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any

from actorrt.actors.spawning import Options, options
from actorrt.gang.program import thread_limits, unwrap
from actorrt.resources.quantities import describe
from actorrt.storage.checkpoint import CheckpointConfig
from actorrt.storage.metrics import Mode, check_mode
from actorrt.tune.schedulers import ASHA, FIFOScheduler
from actorrt.tune.search import BasicVariantGenerator


def check_trainable(trainable: Any, data: Mapping[str, Any] | None) -> None:
    if not callable(trainable) or isinstance(trainable, type):
        raise TypeError(f"The trainable must be a function of a config, not {trainable!r}.")
    if data is not None and not (isinstance(data, Mapping) and all(isinstance(key, str) for key in data)):
        raise TypeError(
            f"data must be a dict of keyword arguments, like {{'x': array}}, not {type(data).__name__}."
        )
    try:
        signature = inspect.signature(trainable, follow_wrapped=False)
    except ValueError:
        return  # A compiled function need not have one.
    try:
        signature.bind({}, **(data or {}))
    except TypeError as error:
        call = ", ".join(["config", *(f"{key}=..." for key in data or ())])
        raise TypeError(
            f"The trainable is called as {unwrap(trainable).__name__}({call}), which fails: {error}. "
            "It takes the config, then the entries of `data` as keywords."
        ) from None


def code_fingerprint(trainable: Callable[..., Any]) -> str | None:
    """A checksum of the function's own code that comments and line numbers do not change."""
    named = inspect.unwrap(unwrap(trainable))
    code = getattr(named.__call__ if isinstance(named, type) else named, "__code__", None)
    return None if code is None else f"{zlib.crc32(ascii(_essence(code)).encode()):08x}"


def _essence(constant: object) -> object:
    if isinstance(constant, CodeType):
        return constant.co_code, constant.co_names, [_essence(inner) for inner in constant.co_consts]
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant


def objective(metric: str | None, mode: Mode | None, scheduler: object) -> tuple[str | None, Mode | None]:
    check_mode(mode)
    if metric is not None and not isinstance(metric, str):
        raise TypeError(f"metric must be the name of one reported metric, not {metric!r}.")
    if metric is not None and mode is None:
        raise ValueError(f"metric={metric!r} needs a mode: 'min' if lower is better, else 'max'.")
    if mode is None and isinstance(scheduler, ASHA):
        raise ValueError("ASHA compares trials, so it needs `metric` and `mode`.")
    return "value" if metric is None and mode is not None else metric, mode


def retention(config: CheckpointConfig | None, metric: str | None, mode: Mode | None) -> CheckpointConfig:
    """The checkpoint rule, with what it leaves open taken from the sweep."""
    if config is None:
        config = CheckpointConfig()
    if not isinstance(config, CheckpointConfig):
        raise TypeError(f"checkpoints must be like actorrt.CheckpointConfig(num_to_keep=2), not {config!r}.")
    merged = CheckpointConfig(config.num_to_keep, config.metric or metric, config.mode or mode)
    if (merged.metric is None) != (merged.mode is None):
        raise ValueError(f"{config!r} needs both a metric and a mode, its own or the sweep's.")
    return merged


def scheduler_or_default(scheduler: object) -> FIFOScheduler:
    if scheduler is not None and not isinstance(scheduler, FIFOScheduler):
        raise TypeError(f"scheduler must be an object such as tune.ASHA(max_t=10), not {scheduler!r}.")
    return FIFOScheduler() if scheduler is None else scheduler


def searcher_or_default(searcher: object) -> BasicVariantGenerator:
    if searcher is not None and not isinstance(searcher, BasicVariantGenerator):
        raise TypeError(f"searcher must be tune.BasicVariantGenerator(), not {searcher!r}.")
    return BasicVariantGenerator() if searcher is None else searcher


def trial_options(
    num_cpus: float | None,
    num_gpus: float,
    resources: Mapping[str, float] | None,
    label_selector: Mapping[str, str] | None,
) -> Options:
    """One trial's request and environment."""
    if resources is not None and not isinstance(resources, Mapping):
        raise TypeError(f"resources must be one bundle, like {{'CPU': 2, 'licence': 1}}, not {resources!r}.")
    request: dict[str, Any] = {"num_gpus": num_gpus, "resources": resources, "label_selector": label_selector}
    if num_cpus is not None or "CPU" not in (resources or {}):
        request["num_cpus"] = 1 if num_cpus is None else num_cpus
    options(**request)  # It checks the quantities, before one is used here.
    env = thread_limits((resources or {}).get("CPU") or request.get("num_cpus", 0))
    return options(**request, env=env)


def describe_request(request: Options) -> str:
    return describe(request._need["bundles"][0])


def whole_number(name: str, value: Any, least: float = -math.inf) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value!r}.")
    return operator.index(value)


def seconds(name: str, value: Any) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number of seconds, not {value!r}.")
    if not value > 0:
        raise ValueError(f"{name} must be above 0 seconds, or None for no limit, not {value!r}.")
    return None if value == math.inf else float(value)
