"""Reads Hydra's overrides as a search space, and writes a trial's parameters as overrides again."""

import math
from collections.abc import Mapping
from typing import Any

from hydra.core.override_parser.types import ChoiceSweep, IntervalSweep, Override, RangeSweep

from actorrt import tune
from actorrt.tune.files.command_line import as_override


class SweptOverrides:
    def __init__(self, overrides: list[Override], *, is_grid: bool) -> None:
        self.space: dict[str, Any] = {}
        self.fixed: dict[str, str] = {}
        self.options: dict[str, list[Any]] = {}  # Of each choice. For other parameters, one possible value.
        self._keys: dict[str, str] = {}  # In order, each with its `+` or `~`.
        # The last override of a parameter wins, so the command line's wins over `params`.
        swept = {it.get_key_element().lstrip("+~") for it in overrides if it.is_sweep_override()}
        by_name = {}
        for override in overrides:
            key = override.get_key_element()
            by_name[name if (name := key.lstrip("+~")) in swept else key] = override
        for name, override in by_name.items():
            self._keys[name] = override.get_key_element()
            if not override.is_sweep_override():
                self.fixed[name] = str(override.input_line)
                continue
            try:
                self.space[name], self.options[name] = _distribution(override, is_grid)
            except (TypeError, ValueError) as error:
                raise tune.TuneError(f"Cannot sweep {override.input_line}: {error}") from None

    def of_trial(self, config: Mapping[str, Any]) -> list[str]:
        return [
            self.fixed.get(name) or f"{key}={as_override(config[name])}"
            for name, key in self._keys.items()
            if name in self.fixed or name in config
        ]


def _distribution(override: Override, is_grid: bool) -> tuple[Any, list[Any]]:
    sweep = override.value()
    tags: set[str] = getattr(sweep, "tags", set())
    if unknown := tags - {"log"}:
        raise ValueError(f"the only tag is log, not {min(unknown)}.")
    if isinstance(sweep, IntervalSweep):
        start, end = sweep.start, sweep.end
        assert start is not None and end is not None
        if is_grid:
            raise ValueError("a grid needs separate values. Write range(...) or a,b,c.")
        if isinstance(start, int) and isinstance(end, int):
            return (tune.lograndint if tags else tune.randint)(start, end + 1), [start]
        return (tune.loguniform if tags else tune.uniform)(start, end), [start]
    if isinstance(sweep, RangeSweep) and not is_grid:
        return _range(sweep, is_log=bool(tags))
    # Hydra's `shuffle` has no seed, and a resume needs the same order.
    if isinstance(sweep, ChoiceSweep | RangeSweep):
        sweep.shuffle = False
    options = list(override.sweep_iterator(Override._convert_value))
    return (tune.grid_search if is_grid else tune.choice)(options), options


def _range(sweep: RangeSweep, *, is_log: bool) -> tuple[Any, list[Any]]:
    """Numbers in order where that is possible, since a sampler learns more from them than from a choice."""
    numbers = sweep.range()
    values: Any = numbers if isinstance(numbers, range) else [float(f"{it:.12g}") for it in numbers]
    if not values:
        raise ValueError("the range is empty.")
    (lower, upper), step = sorted([values[0], values[-1]]), abs(sweep.step)
    is_whole = isinstance(numbers, range)
    if lower < upper and (lower % step == 0 if is_whole else math.isclose(lower / step, round(lower / step))):
        kinds: Any = (tune.qrandint, tune.qlograndint) if is_whole else (tune.quniform, tune.qloguniform)
        return kinds[is_log](lower, upper, step), [lower]
    if is_log:
        raise ValueError("with the tag log, a range must begin at a multiple of its step.")
    return tune.choice(values), [lower]
