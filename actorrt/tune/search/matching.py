"""Finds the draws that stand for a config in a space that it was not drawn from."""

import math
from collections.abc import Iterator, Mapping
from random import Random
from typing import Any

from actorrt.runs.configs import is_plain, pack_config, to_plain
from actorrt.tune.errors import TuneError
from actorrt.tune.search.domains import Choice, Computed, Domain, Numeric
from actorrt.tune.search.points import is_same
from actorrt.tune.search.space import Draws, GivenDraws, Space, join_path, varies

# By path and index, for the options that are not plain data. Their descriptions may all be alike.
OptionDigests = dict[str, dict[int, str | None]]


class Matcher:
    def __init__(self, space: Space, then: OptionDigests, now: OptionDigests) -> None:
        """`then` are the digests of the space that the configs are from, as far as they are known."""
        self._space = space
        self._then, self._now = then, now
        self._digests_then = {path: set(digests.values()) for path, digests in then.items()}
        self._by_text: dict[str, dict[str, list[int]]] = {}  # By path. A grid may be long.

    def draws_of(self, config: Mapping[str, Any], draws: Draws) -> Draws:
        """`config` is plain or described, and `draws` are those that gave it, if they are known.

        A parameter that the config lacks is left out. One that no option matches is None, as is one that has
        been pinned to another value. A number is kept, even outside its range.
        """
        return self._match(self._space.tree, config, "", "", draws)

    def _match(self, node: Any, value: Any, path: str, old_path: str, old: Draws) -> Draws:
        if isinstance(node, Numeric):
            return {path: value if _is_number(value) else None}
        if isinstance(node, Choice):
            index = self._index(node, value, path, was := old.get(old_path))
            if index is None:
                return {path: None}
            inner = self._match(node.options[index], value, f"{path}[{index}]", f"{old_path}[{was}]", old)
            return {path: index} | inner
        if isinstance(node, Computed):
            own = {key: it for key, it in old.items() if key == old_path or key.startswith(f"{old_path}()")}
            if not own or type(own.get(old_path, b"")) not in (bytes, str):  # It was no `sample_from` then.
                return {path: pack_config(value)}
            return {path + key.removeprefix(old_path): it for key, it in own.items()}
        if old_path and old_path in old and not varies(node):
            return {} if _fits(node, value) else {path: None}
        found: Draws = {}
        for key, child, part in _pairs(node, value):
            found |= self._match(child, part, join_path(path, key), join_path(old_path, key), old)
        return found

    def _index(self, node: Choice, value: Any, path: str, was: Any) -> int | None:
        then, now = self._then.get(path, {}), self._now.get(path, {})
        digest = then.get(was)
        known = self._digests_then[path] if digest else set()

        def is_another(index: int) -> bool:
            """Whether it was an option then too, and not the trial's."""
            return now.get(index) != digest and now.get(index) in known

        def rank(index: int) -> tuple[bool, ...]:
            option = node.options[index]
            is_exact = is_plain(option) and repr(option) == repr(value)  # 1 is not 1.0.
            is_within = isinstance(option, Numeric) and option.nearest(value) == value
            return digest is not None and now.get(index) == digest, is_exact or is_within, index == was

        fitting = (index for index in self._fitting(node, value, path) if not is_another(index))
        best, second = [*sorted(fitting, key=rank, reverse=True), None, None][:2]
        if best is not None and second is not None and not any(rank(best)):
            return best if is_plain(node.options[best]) else None  # Objects may only read alike.
        return best

    def _fitting(self, node: Choice, value: Any, path: str) -> list[int]:
        if path not in self._by_text:
            self._by_text[path] = {}
            for index, option in enumerate(() if varies(node.options) else node.options):
                self._by_text[path].setdefault(repr(to_plain(option)), []).append(index)
        same = self._by_text[path].get(repr(value))
        return same or [index for index, option in enumerate(node.options) if _fits(option, value)]


def searched_domains(space: Space, draws: Draws, trial_seed: str) -> dict[str, Domain] | None:
    """The domain of each parameter that matched draws have. None if they lie outside the space."""
    if None in draws.values():
        return None
    domains: dict[str, Domain] = {}

    def pick(path: str, domain: Domain) -> Any:
        if path not in draws:
            return domain.sample(Random(0))  # A `sample_from` may need some value.
        draw, domains[path] = draws[path], domain
        if isinstance(domain, Numeric) and not math.isclose(domain.nearest(draw), draw):
            raise LookupError(path)
        return draw

    try:
        space.draw(
            GivenDraws({path: it for path, it in draws.items() if type(it) is bytes}, pick), trial_seed
        )
    except (TuneError, LookupError, TypeError, ValueError, OverflowError):
        return None
    return domains


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _pairs(node: Any, value: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Each key that a container of the space shares with a value, and what both have there."""
    if isinstance(node, dict | list | tuple) and isinstance(value, Mapping):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            if (name := key if key in value else str(to_plain(key))) in value:
                yield key, child, value[name]
    elif isinstance(node, list | tuple) and isinstance(value, list | tuple):
        yield from zip(range(len(node)), node, value, strict=False)


def _fits(option: Any, value: Any) -> bool:
    """Whether a value has the form and the constants of an option."""
    if isinstance(option, Numeric):
        return _is_number(value)
    if isinstance(option, Choice):
        return any(_fits(it, value) for it in option.options)
    if isinstance(option, Computed):
        return True
    if not varies(option):
        plain = to_plain(option)
        is_its_text = isinstance(plain, list | tuple | dict) and repr(plain) == value  # As Optuna holds it.
        return is_same(plain, value) or is_its_text or repr(plain) == repr(value)  # NaN equals nothing.
    pairs = list(_pairs(option, value))
    return len(pairs) == len(option) and len(pairs) == len(value) and all(_fits(*it[1:]) for it in pairs)
