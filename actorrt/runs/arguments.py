"""Checking the arguments that every kind of run has, in the caller, before anything is started."""

import dataclasses
import inspect
import math
import operator
import os
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, get_args

from actorrt._util.home_folder import POD_HOME, home_dir
from actorrt.gang.bundles import Bundles
from actorrt.gang.program import unwrap
from actorrt.gang.topology import DistributedConfig
from actorrt.runs.kinds import Resume
from actorrt.runs.records import Settings
from actorrt.storage.checkpoint import CheckpointConfig
from actorrt.storage.metrics import Mode
from actorrt.storage.run_folder import run_path

PROCESSES_MAX = 100_000  # Of one run's ranks or replicas, and of the nodes that a type keeps.


@dataclasses.dataclass(frozen=True)
class Distributed:
    """What `train.distributed` returns, for `tune.run`."""

    function: Callable[..., Any]
    bundles: Bundles
    distributed: DistributedConfig


def check_call(function: Callable[..., Any], data: Mapping[str, Any] | None, noun: str = "function") -> None:
    if data is not None and not (isinstance(data, Mapping) and all(isinstance(key, str) for key in data)):
        raise TypeError(
            f"data must be a dict of keyword arguments, like {{'x': array}}, not {type(data).__name__}."
        )
    if isinstance(function, type):
        return
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except ValueError:
        return  # A compiled function need not have one.
    try:
        signature.bind({}, **(data or {}))
    except TypeError as error:
        call = ", ".join(["config", *(f"{key}=..." for key in data or ())])
        raise TypeError(
            f"The {noun} is called as {unwrap(function).__name__}({call}), which fails: {error}. "
            "It takes the config, then the entries of `data` as keywords."
        ) from None


def new_name(stem: str) -> str:
    stem = re.sub(r"[^\w-]", "", stem)[:40] or "run"
    return f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"


def choose_path(storage: str | os.PathLike[str] | None, name: str | None, resume: str, function: str) -> str:
    if resume not in get_args(Resume):
        raise ValueError(f"resume must be one of {', '.join(map(repr, get_args(Resume)))}, not {resume!r}.")
    if name is None:
        if resume == "must":
            raise ValueError("resume='must' needs the `name` of the run to resume.")
        return run_path(storage, new_name(function))
    check_lasts(storage)
    return run_path(storage, name)


def check_lasts(storage: str | os.PathLike[str] | None) -> None:
    """Refuse the default storage where it would be deleted, for a run whose files are needed later."""
    if storage is None and home_dir() == POD_HOME:
        raise ValueError(
            "This run and its checkpoints would be stored in its pod, and deleted with it. Mount a volume, "
            "as with `-o volumes./mnt/runs=CLAIM -o env.ACTORRT_HOME=/mnt/runs`, or pass storage='s3://...'. "
            "If you need none of its files afterwards, pass storage='/tmp'."
        )


def new_settings(
    checkpoints: CheckpointConfig | None, metric: str | None = None, mode: Mode | None = None
) -> Settings:
    """What every run keeps in `run.json`."""
    kept = _retention(checkpoints, metric, mode)
    return {"created_by": os.urandom(8).hex(), "checkpoints": dataclasses.asdict(kept)}


def _retention(config: CheckpointConfig | None, metric: str | None, mode: Mode | None) -> CheckpointConfig:
    """The checkpoint rule, with what it leaves open taken from the sweep."""
    if config is None:
        config = CheckpointConfig()
    if not isinstance(config, CheckpointConfig):
        raise TypeError(f"checkpoints must be like actorrt.CheckpointConfig(num_to_keep=2), not {config!r}.")
    merged = dataclasses.replace(config, metric=config.metric or metric, mode=config.mode or mode)
    if (merged.metric is None) != (merged.mode is None):
        raise ValueError(f"{config!r} needs both a metric and a mode, its own or, in a sweep, the sweep's.")
    return merged


def whole_number(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value!r}.")
    if value > most:
        raise ValueError(f"{name} must be at most {most:,}, not {value!r}.")
    return operator.index(value)


def count_range(flag: str, text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)(?::(\d+))?", text.strip())
    least, most = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
    if not 0 < least <= most:
        raise ValueError(f"{flag} must be N or MIN:MAX, with 1 <= MIN <= MAX, not {text!r}.")
    return least, whole_number(flag, most, most=PROCESSES_MAX)


def seconds(name: str, value: Any) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number of seconds, not {value!r}.")
    if not value > 0:
        raise ValueError(f"{name} must be above 0 seconds, or None for no limit, not {value!r}.")
    return None if value == math.inf else float(value)


def duration(name: str, value: object) -> float:
    """Check a number of seconds, which may be 0."""
    if not isinstance(value, bool) and value == 0:
        return 0.0
    if (checked := seconds(name, value)) is None:
        raise ValueError(f"{name} must be a finite number of seconds, not {value!r}.")
    return checked
