"""Actors: the caller's side, the worker's side, and what passes between them."""

import sys
from importlib import import_module
from types import ModuleType


class _CallablePackage(ModuleType):
    """This package and the public function `actorrt.actors()` share one name."""

    def __call__(self) -> object:
        from actorrt.actors.client.listing import actors

        return actors()

    def __reduce__(self) -> tuple[object, ...]:
        """A function that uses it travels to workers, and a pickler knows only plain modules."""
        return import_module, (__name__,)


sys.modules[__name__].__class__ = _CallablePackage
