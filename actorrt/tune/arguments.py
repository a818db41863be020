"""Checking the arguments of `tune.run` in the caller, before anything is started."""

import dataclasses
import inspect
import math
import operator
import os
import re
import time
import zlib
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any

from actorrt.gang.program import Program, pack_program, unwrap
from actorrt.gang.request import Bundles
from actorrt.resources.quantities import describe, request_bundle
from actorrt.storage.checkpoint import CheckpointConfig
from actorrt.storage.metrics import Mode, check_mode
from actorrt.storage.run_folder import run_path
from actorrt.tune.plan import PENDING_TRIALS_MAX, Plan
from actorrt.tune.schedulers import FIFOScheduler
from actorrt.tune.search import BasicVariantGenerator, Searcher
from actorrt.tune.trainable import Trainable, as_function, resolve

PENDING_VARIABLE = "ACTORRT_MAX_PENDING_TRIALS"


def checked_trainable(trainable: Any, data: Mapping[str, Any] | None) -> Any:
    """The function or class that is meant, once it is known to take `data`."""
    trainable = resolve(trainable)
    if data is not None and not (isinstance(data, Mapping) and all(isinstance(key, str) for key in data)):
        raise TypeError(
            f"data must be a dict of keyword arguments, like {{'x': array}}, not {type(data).__name__}."
        )
    if isinstance(trainable, type):
        return trainable
    try:
        signature = inspect.signature(trainable, follow_wrapped=False)
    except ValueError:
        return trainable  # A compiled function need not have one.
    try:
        signature.bind({}, **(data or {}))
    except TypeError as error:
        call = ", ".join(["config", *(f"{key}=..." for key in data or ())])
        raise TypeError(
            f"The trainable is called as {unwrap(trainable).__name__}({call}), which fails: {error}. "
            "It takes the config, then the entries of `data` as keywords."
        ) from None
    return trainable


def program_of(trainable: Any) -> Program:
    if not isinstance(trainable, type):
        return pack_program(trainable, "the trainable")
    kind = f"{trainable.__module__}.{trainable.__qualname__}"
    program = pack_program(as_function(trainable), "the trainable")
    return program._replace(name=trainable.__name__, kind=kind, saves_on_request=True)


def settings_of(
    plan: Plan,
    searcher: Searcher,
    trainable: Any,
    metric: str | None,
    mode: Mode | None,
    seed: int | None,
    checkpoints: CheckpointConfig | None,
) -> dict[str, Any]:
    """What `run.json` holds."""
    metric, mode = objective(metric, mode, plan.scheduler, searcher)
    return {
        "created_by": os.urandom(8).hex(),
        "code": None if trainable is None else code_fingerprint(trainable),
        "space": plan.space.description if plan.space else {},
        "parameters": plan.space.parameters if plan.space else [],
        "metric": metric,
        "mode": mode,
        "seed": None if seed is None else whole_number("seed", seed),
        "checkpoints": dataclasses.asdict(retention(checkpoints, metric, mode)),
        "resources": plan.resources,
    }


def choose_path(storage: str | os.PathLike[str] | None, name: str | None, resume: str, function: str) -> str:
    if resume not in ("auto", "never", "must"):
        raise ValueError(f"resume must be 'auto', 'never' or 'must', not {resume!r}.")
    if name is None:
        if resume == "must":
            raise ValueError("resume='must' needs the `name` of the sweep to resume.")
        stem = re.sub(r"\W", "", function)[:40] or "sweep"
        name = f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    return run_path(storage, name)


def pending_limit(given: int | None, searcher: Searcher) -> int:
    if given is not None:
        return whole_number("max_pending_trials", given, 1)
    text = os.environ.get(PENDING_VARIABLE, "").strip()
    if text and not (text.isdecimal() and int(text)):
        raise ValueError(f"{PENDING_VARIABLE} must be a whole number from 1, not {text!r}.")
    return int(text) if text else searcher._max_pending or PENDING_TRIALS_MAX


def code_fingerprint(trainable: Callable[..., Any]) -> str | None:
    """A checksum of the function's own code that comments and line numbers do not change."""
    named = inspect.unwrap(unwrap(trainable))
    if hasattr(named, "_fingerprint"):  # A sweep file's command.
        return str(named._fingerprint)
    if isinstance(named, type):
        named = named.step if issubclass(named, Trainable) else named.__call__
    code = getattr(named, "__code__", None)
    return None if code is None else f"{zlib.crc32(ascii(_essence(code)).encode()):08x}"


def _essence(constant: object) -> object:
    if isinstance(constant, CodeType):
        return constant.co_code, constant.co_names, [_essence(inner) for inner in constant.co_consts]
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant


def objective(
    metric: str | None, mode: Mode | None, *advisers: FIFOScheduler | Searcher
) -> tuple[str | None, Mode | None]:
    check_mode(mode)
    if metric is not None and not isinstance(metric, str):
        raise TypeError(f"metric must be the name of one reported metric, not {metric!r}.")
    if metric is not None and mode is None:
        raise ValueError(f"metric={metric!r} needs a mode: 'min' if lower is better, else 'max'.")
    for adviser in advisers:
        if mode is None and adviser._compares_trials:
            raise ValueError(f"{type(adviser).__name__} compares trials, so it needs `metric` and `mode`.")
    return "value" if metric is None and mode is not None else metric, mode


def retention(config: CheckpointConfig | None, metric: str | None, mode: Mode | None) -> CheckpointConfig:
    """The checkpoint rule, with what it leaves open taken from the sweep."""
    if config is None:
        config = CheckpointConfig()
    if not isinstance(config, CheckpointConfig):
        raise TypeError(f"checkpoints must be like actorrt.CheckpointConfig(num_to_keep=2), not {config!r}.")
    merged = dataclasses.replace(config, metric=config.metric or metric, mode=config.mode or mode)
    if (merged.metric is None) != (merged.mode is None):
        raise ValueError(f"{config!r} needs both a metric and a mode, its own or the sweep's.")
    return merged


def scheduler_or_default(scheduler: object) -> FIFOScheduler:
    if scheduler is not None and not isinstance(scheduler, FIFOScheduler):
        raise TypeError(f"scheduler must be an object such as tune.ASHA(max_t=10), not {scheduler!r}.")
    return FIFOScheduler() if scheduler is None else scheduler


def searcher_or_default(searcher: object) -> Searcher:
    if searcher is not None and not isinstance(searcher, Searcher):
        raise TypeError(
            f"searcher must be tune.BasicVariantGenerator() or tune.OptunaSearch(), not {searcher!r}."
        )
    return BasicVariantGenerator() if searcher is None else searcher


def describe_bundles(bundles: Bundles) -> str:
    return " and ".join(describe(request_bundle(None, None, bundle)) for bundle in bundles)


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
