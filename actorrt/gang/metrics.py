"""Turning what a user's function reports into plain data."""

from collections.abc import Mapping
from typing import Any


def as_metrics(value: object) -> dict[str, Any]:
    """What a function reported, yielded or returned, as a dict of plain data."""
    if type(value) is not dict:
        if isinstance(value, Mapping):
            value = dict(value)
        else:
            number = value.tolist() if hasattr(value, "tolist") else value
            if not isinstance(number, int | float):
                raise TypeError(
                    f"Metrics must be a dict, like {{'loss': 0.1}}, or a number, not {type(value).__name__}."
                )
            return {"value": number}
    for name, metric in value.items():
        if type(name) is not str or type(metric) is not float:
            return _plain_dict(value, "")
    return value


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
    if hasattr(value, "tolist") and type(converted := value.tolist()) is not type(value):
        return _plain(converted, path)  # A numpy or torch scalar or array.
    if hasattr(value, "__float__") and not isinstance(value, complex):
        return float(value)
    raise TypeError(
        f"The metric {path!r} is of type {type(value).__name__}. Report numbers, strings, None, arrays, or "
        "lists and dicts of them, and save anything else in a checkpoint."
    )
