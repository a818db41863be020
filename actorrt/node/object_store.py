"""The shared values that a node holds: its own, and one copy of each that it has read from others."""

import asyncio
import os
import weakref
from collections.abc import Callable, Container
from typing import Any

from actorrt._util.aio import OwnedTasks
from actorrt._util.descriptors import Descriptor, OutOfDescriptors
from actorrt.errors import ActorrtError, ObjectLost
from actorrt.node.stored_values import StoredValue, StoreFull, StoreSpace
from actorrt.resources.offer import Offer
from actorrt.wire import messages as m
from actorrt.wire import shared_memory
from actorrt.wire.client import Client, answer_shortage
from actorrt.wire.codec import Message, encode
from actorrt.wire.connection import Connection
from actorrt.wire.frames import ProtocolError, pack
from actorrt.wire.schemas import StoreUse, node_service
from actorrt.wire.value_chunks import CHUNK_BYTES, read_in_chunks

_WRITERS_MAX = 4
_PEER_PATIENCE_S = 15.0  # Longer than the head takes to declare a node dead.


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
        offer: Offer,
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
        self._held: dict[str, StoredValue] = {}
        self._originals = 0
        self._results: set[str] = set()  # The values that are calls' results.
        self._result_readers = weakref.WeakSet[Connection]()
        self._space = StoreSpace(node_id, offer["store_bytes_max"], offer["spill_folder"])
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

    def use(self) -> StoreUse | None:
        if not self._held:
            return None
        space = self._space
        return {
            "memory": space.memory_bytes,
            "memory_max": space.memory_bytes_max,
            "disk": space.disk_bytes,
            "originals": self._originals,
        }

    def unfetched_results(self) -> tuple[int, int]:
        """How many results are still needed, and how many of their bytes are on their way out."""
        return len(self._results), sum(reader.backlog_bytes for reader in self._result_readers)

    def drop(self, object_id: str) -> None:
        self._results.discard(object_id)
        if held := self._held.pop(object_id, None):
            self._space.remove(held)
            self._originals -= held.origin_id == self._node_id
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
                    connection.write_constant(answer, await self._whole(object_id).read(offset, size))
                    return
                case m.StreamObject(object_id):
                    held = self._whole(object_id)
                    self._result_readers.add(connection)
                    whole = held.view() if held.file else await held.read(0, held.size)
                    # The socket may take gigabytes in one go, and they may come from a disk.
                    await asyncio.to_thread(connection.write_constant, answer, whole)
                    return
                case m.FetchObject():
                    held = await self._fetch(asked)
                    if (file := held.file) and connection.is_local:
                        connection.write_fds(answer, [file])
                        return
                    if held.size <= CHUNK_BYTES:
                        connection.write_buffers(answer, [await held.read(0, held.size)])
                        return
                case _:
                    answer = encode(m.Answer(request_id, await self._answer_other(asked, attached)))
        except ObjectLost as error:
            answer = encode(m.Answer(request_id, None, ("ObjectLost", str(error))))
        except StoreFull as error:
            answer = encode(m.Answer(request_id, None, ("ActorrtError", str(error))))
        except Exception as error:
            shortage = shared_memory.explain_shortage(error, "hold or send a shared value")
            if isinstance(shortage, MemoryError | OutOfDescriptors):
                answer_shortage(connection, ["Ask", request_id], shortage)
                return
            failure = f"Node {self._node_id} could not handle a shared value: {error!r}"
            answer = encode(m.Answer(request_id, None, ("ActorrtError", failure)))
        connection.write(pack(answer))

    async def _answer_other(self, asked: Message, attached: Any) -> Any:
        raise ProtocolError(f"a client asked a node {type(asked).__name__}")

    def _hold(self, object_id: str, held: StoredValue) -> None:
        self._space.add(held)
        self._held[object_id] = held
        self._originals += held.origin_id == self._node_id
        if held.owner not in self._owners:
            self._owners.add(held.owner)
            self._on_new_owner(held.owner)

    async def _store(self, asked: m.StoreObject, attached: list[Any]) -> None:
        if isinstance(fd := attached[0], int):
            held = StoredValue(asked.owner, self._node_id, os.fstat(fd).st_size, Descriptor(fd))
        elif (size := shared_memory.offsets_of(map(len, attached))[-1]) >= shared_memory.SHARED_BYTES_MIN:
            async with self._writers:
                file = await asyncio.to_thread(shared_memory.to_shared_memory, attached)
            held = StoredValue(asked.owner, self._node_id, size, file)
        else:
            held = StoredValue(asked.owner, self._node_id, size)
            for offset, buffer in zip(shared_memory.offsets_of(map(len, attached)), attached, strict=False):
                held.write(offset, buffer)
        self.drop(asked.object_id)  # The question may have been asked before.
        self._hold(asked.object_id, held)
        if asked.is_result:
            self._results.add(asked.object_id)
        await self._make_room(asked.object_id, held)
        if asked.holder:
            self._on_stored(asked)

    async def _make_room(self, object_id: str, held: StoredValue) -> None:
        try:
            await self._space.make_room(held)
        except StoreFull:
            if self._held.get(object_id) is held:
                self.drop(object_id)
            raise

    def _whole(self, object_id: str) -> StoredValue:
        held = self._held.get(object_id)
        if held is None or held.filling:
            raise _lost(object_id)
        self._space.on_read(held)
        return held

    async def _fetch(self, asked: m.FetchObject) -> StoredValue:
        if asked.origin_id in self._lost_nodes:
            raise _lost(asked.object_id)
        if asked.object_id not in self._held and asked.origin_id != self._node_id and asked.origin_address:
            held = StoredValue(asked.owner, asked.origin_id, asked.size)
            self._hold(asked.object_id, held)
            held.filling = self._copies.start(self._copy(asked, held))
        if (known := self._held.get(asked.object_id)) and (filling := known.filling):
            await asyncio.wait([filling])
            if not filling.cancelled() and (error := filling.exception()):
                if self._held.get(asked.object_id) is known:
                    self.drop(asked.object_id)
                if isinstance(error, ObjectLost | StoreFull | OSError | MemoryError):
                    raise error
                if isinstance(error.__cause__, OutOfDescriptors):
                    raise OutOfDescriptors(str(error))
                raise ObjectLost(
                    f"The shared value {asked.object_id} cannot be copied from its node. {error}"
                )
        return self._whole(asked.object_id)

    async def _copy(self, asked: m.FetchObject, held: StoredValue) -> None:
        assert asked.origin_address is not None
        peer = self._peer(asked.origin_id, asked.origin_address)
        await read_in_chunks(peer, asked.object_id, asked.size, held.write)
        held.filling = None
        await self._make_room(asked.object_id, held)

    def _peer(self, node_id: str, address: str) -> Client:
        peer = self._peers.get(node_id)
        if peer is None or peer.failure:
            peer = self._peers[node_id] = Client(
                address, self._token, node_service(node_id), _PEER_PATIENCE_S
            )
            peer.connect()
        return peer
