"""A search space: a tree of constants and distributions, and the configurations built from it.

A trial is defined by its *draws*: for each parameter's path, a number, an option's index, or the packed
value (failing that, a description) of a `sample_from`. Draws are plain data, so the journal can hold them.
"""

import contextlib
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from actorrt.runs.configs import is_plain, pack_config, to_plain, unboxed, unpack_config
from actorrt.tune.errors import TuneError
from actorrt.tune.search.domains import Choice, Computed, Domain

Draws = dict[str, Any]
Pick = Callable[[str, Domain], float]


@dataclass(frozen=True)
class GivenDraws:
    """A `Pick` that has some draws fixed in advance. These may include the values of a `sample_from`."""

    draws: Draws
    others: Pick

    def __call__(self, path: str, domain: Domain) -> float:
        return self.others(path, domain)


class Space:
    def __init__(self, tree: Mapping[str, Any]) -> None:
        if not isinstance(tree, Mapping):
            raise TypeError(
                f"The space must be a dict, like {{'x': tune.uniform(0, 1)}}, not {type(tree).__name__}."
            )
        self.tree = dict(tree)
        self.grids: dict[str, int] = {}  # The size of each grid, by path.
        self.parameters: list[str] = []  # The paths of what varies between trials.
        self.description: dict[str, str] = {}
        for path, leaf in _leaves(self.tree, ""):
            if path in self.description:
                raise ValueError(f"The space has two entries at {path!r}. Rename one.")
            self.description[path] = describe(leaf)
            if isinstance(leaf, Domain | Computed):
                self.parameters.append(path)
            if isinstance(leaf, Choice):
                _refuse_inner_grids(leaf, path)
                if leaf.grid:
                    self.grids[path] = len(leaf.options)

    def leaves(self) -> Iterator[tuple[str, Any]]:
        return _leaves(self.tree, "")

    def draw(self, pick: Pick, trial_seed: str) -> tuple[dict[str, Any], Draws]:
        """Make a configuration with the values that `pick` chooses."""
        builder = _Builder(dict(pick.draws) if isinstance(pick, GivenDraws) else {}, pick, trial_seed)
        return builder.build(self.tree), builder.draws

    def rebuild(self, draws: Draws, trial_seed: str) -> dict[str, Any]:
        """Make the configuration that gave `draws` again."""
        return _Builder(dict(draws), _no_draw, trial_seed).build(self.tree)


def _no_draw(path: str, domain: Domain) -> float:
    raise TuneError(f"A recorded trial has no value for {path!r}: the space has changed.")


def join_path(path: str, key: object) -> str:
    return f"{path}/{key}" if path else str(key)


