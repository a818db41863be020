"""W&B's `parameters`, as a search space."""

import functools
import math
import random
from typing import Any

from actorrt import tune
from actorrt._util.config_file import SWITCHES, Entry, suggest
from actorrt.tune.search.domains import Choice, Normal, Quantized, RandInt

_GRID_POINTS_MAX = 100_000
# The keys of each distribution. A `q_` before its name adds `q`.
_RANGE, _BELL = ("min", "max"), ("mu", "sigma")
_KEYS = {
    "constant": ("value",),
    "categorical": ("values", "probabilities"),
    "categorical_w_probabilities": ("values", "probabilities"),
    **dict.fromkeys(("int_uniform", "uniform", "log_uniform", "log_uniform_values"), _RANGE),
    **dict.fromkeys(("inv_log_uniform", "inv_log_uniform_values"), _RANGE),
    **dict.fromkeys(("normal", "log_normal"), _BELL),
    "beta": ("a", "b"),
}
_KEYS |= {
    f"q_{name}": (*_KEYS[name], "q")
    for name in ("uniform", "log_uniform", "log_uniform_values", "normal", "log_normal", "beta")
}
_DEFAULTS = {"mu": 0, "sigma": 1, "a": 1, "b": 1, "q": 1}


def read_parameters(entry: Entry, method: str) -> dict[str, Any]:
    if not (fields := entry.fields()):
        raise entry.error("`parameters` is empty. Give at least one, as in `lr: {values: [0.1, 0.01]}`.")
    return {name: _parameter(field, method) for name, field in fields.items()}


def _parameter(entry: Entry, method: str) -> Any:
    if not entry.is_mapping:
        raise entry.error(f"{entry.name} needs `value`, `values`, `min` and `max`, or a `distribution`.")
    if "parameters" in entry.fields():
        return read_parameters(entry.fields(["parameters"])["parameters"], method)
    name = _distribution_of(entry)
    fields = entry.fields(["distribution", *_KEYS[name]])
    for key in _KEYS[name]:
        if key not in {*fields, *_DEFAULTS, "probabilities"}:
            raise entry.error(f"{entry.name} needs `{key}` for the distribution {name}.")
    try:
        if name == "constant":
            return _value(fields["value"])
        if name.startswith("categorical"):
            return _categorical(fields, method)
        numbers = {key: finite(fields[key]) if key in fields else _DEFAULTS[key] for key in _KEYS[name]}
        domain = _numeric(name, numbers, method)
        return _as_grid(name, domain) if method == "grid" else domain
    except (TypeError, ValueError, OverflowError) as error:
        with entry.checking():
            raise ValueError(f"{entry.name}: {error}") from None


def _distribution_of(entry: Entry) -> str:
    fields = entry.fields({"distribution": 0, **{key: 0 for keys in _KEYS.values() for key in keys}})
    if "distribution" in fields:
        if (name := fields["distribution"].text()) not in _KEYS:
            raise fields["distribution"].error(f"unknown distribution {name!r}. {suggest(name, _KEYS)}")
        return name
    if "values" in fields or "value" in fields:
        return "categorical" if "values" in fields else "constant"
    if not fields.keys() >= {*_RANGE}:
        raise entry.error(f"{entry.name} needs `value`, `values`, `min` and `max`, or a `distribution`.")
    return "int_uniform" if all(type(finite(fields[key])) is int for key in _RANGE) else "uniform"


def _value(entry: Entry) -> Any:
    """W&B reads YAML 1.1, where `yes` and `off` are booleans."""
    if entry.is_mapping:
        return {key: _value(field) for key, field in entry.fields().items()}
    if entry.is_list:
        return [_value(item) for item in entry.items()]
    text = entry.text()
    is_switch = (
        entry.is_plain and text.lower() in SWITCHES and text in (text.lower(), text.title(), text.upper())
    )
    return SWITCHES[text.lower()] if is_switch else entry.value()


def finite(entry: Entry) -> Any:
    if type(value := entry.number()) not in (int, float) or not math.isfinite(value):
        raise entry.error(f"{entry.name} must be a finite number, not {value!r}.")
    return value


def _categorical(fields: dict[str, Entry], method: str) -> Any:
    if not (values := [_value(item) for item in fields["values"].items()]):
        raise ValueError("`values` is empty.")
    if method == "grid" or "probabilities" not in fields:
        return Choice(values, grid=method == "grid")
    weights = [finite(item) for item in fields["probabilities"].items()]
    if len(weights) != len(values) or min(weights) < 0 or not math.isclose(sum(weights), 1, abs_tol=1e-3):
        raise ValueError("`probabilities` must have one number for each of `values`, and add up to 1.")
    if method != "random":
        raise ValueError("`probabilities` needs `method: random`, since bayes learns its own. Remove it.")
    return tune.sample_from(functools.partial(_weighted, values, weights))


def _numeric(name: str, numbers: dict[str, Any], method: str) -> Any:
    q, shape = numbers.get("q"), name.removeprefix("q_")
    for key in numbers.keys() & {"q", "sigma", "a", "b"}:
        if numbers[key] <= 0:
            raise ValueError(f"`{key}` must be above 0.")
    if shape == "beta":
        if method == "bayes":
            raise ValueError(f"the distribution {name} needs `method: random`. For bayes, use uniform.")
        return tune.sample_from(functools.partial(_beta, numbers["a"], numbers["b"], q))
    if shape.endswith("normal"):
        return Normal(float(numbers["mu"]), float(numbers["sigma"]), q, log=shape == "log_normal")
    low, high = numbers["min"], numbers["max"]
    if low > high:
        raise ValueError(f"`min` is {low}, which is above `max`.")
    if shape == "int_uniform":
        if low % 1 or high % 1:
            raise ValueError("int_uniform needs whole numbers for `min` and `max`.")
        return tune.randint(int(low), int(high) + 1)
    if shape == "log_uniform":  # Its bounds are exponents.
        low, high = math.exp(low), math.exp(high)
    elif shape == "inv_log_uniform":
        low, high = math.exp(-high), math.exp(-low)
    if (is_log := "log" in shape) and low <= 0:
        raise ValueError(f"{name} needs a `min` above 0.")
    if q is not None:  # W&B rounds a draw, so the ends are the multiples nearest to the bounds.
        first = max(math.floor(low / q + 0.5), 1) if is_log else math.floor(low / q + 0.5)
        return Quantized(first, max(first, math.ceil(high / q - 0.5)), q, is_log)
    return float(low) if low == high else (tune.loguniform if is_log else tune.uniform)(low, high)


def _as_grid(name: str, domain: Any) -> Choice:
    if name not in ("int_uniform", "q_uniform"):
        raise ValueError(f"`method: grid` cannot list the distribution {name}. Give `values`, or use random.")
    is_whole = isinstance(domain, RandInt)
    steps = range(domain.lower, domain.upper) if is_whole else range(domain.first, domain.last + 1)
    if steps.stop - steps.start > _GRID_POINTS_MAX:
        raise ValueError(f"a grid takes at most {_GRID_POINTS_MAX:,} values of a range. Use random.")
    return Choice([step if is_whole else domain.value_of(step) for step in steps], grid=True)


def _weighted(values: list[Any], weights: list[float], config: object) -> Any:
    return random.choices(values, weights)[0]


def _beta(a: float, b: float, q: float | None, config: object) -> float:
    return Normal(0, 1, q).nearest(random.betavariate(a, b))
