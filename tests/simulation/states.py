"""A model of the states in a node's memory, which the real `NodeMemory` and the model of a rank talk to."""

import asyncio
from typing import NamedTuple

from actorrt.errors import ActorrtError, ObjectLost
from actorrt.wire import messages as m
from actorrt.wire.client import Client
from actorrt.wire.codec import encode
from actorrt.wire.frames import pack
from actorrt.wire.schemas import node_service


class Part(NamedTuple):
    held: m.HoldState
    content: str


class NodeStates:
    def __init__(self, world, daemon):
        self.parts = {}
        self._world, self._daemon = world, daemon
        self._owners = set()
        world.network.listeners[node_service(daemon.id)] = daemon.process, self._on_connection

    def holders(self):
        return [(owner, self._daemon.id) for owner in sorted(self._owners)]

    def hold(self, part):
        self.parts[part.held.part_id] = part
        if part.held.owner not in self._owners:
            self._owners.add(part.held.owner)
            self._daemon.process.call_soon(self._daemon.uplink.report, m.HoldsObjects(part.held.owner))

    def on_departed(self, owner):
        self._owners.discard(owner)
        self.parts = {id_: part for id_, part in self.parts.items() if part.held.owner != owner}

    def _on_connection(self, connection):
        def on_messages(batch):
            for _, request_id, fields in batch:
                self._daemon.process.start(self._reply(connection, request_id, m.decode(fields)))

        connection.on_messages = on_messages

    async def _reply(self, connection, request_id, question):
        try:
            answer = m.Answer(request_id, await self._answer(question))
        except ActorrtError:
            answer = m.Answer(request_id, None, ("ObjectLost", "It is gone."))
        connection.write(pack(encode(answer)))

    async def _answer(self, question):
        match question:
            case m.ListState(state_id):
                return [part.held for id_, part in self.parts.items() if id_.startswith(state_id)]
            case m.DropStates(prefix, generation, keep):
                for id_, part in list(self.parts.items()):
                    is_named = id_.startswith(prefix) and part.held.generation <= generation
                    if is_named and not id_.startswith(tuple(keep)):
                        del self.parts[id_]
            case m.DigestState(part_id):
                # Every rank has a state of its own. A copy reads the content from this, too.
                return f"{self._part(part_id).content}|{part_id}".encode()
            case m.CopyState(state_id, origin_id):
                await self._copy(state_id, origin_id)
            case m.WriteState(part_id, folder):
                await asyncio.sleep(self._world.rng.expovariate(3))  # Often longer than a step.
                part = self._part(part_id)
                self._world.disk.makedirs(folder)
                rank = part_id.split("/")[-2]  # A file for each, so that a missing part shows.
                with self._world.disk.open_stream(f"{folder}/rank-{rank}", "w") as file:
                    file.write(part.content)
                return True
        return None

    def _part(self, part_id):
        if part_id not in self.parts:
            raise ObjectLost(part_id)
        return self.parts[part_id]

    async def _copy(self, state_id, origin_id):
        peer = Client("", b"", node_service(origin_id), 1.0)
        peer.connect()
        try:
            for held in (m.HoldState(*fields) for fields in await peer.request(m.ListState(state_id))):
                self.hold(
                    Part(
                        held, (await peer.request(m.DigestState(held.part_id, 0))).decode().partition("|")[0]
                    )
                )
        finally:
            peer.close(ActorrtError("it is no longer needed"))
