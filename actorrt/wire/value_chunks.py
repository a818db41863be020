"""Reads a shared value from a node in chunks, so that its daemon never copies much at once."""

import asyncio
from collections.abc import Callable

from actorrt.wire import messages as m
from actorrt.wire.client import Client

CHUNK_BYTES = 4 << 20
_CHUNKS_IN_FLIGHT = 4


async def read_in_chunks(
    node: Client, object_id: str, size: int, write: Callable[[int, memoryview], None]
) -> None:
    offsets = iter(range(0, size, CHUNK_BYTES))

    async def read_chunks() -> None:
        for offset in offsets:
            [chunk] = await node.request(m.ReadObject(object_id, offset, CHUNK_BYTES))
            write(offset, chunk)

    try:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(_CHUNKS_IN_FLIGHT):
                tasks.create_task(read_chunks())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
