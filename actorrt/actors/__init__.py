"""Actors: the caller's side, the worker's side, and what passes between them."""

import sys
from types import ModuleType


class _CallablePackage(ModuleType):
    """This package and the public function `actorrt.actors()` share one name."""

    def __call__(self) -> object:
        from actorrt.actors.client.listing import actors

        return actors()


sys.modules[__name__].__class__ = _CallablePackage
