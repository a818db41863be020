"""The messages between a caller and a task's worker, besides an actor's `RESULT`, `ERROR` and `CANCEL`.

    [DEFINE, function id, name, enclosure or None]     its pickle comes attached
    [FORGET]                                           all functions so far
    [CALL, id, function id, keywords, extra, payload]  `extra` is None or an `Extra`
    [STARTED, id]                                      of a task that has a timeout
    [RETURNED, ids]                                    tasks that this worker will not run
    [DEPTH, count]                                     how many tasks it wants to have at a time
    [PAUSE]                                            it returns every task until the caller has echoed this

A worker runs its tasks in order, and each reply has left before the next task starts. So its death takes no
result with it, and its daemon tells which task it started last.
"""

from types import ModuleType
from typing import NamedTuple

DEFINE, FORGET, STARTED, RETURNED, DEPTH, PAUSE = range(32, 38)  # Apart from those of `call_protocol`.

LOST_CALLER_EXIT_CODE = 75


class Extra(NamedTuple):
    is_timed: bool
    seeded: bytes | None  # The program's seeded generators, pickled.
    stream: int  # Tells apart the random numbers of a map's items.
    is_fresh: bool  # Its function's object, or partial arguments, must be as they were sent.


def has_state(function: object) -> bool:
    """Whether it is a bound method, a partial or a callable object, and so brings arguments of its own."""
    owner = getattr(function, "__self__", None)
    return not hasattr(function, "__qualname__") or not isinstance(owner, ModuleType | type | None)
