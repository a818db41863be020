"""Shared values: written once, and read in place by any number of workers."""

import io
import os
from typing import Any, Generic, TypeVar

from actorrt import linux
from actorrt.actors import serialization, session
from actorrt.actors.session import new_id
from actorrt.wire import messages as m
from actorrt.wire import segments

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class ObjectRef(Generic[T_co]):
    """A reference to a value from `put`. It is small, and stays a reference when passed to an actor."""

    def __init__(self, fetch: m.FetchObject, sizes: list[int]) -> None:
        self._fetch = fetch
        self._sizes = sizes

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ObjectRef) and other._fetch.object_id == self._fetch.object_id

    def __hash__(self) -> int:
        return hash(self._fetch.object_id)

    def __repr__(self) -> str:
        return f"<ObjectRef {self._fetch.object_id}, {self._fetch.size} bytes>"


def _check(ref: object) -> None:
    if not isinstance(ref, ObjectRef):
        raise TypeError(f"Expected a reference, as `await put(...)` returns, not {type(ref).__name__}.")


async def put(value: T) -> ObjectRef[T]:
    """Share a snapshot of a value. It lives until it is freed, or until this process ends."""
    current = session.current()
    try:
        buffers = serialization.dump_buffers(value, out_of_band_bytes_min=0)
    except Exception as error:
        raise serialization.unpicklable([("the value", value)], error) from error
    object_id, owner, sizes = new_id(), current.owner or "", [len(buffer) for buffer in buffers]
    # Large values are copied here, and not by the daemon, which has heartbeats to send.
    in_place = current.node.is_here and sum(sizes) >= segments.SHARED_BYTES_MIN
    attached = segments.to_shared_memory(buffers) if in_place else buffers
    node_id, node_address = await current.ask_node(m.StoreObject(object_id, owner), attached)
    if isinstance(attached, io.FileIO):
        attached.close()
    return ObjectRef(
        m.FetchObject(object_id, owner, segments.offsets_of(sizes)[-1], node_id, node_address), sizes
    )


async def get(ref: ObjectRef[T]) -> T:
    """The value, whose arrays are read-only views of the node's one copy. Raises ObjectLost if it is gone."""
    _check(ref)
    [whole] = await session.current().ask_node(ref._fetch, convert=_map)
    value: T = serialization.load_buffers(segments.split(whole.toreadonly(), ref._sizes))
    return value


def _map(attached: list[Any]) -> list[memoryview]:
    """Takes the descriptor as soon as it arrives, so that a cancelled `get` cannot leak it."""
    if not isinstance(fd := attached[0], int):
        return attached
    try:
        # Private, so that a library which ignores the read-only flag harms no other reader.
        return [linux.Mapping(fd, os.fstat(fd).st_size, private=True).view()]
    finally:
        os.close(fd)


async def free(ref: ObjectRef[Any]) -> None:
    """Drop a value from every node. What was already read stays valid."""
    _check(ref)
    await session.current().head.request(m.Free(ref._fetch.object_id))
