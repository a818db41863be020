"""Keeps forks from sharing the randomness that a template's imports took from the system.

A generator that was created without a seed, and not used, is seeded again in each fork. One whose seed is a
literal keeps its sequence. Any other randomness may be stored anywhere, so its module must not be preloaded.
"""

import contextlib
import functools
import gc
import os
import pickle
import random
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType, ModuleType
from typing import Any

from actorrt.node.import_hooks import when_imported

_DRAWS = "draws a random value"
_COMPUTES_SEED = "computes a generator's seed"

users: dict[str, str] = {}  # The modules that must not be preloaded, each with what it does.

_randoms: "weakref.WeakValueDictionary[int, random.Random]" = weakref.WeakValueDictionary()
_lasting_randoms: list[random.Random] = []  # Those of them that outlived the imports.
_bit_generators: list[Any] = []


@dataclass
class _NewBitGenerator:
    """One of numpy's, which is known at first only by the lock that its constructor asked for."""

    module: str | None
    literals: list[object]
    lock: Any
    generator: Any = None
    entropy: int | None = None  # What the constructor took from the system.


_is_watching = _has_hooks = False
_module: str | None = None  # Stands for the library that is running, unless it is known to be harmless.
_states: dict[object, object] = {}  # Of the generators that the system seeded, when that module took over.
_new: list[_NewBitGenerator] = []
_unswept: list[_NewBitGenerator] = []
_numpy_entropy: dict[int, str | None] = {}  # With the module that asked for it.


def reseed() -> None:
    """In a fork, seed again the generators that the system had seeded."""
    for generator in _lasting_randoms:
        random.Random.seed(generator)
    for bit_generator in _bit_generators:
        # Not through `state`, which leaves the seed sequence that `spawn` draws from.
        _numpy_class(bit_generator).__init__(bit_generator)


def switch_to(module: str | None) -> None:
    """Say which module runs from now on. The one before it is blamed if a generator has advanced."""
    global _module, _states
    if module != _module:
        states = _read_states()
        if any((states.get(source) or _read_state(source)) != state for source, state in _states.items()):
            _blame(_module, _DRAWS)
        _module, _states = module, states if module else {}


def _blame(module: str | None, deed: str) -> None:
    if module:
        users.setdefault(module, deed)


def _read_states() -> dict[object, object]:
    numpy_generator = getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)
    torch_generator = getattr(sys.modules.get("torch"), "default_generator", None)
    sources = [vars(random)["_inst"], numpy_generator, torch_generator, *_randoms.values()]
    return {source: _read_state(source) for source in sources if source is not None}


def _read_state(generator: Any) -> object:
    if isinstance(generator, random.Random):
        return random.Random.getstate(generator)
    state = generator.get_state()
    return pickle.dumps(state) if isinstance(state, tuple | dict) else bytes(state.tolist())


@contextlib.contextmanager
def watching() -> Iterator[None]:
    global _is_watching, _has_hooks
    if not _has_hooks:
        _has_hooks = True
        when_imported("numpy.random.bit_generator", _hook_numpy)
        when_imported("uuid", lambda uuid: vars(uuid).update(uuid1=_noting_draws(uuid.uuid1)))
    replacements = [
        (os, "urandom", _noting_draws),
        (random, "_urandom", _noting_draws),  # Behind `secrets` and `SystemRandom`.
        (random.Random, "seed", _noting_seeds),
        (random.Random, "setstate", _noting_copies),
        *([(os, "getrandom", _noting_draws)] if hasattr(os, "getrandom") else []),
    ]
    with contextlib.ExitStack() as stack:
        for owner, name, wrap in replacements:
            stack.callback(setattr, owner, name, plain := getattr(owner, name))
            setattr(owner, name, wrap(plain))
        _is_watching = True
        try:
            yield
        finally:
            _is_watching = False
            _lasting_randoms[:] = _randoms.values()
            sweep()
            _judge_bit_generators()


