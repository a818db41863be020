"""The shared values that a node holds: its own, and one copy of each that it has read from others.

A reader maps a large value through its descriptor. Descriptors are limited, so only the largest values keep
one. The daemon holds the others in its own memory, and sends each reader a copy. Values do not share a file,
since a freed part could not be given back while a reader may still map it.
"""

import asyncio
import os
from collections.abc import Callable, Container
from typing import Any

from actorrt._util import descriptors, linux
from actorrt._util.aio import OwnedTasks
from actorrt._util.descriptors import Descriptor, OutOfDescriptors, write_at
from actorrt.errors import ActorrtError, ObjectLost
from actorrt.wire import messages as m
from actorrt.wire import shared_memory
from actorrt.wire.client import Client, answer_shortage
from actorrt.wire.codec import Message, encode
from actorrt.wire.connection import Connection
from actorrt.wire.frames import ProtocolError, pack
from actorrt.wire.schemas import node_service

CHUNK_BYTES = 4 << 20
_CHUNKS_IN_FLIGHT = 4
_WRITERS_MAX = 4
_PEER_PATIENCE_S = 15.0  # Longer than the head takes to declare a node dead.


class _StoredValue:
    """A value's bytes: a file of shared memory, or else memory of the daemon's."""

    def __init__(self, owner: str, origin_id: str, size: int, file: Descriptor | None = None) -> None:
        self.owner, self.origin_id, self.size = owner, origin_id, size
        if file is None and size >= shared_memory.SHARED_BYTES_MIN:
            file = Descriptor(linux.create_shared_memory(size))
        self.place: Descriptor | memoryview = file or memoryview(bytearray(size))
        self.filling: asyncio.Task[None] | None = None

    def write(self, offset: int, data: memoryview) -> None:
        if isinstance(self.place, Descriptor):
            write_at(self.place.fd, data, offset)
        else:
            self.place[offset : offset + len(data)] = data

    def read(self, offset: int, size: int) -> memoryview:
        place = self.place
        whole = linux.Mapping(place.fd, self.size).view() if isinstance(place, Descriptor) else place
        return whole[offset : offset + size]

    def give_up_descriptor(self) -> None:
        if isinstance(self.place, Descriptor):
            self.place = shared_memory.map_or_copy(self.place.fd, self.size, private=False)


def _lost(object_id: str) -> ObjectLost:
    return ObjectLost(
        f"The shared value {object_id} is gone: it was freed, or its creator or its node has died."
    )


