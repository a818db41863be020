"""Gives a worker its program's state and source. Every trial imports this, so it imports little."""

import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from actorrt.actors.client.objects import ObjectRef, get_now
from actorrt.actors.serialization import pickling
from actorrt.actors.state import import_watch, sources
from actorrt.actors.state.sources import Sources
from actorrt.node import import_hooks

if TYPE_CHECKING:
    from actorrt.actors.state.replay import PackedStep, Replay
    from actorrt.actors.state.settings.seeds import Seeded
    from actorrt.actors.state.settings.warning_filters import Filter


class ProgramState(NamedTuple):
    time: int
    import_times: dict[str, int]
    steps: "list[PackedStep]"
    warning_filters: "list[Filter] | None"
    seeded: "list[Seeded]"
    may_spawn: bool


inherited: ProgramState | None = None
replay: "Replay | None" = None


class Arrival(NamedTuple):
    """Unpickling this gives a process the state and the source. It comes before anything that may import.

    It unpickles as a function, to be called just before the user's code.
    """

    packed: bytes
    stream: tuple[int, ...] = ()  # Tells apart the random numbers of a run's workers.
    seed: int | None = None  # The global generators start from this, in place of the program's own state.

    @classmethod
    def of(cls, state: bytes | ObjectRef[bytes] | None, pinned: Sources | None) -> "Arrival":
        return cls(pickle.dumps((state, pinned), 5))

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, tuple(self)


def load_call(finish: Callable[[], None], pickled: bytes) -> Any:
    """Load a pickled call after an `Arrival`, which has unpickled as `finish`."""
    call = pickling.loads(pickled)
    finish()
    return call


def _arrive(packed: bytes, stream: tuple[int, ...], seed: int | None = None) -> Callable[[], None]:
    adopt(*pickle.loads(packed))
    return lambda: _finish(stream, seed)


def adopt(packed: bytes | ObjectRef[bytes] | None, pinned: Sources | None) -> None:
    global inherited, replay
    if pinned:
        sources.pin(pinned)
    if packed is None:
        return
    state = inherited = pickle.loads(packed if isinstance(packed, bytes) else get_now(packed))
    if state.may_spawn and import_watch.importing not in import_hooks.around_own_imports:
        import_hooks.around_own_imports.append(import_watch.importing)
    if state.steps:
        from actorrt.actors.state.history import history
        from actorrt.actors.state.replay import Replay

        history.inherit(state.time, state.import_times)
        replay = Replay(state.steps, state.import_times)
        import_hooks.around_own_imports.insert(0, replay.importing)
        replay.start()


def _finish(stream: tuple[int, ...], seed: int | None) -> None:
    """Restore the warning filters and the seeds, after the imports, which may warn and draw numbers."""
    if inherited and inherited.warning_filters is not None:
        from actorrt.actors.state.settings import warning_filters

        warning_filters.restore(inherited.warning_filters)
    if seed is not None:
        from actorrt.actors.state.settings import seeds

        seeds.start_from(seed, stream)
    elif inherited and inherited.seeded:
        from actorrt.actors.state.settings import seeds

        for seeded in inherited.seeded:
            seeds.restore(seeded, stream)