def _noting_draws(plain: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(plain)
    def draw(*args: Any, **keywords: Any) -> Any:
        _blame(_module, _DRAWS)
        return plain(*args, **keywords)

    return draw


def _noting_seeds(plain: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(plain)
    def seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        plain(self, a, version)
        if _is_watching:
            _note_random(self, is_from_system=a is None)
            if a is not None and not _is_among(a, _literals(sys._getframe(1))):
                _blame(_module, _COMPUTES_SEED)

    return seed


def _noting_copies(plain: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(plain)
    def setstate(self: random.Random, state: Any) -> None:
        is_copy = _is_watching and any(it is not self and it.getstate() == state for it in _randoms.values())
        plain(self, state)
        if _is_watching:
            _note_random(self, is_from_system=is_copy)

    return setstate


def _note_random(generator: random.Random, *, is_from_system: bool) -> None:
    _states.pop(generator, None)
    _randoms.pop(id(generator), None)
    if is_from_system:
        _randoms[id(generator)] = generator
        if _module:
            _states[generator] = _read_state(generator)


def _literals(frame: FrameType | None) -> list[object]:
    """The constants of the code that is running, up to the top of the module that is being imported."""
    found: list[object] = []
    while frame and "importlib" not in frame.f_code.co_filename:
        found += frame.f_code.co_consts
        frame = None if frame.f_code.co_name == "<module>" else frame.f_back
    return found


def _is_among(seed: object, literals: list[object]) -> bool:
    return any(type(it) is type(seed) and it == seed for it in literals)


# numpy's generators


def _hook_numpy(module: ModuleType) -> None:
    """Watch new bit generators by their requests for a lock and for entropy.

    The classes cannot be patched.
    """
    names = vars(module)
    lock_name = "RLock" if "RLock" in names else "Lock"
    if lock_name not in names or "randbits" not in names:
        return
    plain_lock, plain_randbits = names[lock_name], names["randbits"]

    def new_lock() -> Any:
        lock = plain_lock()
        if _is_watching:
            _unswept.append(_NewBitGenerator(_module, _literals(sys._getframe(1)), lock))
        return lock

    def randbits(count: int) -> Any:
        global _module
        asker, _module = _module, None  # It is judged once it is known what holds this entropy.
        entropy, _module = plain_randbits(count), asker
        if _is_watching:
            _numpy_entropy[entropy] = asker
            if _unswept and _unswept[-1].entropy is None:
                _unswept[-1].entropy = entropy
        return entropy

    names.update({lock_name: new_lock, "randbits": randbits})


def sweep() -> None:
    """Find the owners of the new locks. Called before each import, so that it has few objects to search."""
    if _unswept:
        by_lock = {id(it.lock): it for it in _unswept}
        for owner in gc.get_referrers(*[it.lock for it in _unswept]):
            if issubclass(type(owner), sys.modules["numpy.random.bit_generator"].BitGenerator):
                _new.append(new := by_lock[id(owner.lock)])
                new.generator = owner
        _unswept.clear()
    gc.freeze()


def _judge_bit_generators() -> None:
    """Decide which to reseed. This waits until the imports are over, as they may use or seed one."""
    process_wide = getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)
    unexplained = dict(_numpy_entropy)
    for new in _new:
        generator, sequence = new.generator, new.generator._seed_seq
        if process_wide is not None and generator is process_wide._bit_generator:
            continue
        if (seed := getattr(sequence, "entropy", None)) is None and "key" in generator.state["state"]:
            seed = int(generator.state["state"]["key"][0])  # `RandomState` puts an integer seed there.
            unexplained.pop(new.entropy or 0, None)  # It has overwritten what it took from the system.
        if isinstance(seed, int) and seed in _numpy_entropy:
            _bit_generators.append(generator)
            unexplained.pop(seed, None)
            if pickle.dumps(_numpy_class(generator)(sequence).state) != pickle.dumps(generator.state):
                _blame(new.module, _DRAWS)
        elif not _is_among(seed, new.literals):
            _blame(new.module, _COMPUTES_SEED)
    for module in unexplained.values():
        _blame(module, _DRAWS)
    _new.clear()
    _numpy_entropy.clear()


def _numpy_class(bit_generator: Any) -> Any:
    return next(it for it in type(bit_generator).__mro__ if it.__module__.startswith("numpy."))


# torch's generators

_CHOSEN_SEED_MAX = 1 << 16
_DEPTH_MAX = 3  # From a module's variable: an attribute or item, and one of that.


def check_torch_generators(name: str) -> None:
    """Search a module that has been imported. `torch.Generator` cannot be watched, as numpy's classes are."""
    torch, module = sys.modules.get("torch"), sys.modules.get(name)
    if type(module) is not ModuleType or not hasattr(torch, "Generator"):
        return
    if torch is None or vars(module).keys().isdisjoint(("torch", "th", "Generator")):
        return
    for generator in _held_by(module, torch.Generator):
        seed = generator.initial_seed()
        is_chosen = seed < _CHOSEN_SEED_MAX or seed == torch.Generator().initial_seed()
        if not (is_chosen or generator is torch.default_generator or _is_among(seed, _constants_of(module))):
            _blame(name, _COMPUTES_SEED)


def _held_by(module: ModuleType, kind: type) -> Iterator[Any]:
    level = [it for key, it in vars(module).items() if not key.startswith("__")]
    for _ in range(_DEPTH_MAX + 1):
        yield from (it for it in level if issubclass(type(it), kind))
        level = gc.get_referents(*(it for it in level if _is_own_holder(it, module)))


def _is_own_holder(value: object, module: ModuleType) -> bool:
    kind = value if issubclass(type(value), type) else type(value)
    return type(value) in (dict, list, tuple) or vars(kind).get("__module__") == module.__name__


def _constants_of(module: ModuleType) -> list[object]:
    found: list[object] = []
    with contextlib.suppress(AttributeError, ImportError, OSError):
        found.append(vars(module)["__loader__"].get_code(module.__name__))
    for constant in found:
        found += getattr(constant, "co_consts", ())
    return found
