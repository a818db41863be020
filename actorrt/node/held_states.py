"""The states that ranks have reported, as values in a node's store. Their run's controller decides on them.

A state's id begins the ids of its parts, of which each rank has one.
"""

import asyncio
import hashlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from actorrt._util import linux
from actorrt._util.descriptors import Descriptor
from actorrt.errors import ObjectLost
from actorrt.node.object_store import ObjectStore
from actorrt.node.stored_values import StoredValue
from actorrt.resources.meters import check_free_memory
from actorrt.storage.served_folder import is_shared
from actorrt.wire import messages as m
from actorrt.wire.codec import Message
from actorrt.wire.value_chunks import CHUNK_BYTES, read_in_chunks

_THREADS = 8


class StatePart(StoredValue):
    """It is never spilled, since its rank keeps the memory to fill it again."""

    is_pinned = True

    def __init__(self, held: m.HoldState, node_id: str, file: Descriptor, *, is_copy: bool) -> None:
        super().__init__(held.owner, node_id, held.size, file)
        self.held = held
        self.is_needed = not is_copy  # A node that leaves waits until it is written or dropped.
        self.fd = file.fd
        self.reads = 0

    async def read(self, offset: int, size: int) -> memoryview:
        """A copy, since the rank may reuse the memory while this is still on its way."""
        self.reads += 1
        return memoryview(os.pread(self.fd, size, offset))

    def digest(self, size: int) -> bytes:
        digest = hashlib.sha256()
        for offset in range(0, min(size, self.size), CHUNK_BYTES):
            digest.update(os.pread(self.fd, min(CHUNK_BYTES, size - offset), offset))
        return digest.digest()

    def write_into(self, folder: str) -> None:
        os.makedirs(folder, exist_ok=True)
        with open(os.path.join(folder, self.held.file_name), "wb") as file:
            offset = 0
            while count := os.sendfile(file.fileno(), self.fd, offset, self.size - offset):
                offset += count


class StoreWithStates(ObjectStore):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._parts: dict[str, StatePart] = {}
        self.states_being_written = 0
        self._threads: ThreadPoolExecutor | None = None

    def unfetched_results(self) -> tuple[int, int]:
        count, backlog_bytes = super().unfetched_results()
        needed = [part for part in self._parts.values() if part.is_needed]
        return count + len(needed), backlog_bytes + sum(part.reads for part in needed)

    def drop(self, object_id: str) -> None:
        self._parts.pop(object_id, None)
        super().drop(object_id)

    async def _answer_other(self, asked: Message, attached: Any) -> Any:
        match asked:
            case m.HoldState():
                self._hold_part(StatePart(asked, self._node_id, Descriptor(attached[0]), is_copy=False))
            case m.ListState(state_id):
                parts = (part for id_, part in self._parts.items() if id_.startswith(state_id))
                return [part.held for part in parts if not part.filling]
            case m.DropStates(prefix, generation, keep):
                for id_, part in list(self._parts.items()):
                    is_named = id_.startswith(prefix) and part.held.generation <= generation
                    if is_named and not id_.startswith(tuple(keep)):
                        self.drop(id_)
            case m.CopyState():
                await asyncio.wait([copying := self._copies.start(self._copy_state(asked))])
                copying.result()
            case m.DigestState(part_id, size):
                return await self._in_background(self._part(part_id).digest, size)
            case m.WriteState():
                return await self._write(asked)
            case _:
                return await super()._answer_other(asked, attached)
        return None

    async def _in_background(self, work: Callable[..., Any], *args: Any) -> Any:
        """On a thread that gives way to training."""
        self._threads = self._threads or ThreadPoolExecutor(_THREADS, "states", linux.lower_thread_priority)
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *args)

    def _part(self, part_id: str) -> StatePart:
        self._whole(part_id)
        return self._parts[part_id]

    def _hold_part(self, part: StatePart) -> None:
        self.drop(part.held.part_id)
        self._hold(part.held.part_id, part)
        self._parts[part.held.part_id] = part

    async def _copy_state(self, asked: m.CopyState) -> None:
        peer = self._peer(asked.origin_id, asked.origin_address)
        listed = [m.HoldState(*fields) for fields in await peer.request(m.ListState(asked.state_id))]
        if not listed:
            raise ObjectLost(f"Node {asked.origin_id} no longer has the state.")
        for held in listed:
            check_free_memory(held.size, "a copy of another node's state")
            part = StatePart(
                held, self._node_id, Descriptor(linux.create_shared_memory(0, "actorrt-state")), is_copy=True
            )
            self._hold_part(part)
            filling = part.filling = self._copies.start(
                read_in_chunks(peer, held.part_id, held.size, part.write)
            )
            await asyncio.wait([filling])
            if filling.cancelled() or filling.exception():
                self.drop(held.part_id)
                raise ObjectLost(f"The state could not be copied from node {asked.origin_id}.")
            part.filling = None

    async def _write(self, asked: m.WriteState) -> Any:
        part = self._part(asked.part_id)
        if asked.nonce is not None and not await asyncio.to_thread(is_shared, asked.nonce):
            return False
        self.states_being_written += 1
        try:
            await self._in_background(part.write_into, asked.folder)
        except OSError as error:
            return [error.errno, error.strerror, asked.folder]
        finally:
            self.states_being_written -= 1
        self._part(
            asked.part_id
        ).is_needed = False  # If it was dropped meanwhile, its bytes may have changed.
        return True
