"""The distributions that a search space is made of."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from random import Random
from typing import Any


class Domain(ABC):
    """A parameter that a searcher picks."""

    @abstractmethod
    def sample(self, rng: Random) -> float:
        """A random draw: the value itself, or the index of an option."""


@dataclass(frozen=True)
class Uniform(Domain):
    lower: float
    upper: float
    log: bool = False

    def sample(self, rng: Random) -> float:
        if self.log:
            value = math.exp(rng.uniform(math.log(self.lower), math.log(self.upper)))
        else:
            value = rng.uniform(self.lower, self.upper)
        return min(max(value, self.lower), self.upper)  # Rounding can cross a bound.

    def __repr__(self) -> str:
        return f"{'log' * self.log}uniform({self.lower!r}, {self.upper!r})"


@dataclass(frozen=True)
class RandInt(Domain):
    lower: int
    upper: int
    log: bool = False

    def sample(self, rng: Random) -> int:
        if not self.log:
            return rng.randrange(self.lower, self.upper)
        value = int(math.exp(rng.uniform(math.log(self.lower), math.log(self.upper))))
        return min(max(value, self.lower), self.upper - 1)

    def __repr__(self) -> str:
        return f"{'log' * self.log}randint({self.lower}, {self.upper})"


@dataclass(frozen=True)
class Normal(Domain):
    mean: float
    sd: float

    def sample(self, rng: Random) -> float:
        return rng.normalvariate(self.mean, self.sd)

    def __repr__(self) -> str:
        return f"normal({self.mean!r}, {self.sd!r})"


@dataclass(frozen=True, eq=False)
class Choice(Domain):
    options: list[Any]
    grid: bool = False

    def sample(self, rng: Random) -> int:
        return rng.randrange(len(self.options))

    def __repr__(self) -> str:
        return f"{'grid_search' if self.grid else 'choice'}({self.options!r})"


@dataclass(frozen=True)
class Computed:
    """A parameter that follows from the others."""

    function: Callable[[Mapping[str, Any]], Any]

    def __repr__(self) -> str:
        return "sample_from(...)"


def uniform(lower: float, upper: float) -> Domain:
    """A float between `lower` and `upper`."""
    return Uniform(*_bounds("uniform", _real("uniform", lower), _real("uniform", upper)))


def loguniform(lower: float, upper: float) -> Domain:
    """A float between `lower` and `upper`, each order of magnitude equally likely."""
    name = "loguniform"
    return Uniform(*_bounds(name, _real(name, lower), _real(name, upper), log=True), log=True)


def randint(lower: int, upper: int) -> Domain:
    """An integer from `lower` up to but excluding `upper`."""
    return RandInt(*_bounds("randint", _whole("randint", lower), _whole("randint", upper)))


def lograndint(lower: int, upper: int) -> Domain:
    """An integer from `lower` up to but excluding `upper`, each order of magnitude equally likely."""
    name = "lograndint"
    return RandInt(*_bounds(name, _whole(name, lower), _whole(name, upper), log=True), log=True)


def normal(mean: float = 0.0, sd: float = 1.0) -> Domain:
    """A normally distributed float."""
    if _real("normal", sd) <= 0:
        raise ValueError(f"normal() needs a standard deviation above 0, not {sd!r}.")
    return Normal(_real("normal", mean), float(sd))


def choice(options: Iterable[Any]) -> Domain:
    """One of `options`, at random. An option may hold further distributions."""
    return Choice(_options("choice", options))


def grid_search(options: Iterable[Any]) -> Domain:
    """Each of `options` in turn. A sweep runs every combination of its grids `num_samples` times."""
    return Choice(_options("grid_search", options), grid=True)


def sample_from(function: Callable[[Mapping[str, Any]], Any]) -> Computed:
    """The value of `function(config)`, where `config` holds the trial's other parameters."""
    if not callable(function):
        raise TypeError(f"sample_from() needs a function such as `lambda config: ...`, not {function!r}.")
    return Computed(function)


def _real(name: str, value: Any) -> float:
    if not hasattr(value, "__float__"):
        raise TypeError(f"{name}() needs numbers, not {value!r}.")
    if not math.isfinite(value):
        raise ValueError(f"{name}() needs finite numbers, not {value!r}.")
    return float(value)


def _whole(name: str, value: Any) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name}() needs integers, not {value!r}.")
    if not -(1 << 63) <= value <= 1 << 64:
        raise ValueError(f"{name}() needs bounds that fit in 64 bits, not {value!r}.")
    return operator.index(value)


def _bounds(name: str, lower: Any, upper: Any, log: bool = False) -> tuple[Any, Any]:
    if lower >= upper:
        raise ValueError(f"{name}({lower}, {upper}) is empty: the lower bound must be below the upper one.")
    if log and lower <= 0:
        raise ValueError(f"{name}({lower}, {upper}) needs a lower bound above 0.")
    return lower, upper


def _options(name: str, options: Iterable[Any]) -> list[Any]:
    # A set's order changes between processes, which would break seeds and resuming.
    unordered = isinstance(options, set | frozenset)
    if unordered or isinstance(options, str | bytes | Mapping) or not isinstance(options, Iterable):
        raise TypeError(f"{name}() needs a list of options, not a {type(options).__name__}.")
    listed = list(options)
    if not listed:
        raise ValueError(f"{name}() needs at least one option.")
    return listed
