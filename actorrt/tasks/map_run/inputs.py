"""A map's inputs: the fingerprint of its function, and a digest of each item."""

import asyncio
import pickle
import sys
from collections.abc import Callable, Mapping
from hashlib import blake2b
from typing import Any

import msgpack

from actorrt.actors import worker_state
from actorrt.actors.serialization.digests import is_importable
from actorrt.actors.state.sources import Sources
from actorrt.node.imports import is_installed_module
from actorrt.runs.inputs import fingerprinting, volatile
from actorrt.runs.inputs.hashing import Hasher
from actorrt.runs.inputs.parts import Fingerprint

PLAIN = frozenset({type(None), bool, int, float, str, bytes})
_DEFINITIONS_MAX = 256


def fingerprint(
    sources: Sources, fn: Callable[[Any], Any], env: Mapping[str, str | None], seeded: bytes | None
) -> Fingerprint:
    """`seeded` are the generators from which the tasks' random numbers are derived."""
    given: dict[str, tuple[object, str | None]] = {
        f"${name}": (value, None) for name, value in env.items() if not volatile.is_volatile_variable(name)
    }
    # A worker's generators depend on what it has imported. Python's own does not tell whether it was seeded.
    for generator in pickle.loads(seeded) if seeded and worker_state.setup is None else ():
        if generator.module == "torch":
            given["torch's seed"] = (sys.modules["torch"].initial_seed(), None)
        elif generator.module == "numpy.random":  # It does not keep its seed.
            given["the state of numpy's seeded generator"] = (str(generator.checksum), None)
    return fingerprinting.take(sources, fn, given, None)


class ItemHasher(Hasher):
    """Digests of items, which are the same in every process. Plain items take a quicker way."""

    def __init__(self, sources: Sources) -> None:
        super().__init__("")  # A path in an item counts as it is, wherever the project lies.
        self._sources = sources
        self._pack = msgpack.Packer(unicode_errors="surrogatepass").pack
        self._definitions: dict[object, list[bytes]] = {}

    def digest_item(self, item: Any) -> bytes:
        if isinstance(item, asyncio.Future):
            raise TypeError(
                f"A named map compares its items by value, and {item!r} is a call. Give it the call's value."
            )
        try:
            packed = self._pack(item if type(item) in PLAIN else self._as_plain(item))
        except (OverflowError, RecursionError, ValueError):  # A huge integer, or a list that holds itself.
            packed = self._pack(["other", self.digest(item)])
        if self._known:  # An input may fill the same array again for its next item.
            self._known.clear()
            self.names.clear()
        return blake2b(packed, digest_size=8).digest()

    def _as_plain(self, value: Any) -> Any:
        kind = type(value)
        if kind in PLAIN:
            return value
        if kind is tuple or kind is list:
            return [
                kind.__name__,
                value if PLAIN.issuperset(map(type, value)) else [*map(self._as_plain, value)],
            ]
        if kind is dict and all(type(key) is str for key in value):
            return {key: self._as_plain(value[key]) for key in sorted(value)}
        return ["other", self.digest(value)]

    def _definition(self, definition: Any) -> list[bytes]:
        """A class or function of the user's counts with all the code and the variables that it uses."""
        if (known := self._definitions.get(definition)) is None:
            if definition.__module__ != "__main__" and _is_from_library(definition):
                known = super()._definition(definition)
            else:
                parts = fingerprinting.take(self._sources, definition, {}, None)
                known = [repr(sorted(parts.items())).encode()]
            if len(self._definitions) >= _DEFINITIONS_MAX:
                self._definitions.clear()
            self._definitions[definition] = known
        return known


def _is_from_library(definition: Any) -> bool:
    return is_importable(definition) and is_installed_module(definition.__module__)
