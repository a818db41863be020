"""The distributions that a search space is made of."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from random import Random
from typing import Any


class Domain(ABC):
    """A parameter that a searcher picks."""

    @abstractmethod
    def sample(self, rng: Random) -> float:
        """A random draw: the value itself, or the index of an option."""


class Numeric(Domain):
    """A parameter whose draw is its value."""

    @property
    def q(self) -> float | None:
        """The distance between neighbouring values, unless they are continuous."""
        return None

    @abstractmethod
    def nearest(self, value: float) -> float:
        """The closest value that can be drawn."""


@dataclass(frozen=True)
class Uniform(Numeric):
    lower: float
    upper: float
    log: bool = False

    def sample(self, rng: Random) -> float:
        if self.log:
            value = math.exp(rng.uniform(math.log(self.lower), math.log(self.upper)))
        else:
            value = rng.uniform(self.lower, self.upper)
        return self.nearest(value)  # Rounding can cross a bound.

    def nearest(self, value: float) -> float:
        return float(min(max(value, self.lower), self.upper))

    def __repr__(self) -> str:
        return f"{'log' * self.log}uniform({self.lower!r}, {self.upper!r})"


@dataclass(frozen=True)
class RandInt(Numeric):
    lower: int
    upper: int
    log: bool = False

    def sample(self, rng: Random) -> int:
        if not self.log:
            return rng.randrange(self.lower, self.upper)
        return self.nearest(int(math.exp(rng.uniform(math.log(self.lower), math.log(self.upper)))))

    @property
    def q(self) -> int:
        return 1

    def nearest(self, value: float) -> int:
        return min(max(round(value), self.lower), self.upper - 1)

    def __repr__(self) -> str:
        return f"{'log' * self.log}randint({self.lower}, {self.upper})"


@dataclass(frozen=True)
class Quantized(Numeric):
    """The multiples of `step` from `first * step` to `last * step`. An integer step gives integers."""

    first: int
    last: int
    step: float
    log: bool = False

    def sample(self, rng: Random) -> float:
        if not self.log:
            return _times(rng.randint(self.first, self.last), self.step)
        multiple = math.exp(rng.uniform(math.log(self.first - 0.5), math.log(self.last + 0.5)))
        return self.nearest(multiple * self.step)

    @property
    def q(self) -> float:
        return self.step

    def value_of(self, multiple: int) -> float:
        return _times(multiple, self.step)

    def multiple_of(self, value: float) -> int:
        return min(max(round(_decimal(value) / _decimal(self.step)), self.first), self.last)

    def nearest(self, value: float) -> float:
        return self.value_of(self.multiple_of(value))

    def __repr__(self) -> str:
        name = "q" + "log" * self.log + ("randint" if isinstance(self.step, int) else "uniform")
        return f"{name}({self.value_of(self.first)!r}, {self.value_of(self.last)!r}, {self.step!r})"


@dataclass(frozen=True)
class Normal(Numeric):
    mean: float
    sd: float
    step: float | None = None
    log: bool = False  # Whether `mean` and `sd` are those of the logarithm.

    def sample(self, rng: Random) -> float:
        return self.value_at(rng.normalvariate(self.mean, self.sd))

    def value_at(self, point: float) -> float:
        """The value for a point of the bell curve."""
        return self.nearest(math.exp(point) if self.log else point)

    def point_of(self, value: float) -> float:
        return value if not self.log else math.log(value) if value > 0 else -math.inf

    @property
    def q(self) -> float | None:
        return self.step

    def nearest(self, value: float) -> float:
        return float(value) if self.step is None else _times(round(value / self.step), self.step)

    def __repr__(self) -> str:
        if self.step is not None:
            return f"q{'log' * self.log}normal({self.mean!r}, {self.sd!r}, {self.step!r})"
        return f"{'log' * self.log}normal({self.mean!r}, {self.sd!r})"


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
    """Sample a float uniformly between two bounds.

    Args:
        lower: The lower bound, which is included.
        upper: The upper bound, which is included.

    Example:
        ```python
        space = {"dropout": tune.uniform(0, 0.5)}
        ```
    """
    return Uniform(*_bounds("uniform", _real("uniform", lower), _real("uniform", upper)))


def loguniform(lower: float, upper: float) -> Domain:
    """Sample a float so that each order of magnitude is equally likely.

    Args:
        lower: The lower bound, which is included. It must be above 0.
        upper: The upper bound, which is included.

    Example:
        ```python
        space = {"lr": tune.loguniform(1e-5, 1e-1)}
        ```
    """
    name = "loguniform"
    return Uniform(*_bounds(name, _real(name, lower), _real(name, upper), log=True), log=True)


def randint(lower: int, upper: int) -> Domain:
    """Sample an integer uniformly, from `lower` up to but excluding `upper`.

    Args:
        lower: The lower bound, which is included.
        upper: The upper bound, which is excluded.

    Example:
        ```python
        space = {"layers": tune.randint(1, 5)}
        ```
    """
    return RandInt(*_bounds("randint", _whole("randint", lower), _whole("randint", upper)))


def lograndint(lower: int, upper: int) -> Domain:
    """Sample an integer so that each order of magnitude is equally likely.

    Args:
        lower: The lower bound, which is included. It must be above 0.
        upper: The upper bound, which is excluded.

    Example:
        ```python
        space = {"width": tune.lograndint(8, 1025)}
        ```
    """
    name = "lograndint"
    return RandInt(*_bounds(name, _whole(name, lower), _whole(name, upper), log=True), log=True)


def normal(mean: float = 0.0, sd: float = 1.0) -> Domain:
    """Sample a float from a normal distribution.

    Args:
        mean: The mean.
        sd: The standard deviation.

    Example:
        ```python
        space = {"bias": tune.normal(0, 0.1)}
        ```
    """
    return Normal(_real("normal", mean), _deviation("normal", sd))


def quniform(lower: float, upper: float, q: float) -> Domain:
    """Sample a float uniformly from the multiples of `q` between two bounds.

    Args:
        lower: The lower bound, which is included.
        upper: The upper bound, which is included.
        q: The step between values. Every value is a multiple of it.

    Example:
        ```python
        space = {"dropout": tune.quniform(0, 0.5, 0.1)}
        ```
    """
    return _quantized("quniform", _real, lower, upper, q)


def qloguniform(lower: float, upper: float, q: float) -> Domain:
    """Sample a float that is a multiple of `q`, so that each order of magnitude is equally likely.

    Args:
        lower: The lower bound, which is included. It must be above 0.
        upper: The upper bound, which is included.
        q: The step between values. Every value is a multiple of it.

    Example:
        ```python
        space = {"lr": tune.qloguniform(1e-4, 1e-1, 1e-4)}
        ```
    """
    return _quantized("qloguniform", _real, lower, upper, q, log=True)


def qrandint(lower: int, upper: int, q: int = 1) -> Domain:
    """Sample an integer uniformly from the multiples of `q` between two bounds.

    Args:
        lower: The lower bound, which is included.
        upper: The upper bound, which is included.
        q: The step between values. Every value is a multiple of it.

    Example:
        ```python
        space = {"batch_size": tune.qrandint(32, 256, 32)}
        ```
    """
    return _quantized("qrandint", _whole, lower, upper, q)


def qlograndint(lower: int, upper: int, q: int = 1) -> Domain:
    """Sample an integer that is a multiple of `q`, so that each order of magnitude is equally likely.

    Args:
        lower: The lower bound, which is included. It must be above 0.
        upper: The upper bound, which is included.
        q: The step between values. Every value is a multiple of it.

    Example:
        ```python
        space = {"width": tune.qlograndint(8, 1024, 8)}
        ```
    """
    return _quantized("qlograndint", _whole, lower, upper, q, log=True)


def qnormal(mean: float, sd: float, q: float) -> Domain:
    """Sample a float from a normal distribution, and round it to a multiple of `q`.

    Args:
        mean: The mean.
        sd: The standard deviation.
        q: The step between values. Every value is a multiple of it.

    Example:
        ```python
        space = {"bias": tune.qnormal(0, 1, 0.25)}
        ```
    """
    return Normal(_real("qnormal", mean), _deviation("qnormal", sd), _step("qnormal", _real("qnormal", q)))


def choice(options: Iterable[Any]) -> Domain:
    """Pick one of the options at random.

    Args:
        options: A list of values. A value may contain further distributions.

    Example:
        ```python
        space = {"activation": tune.choice(["relu", "gelu"])}
        ```
    """
    return Choice(_options("choice", options))


def grid_search(options: Iterable[Any]) -> Domain:
    """Try every option. A sweep runs each combination of its grids `num_samples` times.

    Args:
        options: A list of values. A value may contain further distributions, but not another grid.

    Example:
        ```python
        space = {"width": tune.grid_search([32, 64, 128])}
        ```
    """
    return Choice(_options("grid_search", options), grid=True)


def sample_from(function: Callable[[Mapping[str, Any]], Any]) -> Computed:
    """Compute a parameter from the trial's other parameters.

    The global generators of `random` and `numpy.random` are seeded for the call. A value that is plain data
    is recorded. Any other value is computed again when it is needed, and must come out the same.

    Args:
        function: A function of the config, which returns a value or a distribution.

    Example:
        ```python
        space = {
            "width": tune.choice([64, 128]),
            "heads": tune.sample_from(lambda config: config["width"] // 16),
        }
        ```
    """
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


def _deviation(name: str, sd: Any) -> float:
    if _real(name, sd) <= 0:
        raise ValueError(f"{name}() needs a standard deviation above 0, not {sd!r}.")
    return float(sd)


def _step(name: str, q: float) -> float:
    if q <= 0:
        raise ValueError(f"{name}() needs a q above 0, not {q!r}.")
    return q


def _quantized(
    name: str, number: Callable[[str, Any], float], lower: Any, upper: Any, q: Any, log: bool = False
) -> Quantized:
    lower, upper = _bounds(name, number(name, lower), number(name, upper), log)
    q = _step(name, number(name, q))
    first, last = math.ceil(_decimal(lower) / _decimal(q)), math.floor(_decimal(upper) / _decimal(q))
    if first > last:
        raise ValueError(
            f"{name}({lower}, {upper}, {q}) is empty: no multiple of {q} lies between the bounds."
        )
    return Quantized(first, last, q, log)


def _decimal(value: float) -> Fraction:
    """The number as it was written, so that three times 0.1 is 0.3."""
    return Fraction(str(value))


def _times(multiple: int, step: float) -> float:
    return multiple * step if isinstance(step, int) else float(multiple * _decimal(step))


def _options(name: str, options: Iterable[Any]) -> list[Any]:
    # A set's order changes between processes, which would break seeds and resuming.
    unordered = isinstance(options, set | frozenset)
    if unordered or isinstance(options, str | bytes | Mapping) or not isinstance(options, Iterable):
        raise TypeError(f"{name}() needs a list of options, not a {type(options).__name__}.")
    listed = list(options)
    if not listed:
        raise ValueError(f"{name}() needs at least one option.")
    return listed
