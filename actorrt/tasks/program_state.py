"""The program as a task's worker must have it. A worker takes that once, so a change needs new workers."""

import pickle
import sys
from collections.abc import Iterable
from typing import Any

from actorrt.actors.client import runtime_env
from actorrt.actors.state import sources
from actorrt.actors.state.history import history
from actorrt.actors.state.receiving import Arrival
from actorrt.actors.state.sending import capture_seeds
from actorrt.tasks.functions import PackedFunction


class ProgramVersion:
    """The program's state, source and variables at one time."""

    def __init__(self, key: tuple[Any, ...], state: bytes | None, modules: set[str]) -> None:
        self.key = key
        self.modules = modules  # The user's, whose source is pinned.
        self.libraries: bytes | None = None  # That part of the state by itself, once it has been needed.
        self.recursion_limit = sys.getrecursionlimit()
        pinned = sources.pinned_sources()
        if pinned is None and modules:
            from actorrt.actors.state import source_collector

            pinned = source_collector.for_actor(modules)
        self.arrival = Arrival.of(state, pinned) if state or pinned else None


def version_for(
    function: PackedFunction, arguments: Iterable[object] | None, latest: ProgramVersion | None
) -> ProgramVersion:
    """Look at the program now. The result is `latest` if nothing that the task can see has changed since.

    `arguments` is None if they are all of built-in types. The user's modules, which take longest to
    compare, are then passed over for a function that uses none.
    """
    packer, rest = function.packer, (history.time, runtime_env.capture({}))
    packer.note_types(arguments or ())
    libraries = packer.capture_libraries() if arguments is None else None
    if not (latest and libraries and latest.libraries == libraries and latest.key[1:] == rest):
        key = (state := packer.capture(with_seeds=False, for_any_function=True), *rest)
        if latest is None or latest.key != key or not packer.used <= latest.modules:
            latest = ProgramVersion(key, state, packer.used | (latest.modules if latest else set()))
        latest.libraries = libraries or latest.libraries
    function.checked_in = latest
    return latest


def pack_seeds(*, is_shared: bool) -> bytes | None:
    """The generators that the program has seeded, from which each task gets a stream of its own.

    With `is_shared`, many tasks derive theirs from this, so none needs the state itself.
    """
    found = [it._replace(seeded_by=None, state=None if is_shared else it.state) for it in capture_seeds()]
    return pickle.dumps(found, 5) if found else None
