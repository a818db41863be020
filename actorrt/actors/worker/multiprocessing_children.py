"""Gives a script's definitions and state to the processes that a worker starts with multiprocessing.

A child that `spawn` or `forkserver` starts normally finds them by running the script again. A worker has no
script to run, and the script may lack a `__main__` guard, so the worker sends them by value.
"""

import functools
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from actorrt.actors.serialization import definitions, pickling
from actorrt.node.import_hooks import when_imported

_DEFINITIONS = (type, FunctionType, type(functools.cache(len)))

_has_spawned = False  # Forks have the definitions already, and get them by name as usual.


def install() -> None:
    for method in ("popen_spawn_posix", "popen_forkserver"):
        when_imported(f"multiprocessing.{method}", _override_pickling)


def _override_pickling(popen: ModuleType) -> None:
    popen.reduction.ForkingPickler.reducer_override = _reduce


def _reduce(_: object, obj: Any) -> Any:
    global _has_spawned
    is_spawning = sys.modules["multiprocessing.context"].get_spawning_popen() is not None
    _has_spawned = _has_spawned or is_spawning
    if is_spawning and isinstance(obj, sys.modules["multiprocessing.process"].BaseProcess):
        from actorrt.actors.state import sending  # Not in every template.

        make, arguments, *rest = obj.__reduce_ex__(2)
        return _make_process, (sending.arrival_for_child(), make, arguments), *rest
    if not (_has_spawned and isinstance(obj, _DEFINITIONS) and obj.__module__ == "__main__"):
        return NotImplemented
    if hasattr(sys.modules["__main__"], "__file__"):  # A launched script, which its children do run again.
        return NotImplemented
    return _define, (pickling.dumps_for_main(obj),)


def _make_process(finish_arrival: Callable[[], None], make: Callable[..., Any], arguments: Any) -> Any:
    finish_arrival()
    return make(*arguments)


def _define(pickled: bytes) -> Any:
    """Load a definition into this process's `__main__`, whose variables it then shares with the others."""
    if not definitions.binds_in_main:
        definitions.binds_in_main = True
        # The present one holds the names of multiprocessing's own start-up code, such as `main`.
        sys.modules["__main__"] = sys.modules["__mp_main__"] = ModuleType("__main__")
        install()
    namespace = vars(sys.modules["__main__"])
    own = dict(namespace)  # Such as what a pool's initializer has set.
    definition = pickling.loads(pickled)
    namespace.update(own)
    return definition
