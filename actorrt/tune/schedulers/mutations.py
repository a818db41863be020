"""How population-based training changes the parameters that a trial has copied."""

from collections.abc import Callable, Iterator, Mapping
from random import Random
from typing import Any

from actorrt.runs.configs import is_plain, to_plain, unboxed
from actorrt.tune.search.domains import Choice, Domain, Numeric
from actorrt.tune.search.space import global_generators_seeded

Keys = tuple[Any, ...]
_Source = Domain | Callable[[], Any]

_FACTORS = (0.8, 1.2)


class Mutations:
    def __init__(self, tree: Mapping[str, Any]) -> None:
        if not isinstance(tree, Mapping):
            raise TypeError(
                f"mutations must be a dict, like {{'lr': tune.loguniform(1e-4, 1)}}, not {tree!r}."
            )
        self._sources = dict(_sources(tree, ()))
        if not self._sources:
            raise ValueError("mutations must name at least one parameter.")

    def __repr__(self) -> str:
        return repr({_name(keys): to_plain(source) for keys, source in self._sources.items()})

    def check(self, config: dict[str, Any]) -> None:
        for keys in self._sources:
            _look_up(config, keys)

    def explore(self, config: dict[str, Any], rng: Random, resample_probability: float) -> dict[Keys, Any]:
        """A new value for each parameter: drawn afresh, or a step away from the one in `config`."""
        changes = {}
        for keys, source in self._sources.items():
            resample = rng.random() < resample_probability
            value = None if resample else _perturb(source, to_plain(_look_up(config, keys)), rng)
            changes[keys] = _resample(keys, source, rng) if value is None else value[0]
        return changes


def _name(keys: Keys) -> str:
    return "/".join(map(str, keys))


def _sources(tree: Mapping[Any, Any], above: Keys) -> Iterator[tuple[Keys, _Source]]:
    for key, source in tree.items():
        keys = (*above, key)
        if isinstance(source, Mapping):
            yield from _sources(source, keys)
        elif isinstance(source, Choice | list | tuple | range):
            options = source.options if isinstance(source, Choice) else list(source)
            if not options or not is_plain(options):
                raise ValueError(
                    f"The mutations of {_name(keys)!r} need at least one option, and only plain data such as "
                    f"Python numbers and strings, not {options!r}."
                )
            yield keys, Choice(options)
        elif isinstance(source, Numeric) or callable(source):
            yield keys, source
        else:
            raise TypeError(
                f"The mutations of {_name(keys)!r} must be a distribution, a list of options or a function "
                f"with no arguments, not {source!r}."
            )


def _look_up(config: dict[str, Any], keys: Keys) -> Any:
    node: Any = config
    try:
        for key in keys:
            node = node[key]
    except (LookupError, TypeError):
        raise ValueError(
            f"mutations names {_name(keys)!r}, which the trial's config lacks. Add it to the space."
        ) from None
    return node


def _resample(keys: Keys, source: _Source, rng: Random) -> Any:
    if isinstance(source, Choice):
        return source.options[source.sample(rng)]
    if isinstance(source, Domain):
        return source.sample(rng)
    with global_generators_seeded(str(rng.random())):
        value = unboxed(source())
    if not is_plain(value):
        raise TypeError(f"The mutation of {_name(keys)!r} must return plain data, not {value!r}.")
    return value


def _perturb(source: _Source, value: Any, rng: Random) -> tuple[Any] | None:
    """A neighbour of `value` in a tuple, since None is a valid value. None if it has no neighbours."""
    if isinstance(source, Choice):
        if value not in source.options:
            return None
        index = source.options.index(value) + rng.choice((-1, 1))
        return (source.options[min(max(index, 0), len(source.options) - 1)],)
    if type(value) not in (int, float):
        return None
    scaled = value * rng.choice(_FACTORS)
    if not isinstance(source, Numeric):
        return (_whole_step(value, scaled) if type(value) is int else scaled,)
    if source.q and abs(scaled - value) < source.q:  # Rounding would undo so small a step.
        scaled = value + (source.q if scaled >= value else -source.q)
    return (source.nearest(scaled),)


def _whole_step(value: int, scaled: float) -> int:
    """Round a scaled integer, so that a small one can still grow and none shrinks to 0."""
    return max(round(scaled), value + 1) if scaled > value > 0 else round(scaled)
