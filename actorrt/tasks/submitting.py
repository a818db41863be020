"""`submit`: turns a function and its arguments into a task, and gives that to the right pool."""

import itertools
import sys
import threading
from asyncio import Future
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar, overload

from actorrt._util import forks
from actorrt.actors import call_protocol
from actorrt.actors.call_protocol import CALL, encode
from actorrt.actors.client import arguments, lifecycle, session
from actorrt.actors.loops import DeferredInterrupt
from actorrt.actors.serialization import pickling
from actorrt.actors.serialization.digests import ATOMS
from actorrt.tasks import calls, functions, program_state
from actorrt.tasks.calls import TaskCall
from actorrt.tasks.functions import PackedFunction
from actorrt.tasks.pool import Pool, asked_back
from actorrt.tasks.program_state import ProgramVersion
from actorrt.tasks.reader import ReplyReader
from actorrt.tasks.settings import DEFAULTS, TaskSettings
from actorrt.tasks.tally import Tally
from actorrt.wire import messages as m
from actorrt.wire.frames import pack
from actorrt.wire.memory import no_memory

P = ParamSpec("P")
T = TypeVar("T")

_READ_EVERY = 64  # A loop of submits reads replies this often, so that the workers have more to do.

_ids = itertools.count(1)


class Pools:
    """One session's pools."""

    def __init__(self, current: session.Session, reader: ReplyReader) -> None:
        self.session = current
        self.reader = reader
        self.version: ProgramVersion | None = None  # The latest.
        self._pools: dict[object, Pool] = {}
        self._active: set[Pool] = set()
        self._lock = threading.RLock()
        self.tally = Tally(current, lambda: [pool.unfinished() for pool in list(self._active)])
        current.on_give_way = self._give_way
        current.wait_reporter()

    def pool_for(
        self, settings: TaskSettings, function: PackedFunction, values: tuple[Any, ...] | None
    ) -> Pool:
        """`values` are the arguments, or None if they are all of built-in types."""
        version = self.version
        if (
            values is not None
            or not function.is_self_contained
            or version is None
            or function.checked_in is not version
            or version.recursion_limit != sys.getrecursionlimit()
        ):
            with self._lock:
                before = self.version
                version = self.version = program_state.version_for(function, values, before)
            if version is not before:
                for outdated in list(self._active):
                    outdated.handle(outdated.give_up_unreserved)
        if (pool := self._pools.get(key := (version, settings.key))) is None:
            pool = Pool(self.session, self.reader, settings, version, self._on_active, self.tally)
            pool = self._pools.setdefault(key, pool)
        return pool

    def _on_active(self, pool: Pool, is_active: bool) -> None:
        if is_active:
            if pool not in self._active:
                self._active.add(pool)
                self.tally.keep_telling()
        else:
            self._active.discard(pool)
            self._pools.pop(pool.key, None)

    def _give_way(self, order: m.GiveWay) -> None:
        actor_id, at_once = order
        if view := self.session.views.get(actor_id):
            asked_back[view] = at_once
        for pool in list(self._active):
            pool.handle(pool.give_way, *order)


_pools: Pools | None = None
_lock = threading.Lock()


def current_pools() -> Pools:
    """Those of this process's session. If there is none, this starts a local cluster, as `init()` does."""
    global _pools
    if (pools := _pools) is not None and pools.session is session.active:
        return pools
    with _lock:
        current = lifecycle.session_or_default()
        if _pools is None or _pools.session is not current:
            _pools = Pools(current, _pools.reader if _pools else ReplyReader())
        return _pools


def _after_fork() -> None:
    global _pools, _lock
    _pools, _lock = None, threading.Lock()


forks.after_fork(_after_fork)


