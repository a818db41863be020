"""Starts the program's history. It loads nothing more until the program has a module of its own."""

import contextlib
import sys

from actorrt.node import import_hooks, imports

first_argv = sys.argv[:]  # Workers begin with these, and later changes travel as a setting.


def start() -> None:
    import_hooks.install()
    import_hooks.around_own_imports.append(importing)
    if early := [name for name in list(sys.modules) if imports.is_own(name)]:
        from actorrt.actors.state.history import history

        history.adopt_early_modules(early)


def importing(name: str) -> contextlib.AbstractContextManager[None]:
    from actorrt.actors.state.history import history

    return history.importing(name)
