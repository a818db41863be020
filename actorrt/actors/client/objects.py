"""Shared values: written once, and read in place by any number of workers."""

import asyncio
import errno
import functools
import os
import weakref
from collections.abc import Coroutine, Sequence
from typing import Any, Generic, Self, TypeVar, cast

from actorrt._util.descriptors import Descriptor
from actorrt.actors.client import session
from actorrt.actors.serialization import pickling
from actorrt.wire import messages as m
from actorrt.wire import references, shared_memory
from actorrt.wire.client import Attachment, Client
from actorrt.wire.frames import Buffer
from actorrt.wire.memory import allocate, no_memory
from actorrt.wire.references import Enclosure, Hold, Reference, ReferenceCounter
from actorrt.wire.schemas import new_id
from actorrt.wire.value_chunks import read_in_chunks

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_FILES_IN_FLIGHT_MAX = 16
_files_in_flight: "weakref.WeakSet[Descriptor]" = weakref.WeakSet()


class ObjectRef(Reference, Generic[T_co]):
    """A small reference to a value that `put` has stored. `get` reads the value.

    A reference that you pass to an actor or a task arrives as a reference, and not as the value.
    """

    def __init__(self, fetch: m.FetchObject, sizes: list[int], hold: Hold | None = None) -> None:
        self._fetch = fetch
        self._sizes = sizes
        self._hold = hold

    def _reduce(self, *, is_counted: bool) -> tuple[Any, ...]:
        return _load_ref, (tuple(self._fetch), self._sizes, is_counted)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ObjectRef) and other._fetch.object_id == self._fetch.object_id

    def __hash__(self) -> int:
        return hash(self._fetch.object_id)

    def __repr__(self) -> str:
        return f"<ObjectRef {self._fetch.object_id}, {self._fetch.size} bytes>"


def _load_ref(fields: tuple[Any, ...], sizes: list[int], is_counted: bool) -> ObjectRef[Any]:
    fetch = m.FetchObject(*fields)
    hold = references.take_hold((fetch.object_id, fetch.owner)) if is_counted else None
    return ObjectRef(fetch, sizes, hold)


class ByValue:
    """Stands for a shared value in a message. Its receiver gets the value itself."""

    def __init__(self, ref: ObjectRef[Any]) -> None:
        self.ref = ref

    def __reduce__(self) -> tuple[Any, ...]:
        return get_now, (self.ref,)


def _check(ref: object) -> None:
    if not isinstance(ref, ObjectRef):
        advice = ""
        if asyncio.isfuture(ref):
            advice = " For a call's result, await the call, or block() on it."
        elif isinstance(ref, list | tuple):
            advice = " Use block(calls) for a list of calls, and one get() for each reference."
        raise TypeError(
            f"Expected a reference, as `await put(...)` returns, not {type(ref).__name__}.{advice}"
        )


async def put(value: T) -> ObjectRef[T]:
    """Store a copy of a value in shared memory, so that many workers can read it.

    The value is freed when no process has a reference to it any more, or by `free`. It is also lost when
    this process or its node ends.

    actorrt cannot count some references, and then keeps the value until `free` or the end of this process.
    Those are references that you pickle yourself, that a forked child inherits, that an imported module
    holds, or that a run was given. The same happens if a holder is killed with its program or its node, or
    calls `shutdown()`, and if the head restarts.

    Args:
        value: Anything that can be pickled.

    Raises:
        ActorrtError: The node has room for the value neither in memory nor on its disk.

    Example:
        ```python
        async with actorrt.init():
            ref = await actorrt.put([1, 2, 3])
            assert await actorrt.get(ref) == [1, 2, 3]
        ```
    """
    return await _start_put(value)


async def put_pinned(value: T) -> ObjectRef[T]:
    """As `put`, for a value that is ended by `free`. Its references are not counted, and so cost nothing."""
    return await _start_put(value, is_counted=False)


def put_now(value: T) -> ObjectRef[T]:
    """As `put`, but it blocks until the node has the value. Any thread but the session's may call it."""
    return _wait_for(_start_put(value))


def put_pickled_now(buffers: Sequence[Buffer], inside: list[Hold], owner: str) -> ObjectRef[Any]:
    """As `put_now`, for a call's result as `dump_buffers` gave it, and on behalf of the caller."""
    return _wait_for(_start_storing(buffers, inside, owner, references.counter, is_result=True))


def _wait_for(work: Coroutine[Any, Any, T]) -> T:
    loop = session.current().loop
    if asyncio._get_running_loop() is loop:
        work.close()
        raise RuntimeError("actorrt's background thread cannot wait for a shared value.")
    return asyncio.run_coroutine_threadsafe(work, loop).result()


def _start_put(value: T, *, is_counted: bool = True) -> Coroutine[Any, Any, ObjectRef[T]]:
    """Take the snapshot on this thread. The coroutine stores it."""
    current = session.current()
    counter = references.counter if is_counted else None
    inside: list[Hold] = []
    try:
        buffers = pickling.dump_buffers(value, out_of_band_bytes_min=0, holds=inside if counter else None)
    except Exception as error:
        raise pickling.unpicklable([("the value", value)], error) from error
    return _start_storing(buffers, inside, current.owner or "", counter)


