"""Finds the random generators that a template's imports seed from the system, and seeds them again in a fork.

A generator that got a constant seed is left alone, so it has the sequence that it has in a cold worker.
"""

import contextlib
import functools
import gc
import random
import sys
import weakref
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from actorrt.node import seed_origin
from actorrt.node.import_hooks import when_imported

_randoms: "weakref.WeakValueDictionary[int, random.Random]" = weakref.WeakValueDictionary()
_lasting_randoms: list[random.Random] = []  # Those of them that outlived the imports.
_bit_generators: list[Any] = []
_random_states: list[tuple[Any, Any]] = []  # Each with its bit generator.
_torch_generators: list[Any] = []

_is_finding = _is_watching_numpy = False
_drawn: set[int] = set()  # The entropy that numpy has taken from the system.
_locks: dict[int, tuple[Any, bool]] = {}  # Of new bit generators, and whether their seeds are the system's.
_candidates: list[tuple[Any, list[Any], bool]] = []  # The same, once they and their holders are found.


def reseed() -> None:
    for generator in _lasting_randoms:
        random.Random.seed(generator)
    for torch_generator in _torch_generators:
        torch_generator.seed()
    for bit_generator in _bit_generators:
        # Not through `state`, which leaves the seed sequence that `spawn` draws from.
        base: Any = next(it for it in type(bit_generator).__mro__ if it.__module__.startswith("numpy."))
        base.__init__(bit_generator)
    for random_state, bit_generator in _random_states:
        random_state.set_state(bit_generator.state)  # This drops the normal variate that it has cached.


@contextlib.contextmanager
def finding() -> Iterator[None]:
    global _is_finding
    seed, setstate = random.Random.seed, random.Random.setstate

    @functools.wraps(seed)
    def seed_and_note(self: random.Random, a: Any = None, version: int = 2) -> None:
        seed(self, a, version)
        if _is_finding:
            _note(self, False)  # Or it would count as the source of its own seed.
            _note(self, a is None or seed_origin.is_system(a, sys._getframe(1), _varies))

    @functools.wraps(setstate)
    def setstate_and_note(self: random.Random, state: Any) -> None:
        is_copy = _is_finding and any(it is not self and it.getstate() == state for it in _randoms.values())
        setstate(self, state)
        if _is_finding:
            _note(self, is_copy)

    if not _is_watching_numpy:
        _watch_numpy()
    _is_finding, earlier = True, set(sys.modules)
    patches: Any = random.Random
    patches.seed, patches.setstate = seed_and_note, setstate_and_note
    try:
        yield
    finally:
        _is_finding = False
        patches.seed, patches.setstate = seed, setstate
        _lasting_randoms[:] = _randoms.values()
        sweep()
        _judge_candidates()
        if "torch" in sys.modules:
            from actorrt.node import torch_generators

            _torch_generators.extend(torch_generators.find(sys.modules.keys() - earlier))


def _note(generator: random.Random, is_from_system: bool) -> None:
    if is_from_system:
        _randoms[id(generator)] = generator
    else:
        _randoms.pop(id(generator), None)


def _varies(value: object) -> bool:
    """Whether it is a generator, or a method of one, that differs between fresh interpreters."""
    if type(value).__name__ in ("method", "builtin_function_or_method"):
        value = getattr(value, "__self__", None)
    if str(type(value).__module__).startswith("numpy.random."):
        bit_generator = getattr(value, "_bit_generator", value)
        return hasattr(bit_generator, "_seed_seq") and _has_system_entropy(bit_generator)
    return id(value) in _randoms or value is vars(random)["_inst"]


def _watch_numpy() -> None:
    global _is_watching_numpy
    _is_watching_numpy = True
    when_imported("numpy.random.bit_generator", _hook_constructor)


def _hook_constructor(module: ModuleType) -> None:
    """numpy's classes cannot be patched. But a bit generator asks its module for a lock, and for entropy."""
    names = vars(module)
    lock_name = "RLock" if "RLock" in names else "Lock"
    if lock_name not in names or "randbits" not in names:
        return
    new_lock, randbits = names[lock_name], names["randbits"]

    def new_lock_and_note() -> Any:
        lock = new_lock()
        if _is_finding:
            _locks[id(lock)] = lock, seed_origin.is_system(None, sys._getframe(1), _varies)
        return lock

    def randbits_and_note(count: int) -> Any:
        entropy = randbits(count)
        if _is_finding:
            _drawn.add(entropy)
        return entropy

    names.update({lock_name: new_lock_and_note, "randbits": randbits_and_note})


def sweep() -> None:
    """Find the owners of the new locks. Called before each import, so that it has few objects to search."""
    if _locks:
        numpy_random = sys.modules["numpy.random.bit_generator"]
        owners = gc.get_referrers(*[lock for lock, _ in _locks.values()])
        found = [it for it in owners if issubclass(type(it), numpy_random.BitGenerator)]
        holders = [it for it in gc.get_referrers(*found) if _is_random_state(it)] if found else []
        for bit_generator in found:
            own = [it for it in holders if it._bit_generator is bit_generator]
            _candidates.append((bit_generator, own, _locks[id(bit_generator.lock)][1]))
        _locks.clear()
    gc.freeze()


def _is_random_state(value: object) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("numpy.random.mtrand"), "RandomState", ()))


def _judge_candidates() -> None:
    """Only once the imports are over, as they may seed a generator again."""
    process_wide = getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)
    for bit_generator, holders, was_given_entropy in _candidates:
        if process_wide not in holders and (was_given_entropy or _has_system_entropy(bit_generator)):
            _bit_generators.append(bit_generator)
            _random_states.extend((holder, bit_generator) for holder in holders)
    _candidates.clear()


def _has_system_entropy(bit_generator: Any) -> bool:
    entropy = getattr(bit_generator._seed_seq, "entropy", None)
    if entropy is None and (state := bit_generator.state)["bit_generator"] == "MT19937":
        entropy = int(state["state"]["key"][0])  # `RandomState.seed` puts an integer there.
    return isinstance(entropy, int) and (entropy in _drawn or seed_origin.is_the_time(entropy))
