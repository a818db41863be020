"""Looking up and ordering reported metrics, the same way everywhere."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal

Mode = Literal["min", "max"]

ADDED_FIELDS = ("training_iteration", "time_total_s", "timestamp")
# Where a time is added if the user has reported a metric of its name.
SPARE_NAMES = {"time_total_s": "actorrt_time_total_s", "timestamp": "actorrt_timestamp"}


def check_mode(mode: object) -> None:
    if mode not in ("min", "max", None):
        raise ValueError(f"mode must be 'min' or 'max', not {mode!r}.")


def added_time(result: Mapping[str, Any], name: str) -> Any:
    """actorrt's own `timestamp` or `time_total_s`, whatever the user has reported under that name."""
    return result.get(SPARE_NAMES[name], result.get(name))


def added_names(result: Mapping[str, Any]) -> tuple[str, ...]:
    """The fields of this result that are not the user's."""
    return tuple(spare if (spare := SPARE_NAMES.get(name, name)) in result else name for name in ADDED_FIELDS)


def find_metric(result: Mapping[str, Any], metric: str) -> Any:
    """The value of `metric`, or None. `"val/loss"` also finds `{"val": {"loss": ...}}`."""
    if metric in result:
        return result[metric]
    for key, value in result.items():
        if isinstance(value, dict) and metric.startswith(f"{key}/"):
            found = find_metric(value, metric[len(f"{key}/") :])
            if found is not None:
                return found
    return None


def cost_of(result: Mapping[str, Any], metric: str, mode: Mode) -> float | None:
    return as_cost(find_metric(result, metric), mode)


def as_cost(value: Any, mode: Mode) -> float | None:
    """The value with its sign set so that lower is better, or None if it is NaN or no number."""
    if not isinstance(value, int | float) or value != value:
        return None
    return value if mode == "min" else -value


def flatten(nested: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of nested dicts, under keys joined with `/`."""
    for key, value in nested.items():
        if isinstance(value, dict) and value:
            yield from flatten(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value


def explain_missing(name: str, needed_by: str, reported: Collection[str]) -> str:
    """The error for a metric that a run decides by, and that is never reported."""
    from difflib import get_close_matches  # Not in every rank.

    near = get_close_matches(name, reported, n=1)
    hint = f"Did you mean {near[0]!r}?" if near else f"The reports hold: {', '.join(reported)}."
    return (
        f"No report has {name!r}, which {needed_by} needs. {hint} "
        "If it is only measured at times, report it as None until then."
    )