def _start_storing(
    buffers: Sequence[Buffer],
    inside: list[Hold],
    owner: str,
    counter: ReferenceCounter | None,
    *,
    is_result: bool = False,
) -> Coroutine[Any, Any, ObjectRef[Any]]:
    sizes = [len(buffer) for buffer in buffers]
    try:
        attached = _snapshot(buffers, session.current().node.is_here)
    except (MemoryError, OSError) as error:
        raise shared_memory.explain_shortage(error, "share a value", sum(sizes)) from None
    return _store(attached, sizes, inside, owner, counter, is_result)


async def _store(
    attached: Attachment,
    sizes: list[int],
    inside: list[Hold],
    owner: str,
    counter: ReferenceCounter | None,
    is_result: bool,
) -> ObjectRef[Any]:
    object_id = new_id()
    # The node counts the first reference. It is held from now, so that a cancelled `put` drops it too.
    hold = Hold(counter, (object_id, owner)) if counter else None
    question = m.StoreObject(object_id, owner, counter.holder if counter else references.PINNED, is_result)
    node_id, node_address = await session.current().ask_node(question, attached)
    if inside:
        Enclosure(inside).give_to(object_id)
    return ObjectRef(
        m.FetchObject(object_id, owner, shared_memory.offsets_of(sizes)[-1], node_id, node_address),
        sizes,
        hold,
    )


def _snapshot(buffers: Sequence[Buffer], node_is_here: bool) -> Attachment:
    """Copy the buffers, into shared memory if they are large.

    The caller does that copy where it can, so that the daemon stays free to send heartbeats.
    """
    is_large = sum(map(len, buffers)) >= shared_memory.SHARED_BYTES_MIN
    if node_is_here and is_large and len(_files_in_flight) < _FILES_IN_FLIGHT_MAX:
        try:
            _files_in_flight.add(memory := shared_memory.to_shared_memory(buffers))
            return memory
        except OSError as error:
            if error.errno != errno.EMFILE:
                raise
    return [bytes(buffer) for buffer in buffers]


async def get(ref: ObjectRef[T]) -> T:
    """Read a value that `put` has stored.

    Large arrays and tensors are copy-on-write views of the node's one copy. You may change them, and no
    other `get` sees the change.

    Args:
        ref: The reference that `put` returned.

    Raises:
        ObjectLost: The value was freed, or its creator or its creator's node has ended.

    Example:
        ```python
        async with actorrt.init():
            ref = await actorrt.put({"lr": 0.1})
            assert await actorrt.get(ref) == {"lr": 0.1}
        ```
    """
    _check(ref)
    return load(ref, await _read(ref))


def get_now(ref: ObjectRef[T]) -> T:
    """As `get`, for code that cannot await, such as an import. Any thread but the session's may call it."""
    return load(ref, _wait_for(_read(ref)))


async def _read(ref: ObjectRef[Any]) -> memoryview:
    convert = functools.partial(_map, ref._fetch.size)
    current = session.current()
    whole: memoryview | None = await current.ask_node(ref._fetch, convert=convert)
    return await _read_from(current.node_client, ref) if whole is None else whole


async def _read_from(node: Client, ref: ObjectRef[Any]) -> memoryview:
    def write(offset: int, chunk: memoryview) -> None:
        whole[offset : offset + len(chunk)] = chunk

    try:
        whole = allocate(ref._fetch.size)
    except MemoryError:
        raise no_memory("read a shared value", ref._fetch.size) from None
    await read_in_chunks(node, ref._fetch.object_id, len(whole), write)
    return whole


def load(ref: ObjectRef[T], whole: memoryview) -> T:
    try:
        value: T = pickling.load_buffers(shared_memory.split(whole, ref._sizes))
    except MemoryError as error:
        raise no_memory("unpickle a shared value", len(whole)) from error
    return value


def _map(size: int, attached: list[Any] | None) -> memoryview | None:
    """Map the value as soon as its descriptor arrives, so that a cancelled `get` cannot leak that."""
    [whole] = attached or [None]
    if not isinstance(whole, int):
        return cast(memoryview | None, whole)
    try:
        return shared_memory.map_or_copy(whole, size, private=True)
    except (MemoryError, OSError) as error:
        raise shared_memory.explain_shortage(error, "read a shared value", size) from None
    finally:
        os.close(whole)


async def free(ref: ObjectRef[Any]) -> None:
    """Delete a shared value from every node, even if references to it remain.

    What `get` has already returned stays valid.

    Args:
        ref: The reference that `put` returned.

    Example:
        ```python
        async with actorrt.init():
            ref = await actorrt.put(bytes(1000))
            await actorrt.free(ref)
        ```
    """
    _check(ref)
    await session.current().head.request(m.Free(ref._fetch.object_id))
