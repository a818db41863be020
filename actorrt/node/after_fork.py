"""Undoes what a forked worker would otherwise share with its template and its siblings."""

import atexit
import os
import sys
import weakref
from typing import Any

from actorrt.node import private_generators


def reseed() -> None:
    """`random` reseeds itself; these do not."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def renew_private_entropy() -> None:
    """Draw again what the template's imports drew from the system."""
    private_generators.reseed()
    if process := sys.modules.get("multiprocessing.process"):
        process.current_process().authkey = os.urandom(32)


def disarm_exit_handlers() -> None:
    """What the template's imports want cleaned up at exit is the template's to clean."""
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
