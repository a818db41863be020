"""Objects that belong to one process, such as locks and executors.

One at the top of a script is made anew in the worker, as it would be if the worker imported the script. One
that is passed as an argument is refused, because the caller may expect to share it.
"""

import contextvars
import functools
import pickle
import threading
from typing import Any, NoReturn

from actorrt.actors.serialization import by_name
from actorrt.actors.serialization.by_name import Reduced


def reduce_lock(lock: Any) -> Reduced:
    make = "RLock" if type(lock).__name__ == "RLock" else "Lock"
    return by_name.reduce_opaque(lock) or (_new_lock, (make,))


def _new_lock(make: str) -> Any:
    return getattr(threading, make)()


def reduce_condition(condition: Any) -> None:
    """Refuse a condition that a thread waits on. Events, queues and semaphores are built on one."""
    if condition._waiters:
        raise pickle.PicklingError(
            "a thread of this process waits on it, and a copy would not wake that thread"
        )


def reduce_local(local: threading.local) -> Reduced:
    """The thread that loads it gets the attributes of the thread that sends it."""
    return by_name.reduce_opaque(local) or (_new_local, (type(local),), vars(local) or None)


def _new_local(kind: type[threading.local]) -> threading.local:
    return kind.__new__(kind)


def reduce_context_variable(variable: contextvars.ContextVar[Any]) -> Reduced:
    """Make the present value the default, since a worker runs each call in a context of its own."""
    if reduced := by_name.reduce_opaque(variable):
        return reduced
    try:
        return functools.partial(contextvars.ContextVar, default=variable.get()), (variable.name,)
    except LookupError:
        return contextvars.ContextVar, (variable.name,)


def reduce_thread_pool(pool: Any) -> Reduced:
    initializer = getattr(pool, "_initializer", None), getattr(pool, "_initargs", ())
    state = {"_shutdown": pool._shutdown}
    if hasattr(pool, "_create_worker_context"):  # Python 3.14 keeps the initializer in there.
        state["_create_worker_context"] = pool._create_worker_context
    return type(pool), (pool._max_workers, pool._thread_name_prefix, *initializer), state


def reduce_process_pool(pool: Any) -> Reduced:
    kind: Any = type(pool)
    make = functools.partial(kind, max_tasks_per_child=pool._max_tasks_per_child)
    return make, (pool._max_workers, pool._mp_context, pool._initializer, pool._initargs)


def refuse_running(_: object) -> NoReturn:
    raise pickle.PicklingError("it stands for work that runs in this process")