# Arguments are checked against the function, unless one of the first three is a call.
@overload
def submit(fn: Callable[..., T], a: Future[Any], /, *args: Any, **kwargs: Any) -> Future[T]: ...
@overload
def submit(fn: Callable[..., T], a: Any, b: Future[Any], /, *args: Any, **kwargs: Any) -> Future[T]: ...
@overload
def submit(
    fn: Callable[..., T], a: Any, b: Any, c: Future[Any], /, *args: Any, **kwargs: Any
) -> Future[T]: ...
@overload
def submit(fn: Callable[P, Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]: ...
@overload
def submit(fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]: ...
def submit(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
    """Run a function as a task, in a worker that has one CPU.

    The task runs at most once. `options(...).submit` sets retries, a timeout and other resources. Without a
    session, the first task calls `init()`.

    Args:
        fn: A function, plain or `async`. A bound method's object is copied, like an argument.
        *args: Its arguments, which are copied as they are now. An argument that is a call is replaced by
            its result. The task waits for that without taking a CPU, and fails if that call fails.
        **kwargs: Its keyword arguments.

    Returns:
        A future of the result. Await it, or pass it to `block`. Its `cancel()` stops even a running task.

    Raises:
        Backlogged: The arguments of waiting tasks take more than `ACTORRT_MAX_BACKLOG_BYTES`.

    Example:
        ```python
        async with actorrt.init():
            assert await actorrt.submit(pow, 2, 3) == 8
        ```
    """
    return submit_with(DEFAULTS, fn, args, kwargs)


def submit_with(
    settings: TaskSettings, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> TaskCall:
    if not callable(fn):
        raise TypeError(
            f"submit takes a function and then its arguments, as in submit(square, 3), not {fn!r}."
        )
    pools, values = current_pools(), (*args, *kwargs.values()) if kwargs else args
    try:
        function = functions.pack(fn)
        is_plain = ATOMS.issuperset(map(type, values)) or _are_plain(values)
        pool = pools.pool_for(settings, function, None if is_plain else values)
        is_plain &= function.is_self_contained
    except TypeError as error:  # Something cannot be pickled.
        task = TaskCall()
        task.method = getattr(fn, "__name__", type(fn).__name__)
        task.finish(None, error)
        return task
    if not is_plain:
        calls.check_backlog()
    seeded = None if is_plain else program_state.pack_seeds(is_shared=False)
    task = start_task(pool, settings, function, values, tuple(kwargs), seeded, 0, function.has_state)
    task.is_plain = is_plain
    if not task.id % _READ_EVERY:
        with DeferredInterrupt():
            pools.reader.read()
    return task


def _are_plain(values: tuple[Any, ...]) -> bool:
    """Whether they are all of built-in types, or will be."""
    return all(
        type(value) in ATOMS
        or (type(value) is TaskCall and getattr(value, "is_plain", False))
        or (type(value) in (list, tuple) and ATOMS.issuperset(map(type, value)))
        for value in values
    )


def start_task(
    pool: Pool,
    settings: TaskSettings,
    function: PackedFunction,
    values: tuple[Any, ...],
    keywords: tuple[str, ...],
    seeded: bytes | None,
    stream: int,
    is_fresh: bool = False,
) -> TaskCall:
    task = TaskCall()
    task.id, task.function, task.method = next(_ids), function, function.name
    task.sender = pool  # type: ignore[assignment]  # A task needs nothing that only streams use.
    task.retries_left, task.timeout_s, task.lease = settings.max_retries, settings.timeout_s, None
    task.request, task.size, task.runs_alone = None, 0, False
    is_timed = settings.timeout_s is not None
    extra = (is_timed, seeded, stream, is_fresh) if is_timed or seeded or is_fresh else None

    def enqueue(payload: Any, buffers: Any) -> None:
        message = (CALL, task.id, function.id, keywords, extra, payload)
        task.request = pack(message) if buffers is None else (message, buffers)
        task.runs_alone = is_timed or (buffers is not None and not call_protocol.is_small(buffers))
        (settings.enqueue or Pool.submit)(pool, task)

    try:
        if ATOMS.issuperset(map(type, values)) or not arguments.has_calls(values):
            encoded = encode(values)
        else:
            _enqueue_later(pool, task, arguments.PartialPayload(values), enqueue)
            return task
    except Exception as error:
        positional = len(values) - len(keywords)
        kwargs = dict(zip(keywords, values[positional:], strict=True))
        parts = call_protocol.named_arguments(function.name, values[:positional], kwargs)
        task.finish(None, pickling.unpicklable(parts, error))
        return task
    try:
        with DeferredInterrupt():
            enqueue(*encoded)
    except MemoryError:
        task.finish(None, no_memory(f"send the task {function.name}"))
    return task


def _enqueue_later(
    pool: Pool, task: TaskCall, partial: arguments.PartialPayload, enqueue: Callable[[Any, Any], None]
) -> None:
    def on_ready(results: tuple[Any, ...] | None, error: BaseException | None) -> None:
        try:
            if results is not None and not task.done():
                enqueue(*partial.complete(results))
        except Exception as cause:
            error = cause
        pool.waiting_for_arguments.discard(task)
        if error is not None:
            pool.fail(task, error)

    pool.waiting_for_arguments.add(task)
    arguments.resolve(partial.calls, on_ready)