class ObjectStore:
    def __init__(
        self,
        node_id: str,
        address: str | None,
        token: bytes,
        lost_nodes: Container[str],
        on_new_owner: Callable[[str], None],
        on_stored: Callable[[m.StoreObject], None],
    ) -> None:
        self._node_id = node_id
        self._address = address
        self._token = token
        self._lost_nodes = lost_nodes
        self._on_new_owner = on_new_owner
        self._on_stored = on_stored
        self._held: dict[str, _StoredValue] = {}
        self._with_descriptor: set[_StoredValue] = set()
        self._writers = asyncio.Semaphore(_WRITERS_MAX)
        self._owners: set[str] = set()
        self._peers: dict[str, Client] = {}
        self._requests = OwnedTasks()
        self._copies = OwnedTasks()

    def holders(self) -> list[tuple[str, str]]:
        """Each owner with a node that its values came from.

        Owners with no value here just now are included, since each owner is announced only once.
        """
        known = {(owner, self._node_id) for owner in self._owners}
        return sorted(known | {(held.owner, held.origin_id) for held in self._held.values()})

    def drop(self, object_id: str) -> None:
        if held := self._held.pop(object_id, None):
            self._with_descriptor.discard(held)
            if held.filling:
                held.filling.cancel()

    def on_departed(self, departed_id: str) -> None:
        if peer := self._peers.pop(departed_id, None):
            peer.close(ActorrtError("its node has died"))
        elif departed_id not in self._owners:
            return
        self._owners.discard(departed_id)
        for object_id, held in list(self._held.items()):
            if departed_id in (held.owner, held.origin_id):
                self.drop(object_id)

    def tidy(self) -> None:
        """Hang up on other nodes once nothing is being copied."""
        while self._peers and not self._copies:
            self._peers.popitem()[1].close(ActorrtError("it is no longer needed"))

    def on_question(
        self, connection: Connection, request_id: int, asked: Message, attached: Any = ()
    ) -> None:
        self._requests.start(self._answer(connection, request_id, asked, attached))

    async def _answer(self, connection: Connection, request_id: int, asked: Message, attached: Any) -> None:
        answer = encode(m.Answer(request_id))
        try:
            match asked:
                case m.StoreObject():
                    await self._store(asked, attached)
                    answer = encode(m.Answer(request_id, [self._node_id, self._address]))
                case m.ReadObject(object_id, offset, size):
                    connection.write_buffers(answer, [self._whole(object_id).read(offset, size)])
                    return
                case m.FetchObject():
                    held = await self._fetch(asked)
                    if isinstance(held.place, Descriptor) and connection.is_local:
                        connection.write_fds(answer, [held.place])
                    else:
                        connection.write_buffers(answer, [held.read(0, held.size)])
                    return
                case _:
                    raise ProtocolError(f"a client asked a node {type(asked).__name__}")
        except ObjectLost as error:
            answer = encode(m.Answer(request_id, None, ("ObjectLost", str(error))))
        except Exception as error:
            shortage = shared_memory.explain_shortage(error, "hold or send a shared value")
            if isinstance(shortage, MemoryError | OutOfDescriptors):
                answer_shortage(connection, ["Ask", request_id], shortage)
                return
            failure = f"Node {self._node_id} could not handle a shared value: {error!r}"
            answer = encode(m.Answer(request_id, None, ("ActorrtError", failure)))
        connection.write(pack(answer))

    def _ration_descriptors(self, new: _StoredValue) -> None:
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

    def _hold(self, object_id: str, held: _StoredValue) -> None:
        self._ration_descriptors(held)
        self._held[object_id] = held
        if held.owner not in self._owners:
            self._owners.add(held.owner)
            self._on_new_owner(held.owner)

    async def _store(self, asked: m.StoreObject, attached: list[Any]) -> None:
        if isinstance(fd := attached[0], int):
            held = _StoredValue(asked.owner, self._node_id, os.fstat(fd).st_size, Descriptor(fd))
        elif (size := shared_memory.offsets_of(map(len, attached))[-1]) >= shared_memory.SHARED_BYTES_MIN:
            async with self._writers:
                file = await asyncio.to_thread(shared_memory.to_shared_memory, attached)
            held = _StoredValue(asked.owner, self._node_id, size, file)
        else:
            held = _StoredValue(asked.owner, self._node_id, size)
            for offset, buffer in zip(shared_memory.offsets_of(map(len, attached)), attached, strict=False):
                held.write(offset, buffer)
        self.drop(asked.object_id)  # The question may have been asked before.
        self._hold(asked.object_id, held)
        if asked.holder:
            self._on_stored(asked)

    def _whole(self, object_id: str) -> _StoredValue:
        held = self._held.get(object_id)
        if held is None or held.filling:
            raise _lost(object_id)
        return held

    async def _fetch(self, asked: m.FetchObject) -> _StoredValue:
        if asked.origin_id in self._lost_nodes:
            raise _lost(asked.object_id)
        if asked.object_id not in self._held and asked.origin_id != self._node_id and asked.origin_address:
            held = _StoredValue(asked.owner, asked.origin_id, asked.size)
            self._hold(asked.object_id, held)
            held.filling = self._copies.start(self._copy(asked, held))
        if (known := self._held.get(asked.object_id)) and (filling := known.filling):
            await asyncio.wait([filling])
            if not filling.cancelled() and (error := filling.exception()):
                if self._held.get(asked.object_id) is known:
                    self.drop(asked.object_id)
                if isinstance(error, ObjectLost | OSError | MemoryError):
                    raise error
                if isinstance(error.__cause__, OutOfDescriptors):
                    raise OutOfDescriptors(str(error))
                raise ObjectLost(
                    f"The shared value {asked.object_id} cannot be copied from its node. {error}"
                )
        return self._whole(asked.object_id)

    async def _copy(self, asked: m.FetchObject, held: _StoredValue) -> None:
        assert asked.origin_address is not None
        peer = self._peers.get(asked.origin_id)
        if peer is None or peer.failure:
            peer = Client(asked.origin_address, self._token, node_service(asked.origin_id), _PEER_PATIENCE_S)
            self._peers[asked.origin_id] = peer
            peer.connect()
        offsets = iter(range(0, asked.size, CHUNK_BYTES))

        async def copy_chunks() -> None:
            for offset in offsets:
                [chunk] = await peer.request(m.ReadObject(asked.object_id, offset, CHUNK_BYTES))
                held.write(offset, chunk)

        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(_CHUNKS_IN_FLIGHT):
                    tasks.create_task(copy_chunks())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        held.filling = None
