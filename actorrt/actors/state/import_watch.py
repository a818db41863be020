"""Importing this starts the program's history.

The package's root imports it as soon as the program may have a module of its own.
"""

import contextlib
import sys
from importlib.machinery import ModuleSpec

from actorrt.actors import worker_state
from actorrt.node import import_hooks, imports

finder = import_hooks.OwnModuleFinder


def importing(name: str) -> contextlib.AbstractContextManager[None]:
    from actorrt.actors.state.history import history

    return history.importing(name)


def _on_found(spec: ModuleSpec) -> None:
    if isinstance(spec.loader, import_hooks.OwnLoader) or spec.name == "torch":
        from actorrt.actors.client import early_start

        early_start.consider(spec)


def stop_in_worker() -> None:
    """Stop recording. Few workers start others, so one records only if its caller expects that."""
    worker_state.is_worker = True
    import_hooks.on_found = None
    import_hooks.around_own_imports.remove(importing)


def _start() -> None:
    # In the tripwire's place, since an import may be going through this list.
    tripwire = vars(sys.modules["actorrt"])["_Tripwire"]
    place = next((index for index, it in enumerate(sys.meta_path) if it is tripwire), None)
    sys.meta_path[place or 0 : 0 if place is None else place + 1] = [finder]
    import_hooks.around_own_imports.append(importing)
    import_hooks.on_found = _on_found
    if early := [name for name in list(sys.modules) if imports.is_own(name)]:
        from actorrt.actors.state.history import history

        history.adopt_early_modules(early)


_start()
