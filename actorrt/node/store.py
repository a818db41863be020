"""The shared values that a node holds: its own, and one copy of each that it has read from others."""

import asyncio
import os
from collections.abc import Callable, Container
from typing import Any

from actorrt import linux
from actorrt.errors import ActorrtError, ObjectLost
from actorrt.wire import messages as m
from actorrt.wire import segments
from actorrt.wire.client import Client
from actorrt.wire.connection import Connection
from actorrt.wire.frames import ProtocolError, pack
from actorrt.wire.futures import OwnedTasks
from actorrt.wire.specs import node_service
from actorrt.wire.vocabulary import Message, encode

CHUNK_BYTES = 4 << 20
_CHUNKS_IN_FLIGHT = 4
_PEER_PATIENCE_S = 15.0  # Longer than the head takes to declare a node dead.


class _Held:
    """Small values are bytes, so that they cost no descriptor; the others are shared memory."""

    def __init__(self, owner: str, origin_id: str, size: int, fd: int | None = None) -> None:
        self.owner, self.origin_id, self.size = owner, origin_id, size
        self.small = bytearray(size) if fd is None and size < segments.SHARED_BYTES_MIN else None
        self.fd = fd if fd is not None else linux.create_shared_memory(size) if self.small is None else -1
        self.filling: asyncio.Task[None] | None = None

    def write(self, offset: int, data: memoryview) -> None:
        if self.small is None:
            segments.write_at(self.fd, data, offset)
        else:
            self.small[offset : offset + len(data)] = data

    def read(self, offset: int, size: int) -> memoryview:
        whole = memoryview(self.small) if self.small is not None else linux.Mapping(self.fd, self.size).view()
        return whole[offset : offset + size]

    def close(self) -> None:
        if self.filling:
            self.filling.cancel()
        if self.fd >= 0:
            os.close(self.fd)
            self.fd = -1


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
    ) -> None:
        self._node_id = node_id
        self._address = address
        self._token = token
        self._lost_nodes = lost_nodes
        self._on_new_owner = on_new_owner
        self._held: dict[str, _Held] = {}
        self._owners: set[str] = set()
        self._peers: dict[str, Client] = {}
        self._requests = OwnedTasks()
        self._copies = OwnedTasks()

    def holders(self) -> list[tuple[str, str]]:
        """With the owners that have no value here just now, since each owner is announced only once."""
        known = {(owner, self._node_id) for owner in self._owners}
        return sorted(known | {(held.owner, held.origin_id) for held in self._held.values()})

    def drop(self, object_id: str) -> None:
        if held := self._held.pop(object_id, None):
            held.close()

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
                    if held.small is None and connection.is_local:
                        connection.write_fds(answer, [os.dup(held.fd)])
                    else:
                        connection.write_buffers(answer, [held.read(0, held.size)])
                    return
                case _:
                    raise ProtocolError(f"a client asked a node {type(asked).__name__}")
        except ObjectLost as error:
            answer = encode(m.Answer(request_id, None, ("ObjectLost", str(error))))
        except Exception as error:
            failure = f"Node {self._node_id} could not handle a shared value: {error!r}"
            answer = encode(m.Answer(request_id, None, ("ActorrtError", failure)))
        connection.write(pack(answer))

    def _hold(self, object_id: str, held: _Held) -> None:
        self._held[object_id] = held
        if held.owner not in self._owners:
            self._owners.add(held.owner)
            self._on_new_owner(held.owner)

    async def _store(self, asked: m.StoreObject, attached: list[Any]) -> None:
        if isinstance(fd := attached[0], int):
            held = _Held(asked.owner, self._node_id, os.fstat(fd).st_size, fd)
        elif (size := segments.offsets_of(map(len, attached))[-1]) >= segments.SHARED_BYTES_MIN:
            with await asyncio.to_thread(segments.to_shared_memory, attached) as memory:
                held = _Held(asked.owner, self._node_id, size, os.dup(memory.fileno()))
        else:
            held = _Held(asked.owner, self._node_id, size)
            for offset, buffer in zip(segments.offsets_of(map(len, attached)), attached, strict=False):
                held.write(offset, buffer)
        self.drop(asked.object_id)  # The question may have been asked before.
        self._hold(asked.object_id, held)

    def _whole(self, object_id: str) -> _Held:
        held = self._held.get(object_id)
        if held is None or held.filling:
            raise _lost(object_id)
        return held

    async def _fetch(self, asked: m.FetchObject) -> _Held:
        if asked.origin_id in self._lost_nodes:
            raise _lost(asked.object_id)
        if asked.object_id not in self._held and asked.origin_id != self._node_id and asked.origin_address:
            held = _Held(asked.owner, asked.origin_id, asked.size)
            held.filling = self._copies.start(self._copy(asked, held))
            self._hold(asked.object_id, held)
        if (known := self._held.get(asked.object_id)) and (filling := known.filling):
            await asyncio.wait([filling])
            if not filling.cancelled() and (error := filling.exception()):
                if self._held.get(asked.object_id) is known:
                    self.drop(asked.object_id)
                if isinstance(error, ObjectLost | OSError):
                    raise error
                raise ObjectLost(
                    f"The shared value {asked.object_id} cannot be copied from its node. {error}"
                )
        return self._whole(asked.object_id)

    async def _copy(self, asked: m.FetchObject, held: _Held) -> None:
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
