"""`points_to_evaluate`: configurations to try first, turned into the draws that give them."""

import math
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from actorrt.runs.configs import is_plain, pack_config, to_plain, unboxed
from actorrt.storage.metrics import flatten
from actorrt.tune.search.domains import Choice, Computed, Numeric
from actorrt.tune.search.space import Draws, Space, join_path, varies


class _Mismatch(Exception):
    """The space cannot give this value."""


class Points:
    def __init__(self, points: Sequence[Mapping[str, Any]] | None) -> None:
        points = [] if points is None else points
        if not isinstance(points, list | tuple) or not all(isinstance(point, Mapping) for point in points):
            raise TypeError(
                f"points_to_evaluate must be a list of configs, like [{{'lr': 0.01}}], not {points!r}."
            )
        self._points = [dict(point) for point in points]
        self._space: Space | None = None
        self._draws: list[Draws] = []

    def as_argument(self) -> str:
        return f"points_to_evaluate={to_plain(self._points)!r}" if self._points else ""

    def draws_in(self, space: Space) -> list[Draws]:
        if self._points and space is not self._space:
            self._draws = [_point_draws(space, index, point) for index, point in enumerate(self._points)]
            self._space = space
        return self._draws

    def still_wanted(self, space: Space, earlier_configs: Callable[[], list[dict[str, Any]]]) -> "Points":
        """Without those that lie outside a narrowed space, and already have a trial."""
        outside = [point for point in self._points if not _is_within(space, point)]
        configs = earlier_configs() if outside else []
        tried = [id(point) for point in outside if any(_is_part_of(point, config) for config in configs)]
        return Points([point for point in self._points if id(point) not in tried])


def _is_within(space: Space, point: dict[str, Any]) -> bool:
    try:
        _match_dict(space.tree, point, "")
    except _Mismatch:
        return False
    return True


def _is_part_of(point: dict[str, Any], config: dict[str, Any]) -> bool:
    values = dict(flatten(config))
    return all(path in values and is_same(values[path], unboxed(it)) for path, it in flatten(point))


def _point_draws(space: Space, index: int, point: dict[str, Any]) -> Draws:
    try:
        return _match_dict(space.tree, point, "")
    except _Mismatch as mismatch:
        raise ValueError(f"points_to_evaluate[{index}] is not in the space: {mismatch}") from None


def _match(node: Any, value: Any, path: str) -> Draws:
    value = unboxed(value)
    if isinstance(node, Choice):
        return _match_option(node, value, path)
    if isinstance(node, Numeric):
        if type(value) in (int, float) and math.isfinite(value):
            nearest = node.nearest(value)
            if math.isclose(nearest, value):
                return {path: nearest}
    elif isinstance(node, Computed):
        if not is_plain(value):
            raise _Mismatch(f"{path!r} is a sample_from, which can only be set to plain data.")
        return {path: pack_config(value)}
    elif isinstance(node, dict) and isinstance(value, Mapping):
        return _match_dict(node, value, path)
    elif varies(node):
        if isinstance(node, list | tuple) and isinstance(value, list | tuple) and len(node) == len(value):
            return _match_dict(dict(enumerate(node)), dict(enumerate(value)), path)
    elif is_same(node, value):
        return {}
    raise _Mismatch(f"{path!r} is {node!r}, which cannot give {value!r}.")


def _match_dict(node: Mapping[Any, Any], value: Mapping[Any, Any], path: str) -> Draws:
    draws: Draws = {}
    for key, child in value.items():
        if key not in node:
            close = get_close_matches(str(key), [str(known) for known in node], n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise _Mismatch(f"it has no {join_path(path, key)!r}.{hint}")
        draws |= _match(node[key], child, join_path(path, key))
    return draws


def _match_option(node: Choice, value: Any, path: str) -> Draws:
    # An option that is the value itself comes before one of which the value is only a part.
    for index, option in sorted(enumerate(node.options), key=lambda pair: not is_same(pair[1], value)):
        try:
            return {path: index} | _match(option, value, f"{path}[{index}]")
        except _Mismatch:
            continue
    raise _Mismatch(f"{path!r} is {node!r}, which cannot give {value!r}.")


def is_same(constant: Any, value: Any) -> bool:
    """Equal, where a list equals a tuple (JSON has only lists) and a bool is no number."""
    if isinstance(constant, list | tuple) and isinstance(value, list | tuple):
        return len(constant) == len(value) and all(map(is_same, constant, value))
    if isinstance(constant, bool) != isinstance(value, bool):
        return False
    return constant is value or bool(to_plain(constant) == to_plain(value))
