"""Turns what a user's function reports into plain data."""

import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from actorrt.gang.messages import Failure
from actorrt.storage.metrics import find_metric


def as_metrics(value: object) -> dict[str, Any]:
    """What a function reported, yielded or returned, as a dict of plain data."""
    if type(value) is not dict:
        if isinstance(value, Mapping):
            value = dict(value)
        else:
            number = _from_array(value) if hasattr(value, "tolist") else value
            if not isinstance(number, int | float):
                raise TypeError(
                    f"Metrics must be a dict, like {{'loss': 0.1}}, or a number, not {type(value).__name__}."
                )
            return {"value": number}
    for name, metric in value.items():
        if type(name) is not str or type(metric) is not float:
            return _plain_dict(value, "")
    return value


def check_round(metrics: dict[str, Any], iteration: int, compared: Iterable[str]) -> Failure | None:
    """Why these metrics cannot be used, if so. `compared` names those that must be numbers."""
    if metrics.get("training_iteration", iteration) != iteration:
        return Failure(
            "ValueError",
            f"training_iteration was reported as {metrics['training_iteration']!r} in iteration {iteration}. "
            "actorrt counts reports under that name, from 1. Give yours another, such as 'epoch'.",
        )
    for name in compared:
        value = find_metric(metrics, name)
        if type(value) is not float and value is not None and not isinstance(value, int | float):
            advice = " In a sweep file, let `pattern` match only the number." * isinstance(value, str)
            return Failure(
                "TypeError",
                f"The metric {name!r} must be a number, not {reprlib.repr(value)}. "
                f"Report one number, or None where it was not measured.{advice}",
            )
    return None


def _from_array(array: Any) -> Any:
    """Nested lists, or the element itself if there is only one."""
    whole = element = array.tolist()
    while type(element) is list and len(element) == 1:
        element = element[0]
    return whole if type(element) is list else element


def _plain_dict(metrics: Mapping[Any, Any], prefix: str) -> dict[str, Any]:
    plain = {}
    for name, value in metrics.items():
        # Numbers may name the entries of a nested metric, such as a score for each class.
        if not isinstance(name, str) and not (prefix and hasattr(name, "__index__")):
            raise TypeError(f"A metric's name must be a string, not {name!r}.")
        plain[name if isinstance(name, str) else str(name)] = _plain(value, f"{prefix}{name}")
    return plain


def _plain(value: Any, path: str) -> Any:
    if isinstance(value, int):
        return value if -(1 << 63) <= value < 1 << 64 else float(value)
    if value is None or isinstance(value, float | str):
        return value
    if isinstance(value, Mapping):
        return _plain_dict(value, f"{path}/")
    if isinstance(value, list | tuple):
        return [_plain(item, path) for item in value]
    if hasattr(value, "tolist") and type(converted := _from_array(value)) is not type(value):
        return _plain(converted, path)  # A numpy or torch scalar or array.
    if hasattr(value, "__float__") and not isinstance(value, complex):
        return float(value)
    raise TypeError(
        f"The metric {path!r} is of type {type(value).__name__}. Report numbers, strings, None, arrays, or "
        "lists and dicts of them, and save anything else in a checkpoint."
    )
