"""Undoes what a forked worker would otherwise share with its template and its siblings."""

import atexit
import os
import sys
import weakref
from typing import Any

from actorrt.node.template import randomness


def reseed() -> None:
    """Seed the global generators of numpy and torch. That of `random` reseeds itself."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def renew_private_entropy() -> None:
    """Draw again what the template's imports drew from the system."""
    randomness.reseed()
    for name in ("multiprocessing.process", "multiprocess.process"):
        if process := sys.modules.get(name):
            process.current_process().authkey = os.urandom(32)
    if dummy := getattr(sys.modules.get("sympy.core.symbol"), "Dummy", None):
        # This keeps apart the dummy symbols of different processes.
        dummy._base_dummy_index = 10**6 + int.from_bytes(os.urandom(3)) % (8 * 10**6)


def disarm_exit_handlers() -> None:
    """Drop the exit handlers that the template's imports registered, since the template runs them."""
    atexit._clear()
    finalize: Any = weakref.finalize
    if finalize._registry:
        for entry in finalize._registry.values():
            entry.atexit = False
    finalize._registered_with_atexit = False
    # These two were registered on import, but act on what this worker will create.
    for module_name, handler in (("logging", "shutdown"), ("multiprocessing.util", "_exit_function")):
        if module := sys.modules.get(module_name):
            atexit.register(getattr(module, handler))
