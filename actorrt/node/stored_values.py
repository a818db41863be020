"""Where a node keeps its shared values: in memory up to a limit, and beyond it on a disk.

A reader maps a large value through its descriptor. Descriptors are limited, so only the largest values keep
one. The daemon holds the others in its own memory, and sends each reader a copy. Values in memory do not
share a file, since a freed part could not be given back while a reader may still map it.
"""

import asyncio
from collections import OrderedDict

from actorrt._util import descriptors, linux
from actorrt._util.descriptors import Descriptor, write_at
from actorrt.errors import ActorrtError
from actorrt.node import spill_files
from actorrt.node.spill_files import Extent
from actorrt.resources.offer import SPILL_VARIABLE, STORE_VARIABLE
from actorrt.wire import shared_memory

_OWN_FILE_BYTES_MIN = 16 << 20  # Smaller values are spilled together, to save descriptors.
_SLOW_TO_FREE_BYTES_MIN = 64 << 20


class StoreFull(ActorrtError):
    """Neither the memory nor the disk has room."""


class StoredValue:
    """A value's bytes: a file of shared memory, memory of the daemon's, or part of a file on the disk."""

    is_pinned = False  # If so, it stays in memory and counts against no limit.

    def __init__(self, owner: str, origin_id: str, size: int, file: Descriptor | None = None) -> None:
        self.owner, self.origin_id, self.size = owner, origin_id, size
        if file is None and size >= shared_memory.SHARED_BYTES_MIN:
            file = Descriptor(linux.create_shared_memory(size))
        self.place: Descriptor | memoryview | Extent = file or memoryview(bytearray(size))
        self.filling: asyncio.Task[None] | None = None

    @property
    def file(self) -> Descriptor | None:
        """What a reader can map."""
        if isinstance(self.place, Extent):
            return self.place.file if self.place.is_alone else None
        return self.place if isinstance(self.place, Descriptor) else None

    def write(self, offset: int, data: memoryview) -> None:
        if isinstance(self.place, Descriptor):
            write_at(self.place.fd, data, offset)
        else:
            self.view()[offset : offset + len(data)] = data

    def view(self) -> memoryview:
        if file := self.file:
            return linux.Mapping(file.fd, self.size).view()
        assert isinstance(self.place, memoryview)
        return self.place

    async def read(self, offset: int, size: int) -> memoryview:
        if isinstance(self.place, Extent):
            return await asyncio.to_thread(self.place.read, offset, min(size, self.size - offset))
        return self.view()[offset : offset + size]

    def give_up_descriptor(self) -> None:
        if isinstance(self.place, Descriptor):
            self.place = shared_memory.map_or_copy(self.place.fd, self.size, private=False)


def _let_go(held: StoredValue) -> None:
    """Have a thread drop the last reference to its bytes, since freeing gigabytes takes seconds."""
    if held.size >= _SLOW_TO_FREE_BYTES_MIN or isinstance(held.place, Extent):
        loop = asyncio.get_running_loop()
        loop.call_soon(loop.run_in_executor, None, [held.place].clear)


class StoreSpace:
    """Keeps a node's values within its limits on memory and on descriptors."""

    def __init__(self, node_id: str, memory_bytes_max: int, spill_folder: str | None) -> None:
        self.memory_bytes = self.disk_bytes = 0
        self.memory_bytes_max = memory_bytes_max
        self._node_id = node_id
        self._spill_folder = spill_folder
        self._in_memory: OrderedDict[StoredValue, None] = OrderedDict()  # The last to be used comes last.
        self._with_descriptor: set[StoredValue] = set()
        self._spilling = asyncio.Lock()

    def add(self, held: StoredValue) -> None:
        if held.is_pinned:
            return
        self._ration_descriptors(held)
        self._in_memory[held] = None
        self.memory_bytes += held.size

    def remove(self, held: StoredValue) -> None:
        if isinstance(held.place, Extent):
            self.disk_bytes -= held.size
        elif not held.is_pinned:
            del self._in_memory[held]
            self._with_descriptor.discard(held)
            self.memory_bytes -= held.size
        _let_go(held)

    def on_read(self, held: StoredValue) -> None:
        if held in self._in_memory:
            self._in_memory.move_to_end(held)

    async def make_room(self, new: StoredValue) -> None:
        """Spill until the memory is within its limit again. Whoever brought the new value waits for that."""
        if self.memory_bytes <= self.memory_bytes_max:
            return
        if new.size > self.memory_bytes_max and new in self._in_memory:
            self._in_memory.move_to_end(new, last=False)  # The others would go in vain.
        async with self._spilling:
            while self.memory_bytes > self.memory_bytes_max and (batch := self._choose()):
                try:
                    await self._spill(batch)
                except OSError as error:
                    if self.memory_bytes > self.memory_bytes_max:  # Values may have been freed meanwhile.
                        raise self._full(new, error) from None

    def _choose(self) -> list[StoredValue]:
        """For one file: the value that has gone unused for longest and, if it is small, some more."""
        batch: list[StoredValue] = []
        size = 0
        for held in self._in_memory:
            if held.filling:
                continue
            if held.size < _OWN_FILE_BYTES_MIN:
                batch.append(held)
                if (size := size + held.size) >= _OWN_FILE_BYTES_MIN:
                    break
            elif not batch:
                return [held]
        return batch

    async def _spill(self, batch: list[StoredValue]) -> None:
        views = [held.view() for held in batch]
        extents = await asyncio.to_thread(spill_files.write, self._spill_folder, views)
        for held, extent in zip(batch, extents, strict=True):
            if held in self._in_memory:
                self.remove(held)
                held.place = extent
                self.disk_bytes += held.size
        await asyncio.to_thread(views.clear)

    def _full(self, new: StoredValue, cause: OSError) -> StoreFull:
        return StoreFull(
            f"Node {self._node_id} has no room for a shared value of {new.size:,} bytes. It keeps at most "
            f"{self.memory_bytes_max:,} bytes of them in memory, and cannot write the rest to a disk: "
            f"{cause}. Drop or free() some references, or start the node with a larger {STORE_VARIABLE} or "
            f"another {SPILL_VARIABLE}."
        )

    def _ration_descriptors(self, new: StoredValue) -> None:
        """Values get a quarter of the daemon's limit, and none once workers have taken the rest."""
        if not isinstance(new.place, Descriptor):
            return
        holders = self._with_descriptor
        if not descriptors.leaves_room(new.place.fd, reserves=2):
            new.give_up_descriptor()
            return
        if len(holders) >= descriptors.limit() // 4:
            smallest = min([new, *holders], key=lambda held: held.size)
            smallest.give_up_descriptor()
            if smallest is new:
                return
            holders.remove(smallest)
        holders.add(new)
