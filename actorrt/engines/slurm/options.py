"""What a user's options and node groups ask of sbatch."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from actorrt.engines.base import NodeGroup

WARNING_S = 120
_OURS = {
    "job-name": "actorrt finds its jobs by their names. Use `comment` for text of your own.",
    "nodes": "Give --nodes to actorrt itself.",
    "open-mode": "A requeued job must add to its log.",
    "clusters": "Set SLURM_CLUSTERS, which squeue and scancel read too.",
    **dict.fromkeys(
        ("array", "parsable", "test-only", "wait", "wrap"), "actorrt submits and follows the job."
    ),
}
_GPU_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task")


@dataclass(frozen=True)
class SlurmOptions:
    sbatch: dict[str, str | None]  # None for a switch.
    warning_s: int | None  # How long before the time limit the drain begins.
    requeues_max: int
    interface: str | None


def read_options(common: Mapping[str, Any], groups: Sequence[NodeGroup] = ()) -> SlurmOptions:
    """Check and merge the options. The groups share one Slurm job, so theirs must agree."""
    own: dict[str, Any] = {}
    for group in groups:
        for key, value in _with_plain_keys(group.options).items():
            if own.setdefault(key, value) != value:
                raise ValueError(
                    f"One Slurm job holds all the nodes, so {key} cannot be both {own[key]!r} and {value!r}."
                )
    merged = _with_plain_keys(common) | own
    given = {key: _text(key, value) for key, value in merged.items() if value is not False}
    requeues_max = _requeues_max(given.pop("requeue-at-limit", "0"))
    if requeues_max and "no-requeue" in given:
        raise ValueError("requeue-at-limit and no-requeue contradict each other. Leave one out.")
    warning_s = _warning_s(given.pop("signal")) if "signal" in given else WARNING_S if requeues_max else None
    if (interface := given.pop("interface", "")) is None:
        raise ValueError("interface needs the name of a network interface, as in interface=ib0.")
    if "output" in given:
        log_path(given["output"] or "", {"j": "", "u": "", "x": ""})
    return SlurmOptions(given, warning_s, requeues_max, interface or None)


def with_shape(given: Mapping[str, str | None], groups: Sequence[NodeGroup]) -> dict[str, str | None]:
    """Add sbatch options that make every node as large as the largest group's, unless the user set them."""
    cpus, gpus, memory = (
        max(group.resources.get(name, 0) for group in groups) for name in ("CPU", "GPU", "memory")
    )
    shape: dict[str, str | None] = {}
    if cpus and "cpus-per-gpu" not in given:
        shape["cpus-per-task"] = str(math.ceil(cpus))
    if gpus and not given.keys() & _GPU_OPTIONS:
        kinds = [kind for kind in (given.get("gres") or "").split(",") if kind]
        if not any(kind.removeprefix("gres:").partition(":")[0] == "gpu" for kind in kinds):
            given = {**given, "gres": ",".join([*kinds, f"gpu:{math.ceil(gpus)}"])}
    if memory and not given.keys() & {"mem-per-cpu", "mem-per-gpu"}:
        shape["mem"] = f"{math.ceil(memory / (1 << 20))}M"
    return shape | dict(given)


def as_flags(options: Mapping[str, str | None]) -> list[str]:
    return [f"--{key}" if value is None else f"--{key}={value}" for key, value in options.items()]


def as_pattern(path: str) -> str:
    """Escape a path for `--output`. Slurm expands `%` only in a name that has no backslash."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")


def log_path(pattern: str, values: Mapping[str, str]) -> str:
    """Expand the pattern of a user's `output` option."""
    known = {"%": "%", **values}
    if not pattern or "\\" in pattern or any(key not in known for key in re.findall("%(.?)", pattern)):
        raise ValueError(
            "output must name a file that actorrt can follow: one with no backslash, and no pattern but "
            f"%j, %u, %x and %%. It is {pattern!r}."
        )
    return re.sub("%(.)", lambda found: known[found[1]], pattern)


def _with_plain_keys(options: Mapping[str, Any]) -> dict[str, Any]:
    plain = {str(key).lstrip("-").replace("_", "-"): value for key, value in options.items()}
    for key in plain:
        if not re.fullmatch("[a-z][a-z0-9-]+", key):
            raise ValueError(f"Slurm options go by sbatch's long names, such as partition, not {key!r}.")
        if key in _OURS:
            raise ValueError(f"The Slurm option {key} cannot be set. {_OURS[key]}")
    return plain


def _text(key: str, value: Any) -> str | None:
    if value is True:
        return None
    if not isinstance(value, str | int | float) or "\0" in str(value):
        raise ValueError(
            f"The Slurm option {key} takes text or a number, or true for a switch, not {value!r}."
        )
    return str(value)


def _requeues_max(text: str | None) -> int:
    if not re.fullmatch("[0-9]+", text or ""):
        raise ValueError("requeue-at-limit needs a limit on the restarts, as in requeue-at-limit=10.")
    return int(text or "")


def _warning_s(text: str | None) -> int:
    """The seconds in a `signal` option. The engine itself chooses the signal and its receiver."""
    found = re.fullmatch(r"(?:B:)?\w*(?:@([0-9]+))?", text or "?")
    if not found or int(found[1] or 0) > 65535:
        raise ValueError(
            f"signal takes up to 65535 seconds before the time limit, as in signal=USR1@120, not {text!r}."
        )
    return int(found[1] or 60)
