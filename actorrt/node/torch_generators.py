"""Finds each `torch.Generator` that a library seeded from the system. That class cannot be watched."""

import contextlib
import gc
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, ModuleType
from typing import Any

from actorrt.node import seed_origin

_CHOSEN_SEED_MAX = 1 << 16
_DRAWS = {*seed_origin.SOURCES, "seed", "randint", "randrange", "getrandbits", "integers"}
_DEPTH_MAX = 3  # From a module's variable: an attribute or item, and one of that.


def find(module_names: Iterable[str]) -> list[Any]:
    """Those that these modules hold."""
    if (torch := sys.modules.get("torch")) is None or not hasattr(torch, "Generator"):
        return []
    found, unseeded = [], torch.Generator().initial_seed()
    for name in module_names:
        module = sys.modules.get(name)
        if type(module) is ModuleType and name.partition(".")[0] != "torch" and _uses_torch(module):
            for generator in _held_by(module, torch.Generator):
                seed = generator.initial_seed()
                is_chosen = seed < _CHOSEN_SEED_MAX or seed == unseeded
                if not is_chosen and generator is not torch.default_generator and _draws(module, seed):
                    found.append(generator)
    return found


def _uses_torch(module: ModuleType) -> bool:
    return not vars(module).keys().isdisjoint(("torch", "th", "Generator"))


def _held_by(module: ModuleType, kind: type) -> Iterator[Any]:
    level = [it for key, it in vars(module).items() if not key.startswith("__")]
    for _ in range(_DEPTH_MAX + 1):
        yield from (it for it in level if issubclass(type(it), kind))
        level = gc.get_referents(*(it for it in level if _is_own_holder(it, module)))


def _is_own_holder(value: object, module: ModuleType) -> bool:
    kind = value if issubclass(type(value), type) else type(value)
    return type(value) in (dict, list, tuple) or vars(kind).get("__module__") == module.__name__


def _draws(module: ModuleType, seed: int) -> bool:
    """Whether its code can draw a seed, and does not spell this one out."""
    codes: list[CodeType] = []
    with contextlib.suppress(AttributeError, ImportError, OSError):
        codes += filter(None, [vars(module)["__loader__"].get_code(module.__name__)])
    for code in codes:
        codes += [it for it in code.co_consts if isinstance(it, CodeType)]
    is_literal = any(type(it) is int and it == seed for code in codes for it in code.co_consts)
    return not is_literal and any(not _DRAWS.isdisjoint(code.co_names) for code in codes)