def _leaves(node: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Every distribution and constant. A list or tuple with no distribution in it is one constant."""
    if isinstance(node, dict) and (not path or (node and (type(node) is dict or varies(node)))):
        for key, child in node.items():
            yield from _leaves(child, join_path(path, key) or "''")
    elif isinstance(node, list | tuple) and varies(node):
        for index, child in enumerate(node):
            yield from _leaves(child, join_path(path, index))
    else:
        yield path, node


def varies(node: Any) -> bool:
    if isinstance(node, dict):
        return any(map(varies, node.values()))
    if isinstance(node, list | tuple):
        return any(map(varies, node))
    return isinstance(node, Domain | Computed | _Deferred)


def describe(node: Any) -> str:
    return repr(_describe(node))


def objects_in(options: list[Any]) -> Iterator[Any]:
    """What options hold besides plain data and distributions, such as classes and functions."""
    for option in options:
        for _, leaf in _leaves(option, "option"):
            if isinstance(leaf, Choice):
                yield from objects_in(leaf.options)
            elif not (isinstance(leaf, Domain) or is_plain(leaf)):
                yield leaf


def _describe(node: Any) -> Any:
    if isinstance(node, Choice):
        return Choice([_describe(option) for option in node.options], node.grid)
    if isinstance(node, Domain | Computed):
        return node
    return _map_children(node, lambda _, child: _describe(child)) if varies(node) else to_plain(node)


def _refuse_inner_grids(outer: Choice, path: str) -> None:
    for _, leaf in _leaves(outer.options, path):
        if isinstance(leaf, Choice):
            if leaf.grid:
                raise ValueError(f"{path!r} has a grid_search inside an option. Use choice() there.")
            _refuse_inner_grids(leaf, path)


def _map_children(node: Any, function: Callable[[Any, Any], Any]) -> Any:
    """A copy of a container with `function(key, child)` for each child. Anything else is returned as is."""
    kind = type(node)
    if kind not in (dict, list, tuple) and not varies(node):
        return node
    if isinstance(node, dict):
        return {key: function(key, child) for key, child in node.items()}
    children = [function(index, child) for index, child in enumerate(node)]
    return kind(*children) if hasattr(node, "_fields") else kind(children)


def _without_array_scalars(node: Any) -> Any:
    return _map_children(unboxed(node), lambda _, child: _without_array_scalars(child))


class _Deferred:
    """A `sample_from` that has yet to be computed."""

    def __init__(self, computed: Computed, path: str) -> None:
        self.function = computed.function
        self.path = path


class _Builder:
    """Builds one configuration: first the distributions, then each `sample_from` when it is needed."""

    def __init__(self, draws: Draws, pick: Pick, trial_seed: str) -> None:
        self.draws = draws
        self._pick = pick
        self._trial_seed = trial_seed
        self._partial: dict[str, Any] = {}
        self._has_deferred = False
        self._computing: list[str] = []
        self._computed: dict[str, Any] = {}

    def build(self, tree: dict[str, Any]) -> dict[str, Any]:
        self._partial = self._draw(tree, "")
        config: dict[str, Any] = self.finish(self._partial) if self._has_deferred else self._partial
        return config

    def finish(self, node: Any) -> Any:
        if isinstance(node, _Deferred):
            return self._compute(node)
        return _map_children(node, lambda _, child: self.finish(child))

    def _draw(self, node: Any, path: str) -> Any:
        if isinstance(node, Computed):
            self._has_deferred = True
            return _Deferred(node, path)
        if not isinstance(node, Domain):
            return _map_children(node, lambda key, child: self._draw(child, join_path(path, key)))
        if path not in self.draws:
            self.draws[path] = self._pick(path, node)
        draw = self.draws[path]
        return self._draw(node.options[draw], f"{path}[{draw}]") if isinstance(node, Choice) else draw

    def _compute(self, deferred: _Deferred) -> Any:
        path = deferred.path
        if path not in self._computed:
            recorded = self.draws.get(path)
            self._computed[path] = (
                unpack_config(recorded) if type(recorded) is bytes else self._call(deferred)
            )
        return self._computed[path]

    def _call(self, deferred: _Deferred) -> Any:
        path = deferred.path
        if path in self._computing:
            raise TuneError(f"sample_from depends on itself: {' needs '.join([*self._computing, path])}.")
        self._computing.append(path)
        try:
            with global_generators_seeded(f"{self._trial_seed}/{path}"):
                value = deferred.function(_ConfigView(self._partial, self))
        except TuneError:
            raise
        except Exception as error:
            raise TuneError(f"sample_from for {path!r} raised {error!r}.") from error
        finally:
            self._computing.pop()
        if isinstance(value, _ConfigView):
            value = self.finish(value.partial)
        if varies(value):  # Such as `lambda config: tune.randint(1, config["width"])`.
            return self.finish(self._draw(value, f"{path}()"))
        value = _without_array_scalars(value)
        if is_plain(value):
            self.draws[path] = pack_config(value)
            return value
        # It cannot be stored, so it is computed again whenever it is needed, and must come out the same.
        description = repr(to_plain(value))
        if self.draws.setdefault(path, description) != description:
            raise TuneError(
                f"sample_from for {path!r} gave {self.draws[path]} and then {description} for one trial. "
                "Return plain data, or draw only from the `random` and `numpy.random` modules."
            )
        return value


class _ConfigView(Mapping[str, Any]):
    """What a `sample_from` function sees. Reading another `sample_from` computes it."""

    def __init__(self, partial: dict[str, Any], builder: _Builder) -> None:
        self.partial = partial
        self._builder = builder

    def __getitem__(self, key: str) -> Any:
        value = self.partial[key]
        if type(value) is dict and varies(value):
            return _ConfigView(value, self._builder)
        return self._builder.finish(value)

    def __iter__(self) -> Iterator[str]:
        return iter(self.partial)

    def __len__(self) -> int:
        return len(self.partial)


@contextlib.contextmanager
def global_generators_seeded(seed: str) -> Iterator[None]:
    """Seed `random` and `numpy.random` within the block, because `sample_from` functions draw from them."""
    numpy = sys.modules.get("numpy")
    state, numpy_state = random.getstate(), numpy and numpy.random.get_state()
    random.seed(seed)
    numpy_seed = random.getrandbits(32)
    if numpy:
        numpy.random.seed(numpy_seed)
    try:
        yield
    finally:
        random.setstate(state)
        if numpy:
            numpy.random.set_state(numpy_state)
