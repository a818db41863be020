"""A controller's work on the states that nodes hold: it has them copied, written to storage, and dropped."""

import asyncio
import contextlib
import os
import tempfile
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from actorrt._util import linux
from actorrt._util.aio import OwnedTasks
from actorrt._util.descriptors import Descriptor, write_at
from actorrt.actors.client import session
from actorrt.errors import ActorrtError, ObjectLost
from actorrt.gang.messages import HeldState, states_prefix
from actorrt.storage.checkpoint import checkpoint_store
from actorrt.storage.checkpoint.names import staged_state_name
from actorrt.storage.files import is_url
from actorrt.storage.served_folder import Nonce
from actorrt.wire import messages as m
from actorrt.wire.client import Client
from actorrt.wire.codec import Message
from actorrt.wire.schemas import node_service
from actorrt.wire.value_chunks import read_in_chunks

_LOOK_S = 1.0  # How often it asks the head for the nodes.
_CLOSE_S_MAX = 1.0
_SAMPLE_BYTES = 1 << 20  # Shards differ within these, so they are never hashed whole.
_RELAYS_MAX = 4
_ALL = 1 << 62


class Place(NamedTuple):
    node_id: str
    address: str
    part: m.HoldState


class NodeMemory:
    def __init__(
        self,
        controller: str,
        nonce: Nonce | None,
        on_thread: Callable[[Callable[[], Any]], Awaitable[Any]],
        on_notice: Callable[[str], None],
    ) -> None:
        self.tasks = OwnedTasks()
        self._controller = controller
        self._nonce = nonce
        self._on_thread = on_thread
        self._on_notice = on_notice
        self._has_told = self._is_closed = False
        self._session = session.current()
        self._addresses: dict[str, str] = {}
        self._clients: dict[str, Client] = {}
        self._nodes: dict[str, dict[str, Any]] = {}  # As the head last listed them.
        self._has_nodes = asyncio.Event()
        self._origins: dict[int, tuple[int, set[str]]] = {}  # By gang: a generation, and its ranks' nodes.
        self._holders: dict[int, set[str]] = {}  # By gang: the nodes that may have any of its states.
        self._searches: dict[str, asyncio.Task[dict[int, list[Place]]]] = {}
        self._relays = asyncio.Semaphore(_RELAYS_MAX)
        self.tasks.start(self._follow_nodes())

    def is_own(self, state_id: str) -> bool:
        return state_id.endswith(f"/{self._controller}/")

    def on_rank_seen(self, key: int, generation: int, node_id: str, address: str) -> None:
        self._addresses[node_id] = address
        if self._origins.get(key, (-1,))[0] < generation:
            self._origins[key] = generation, set()
        self._origins[key][1].add(node_id)
        self._holders.setdefault(key, set()).add(node_id)

    async def copy(self, key: int, state_id: str) -> bool:
        """Whether a second node now has each part."""
        origins = sorted(self._origins[key][1]) if key in self._origins else []
        await self._has_nodes.wait()
        return all(await asyncio.gather(*(self._copy_from(key, state_id, it, origins) for it in origins)))

    async def find(self, key: int, state_id: str) -> dict[int, list[Place]]:
        """Where each rank's part is. Ranks that ask together share one search."""
        if state_id not in self._searches:
            self._searches[state_id] = self.tasks.start(self._search(key, state_id))
            self._searches[state_id].add_done_callback(lambda _: self._searches.pop(state_id))
        return await asyncio.shield(self._searches[state_id])

    async def write(
        self, key: int, state: HeldState, folder: str, checkpoint: str, shards: Sequence[str | None]
    ) -> list[str | None]:
        """Put each rank's part into its shard, and return the shards. Raises ObjectLost if one is gone."""
        places = await self.find(key, state.id)
        if not places.keys() >= set(state.savers):
            raise ObjectLost(state.id)
        ranks = await self._distinct({rank: places[rank][0] for rank in state.savers})
        new = {rank: staged_state_name(checkpoint) for rank in ranks if shards[rank] is None}
        filled = [new.get(rank, shard) for rank, shard in enumerate(shards)]
        # Under two names, one rank's file would not take the place of another's when it restores.
        name = places[ranks[0]][0].part.file_name
        writes = (
            self._write_part(key, state.id, rank, places[rank], f"{folder}/{filled[rank]}", name)
            for rank in ranks
        )
        if errors := [error for error in await asyncio.gather(*writes, return_exceptions=True) if error]:
            await self._on_thread(partial(checkpoint_store.delete, folder, new.values()))
            raise errors[0]
        return filled

    def drop(self, key: int, generation: int, state_id: str | None, keep: Sequence[str]) -> None:
        order = m.DropStates(state_id or states_prefix(self._controller, key), generation, list(keep))
        if key not in self._holders:
            self.tasks.start(self._drop_once_known(key, order))
            return
        for node_id in self._live(self._holders[key]):
            self._client(node_id).ask(order)
        if state_id is None and not keep:
            del self._holders[key]
            self._origins.pop(key, None)

    async def close(self) -> None:
        """Free all. A controller that is an actor may linger, and one in a caller has no end of its own."""
        if self._is_closed:
            return
        self._is_closed = True
        for task in self.tasks:
            task.cancel()
        orders = [
            self._ask(node_id, m.DropStates(states_prefix(self._controller, key), _ALL, []))
            for key, node_ids in self._holders.items()
            for node_id in self._live(node_ids)
        ]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_S_MAX):
                await asyncio.gather(*orders, return_exceptions=True)
        for client in self._clients.values():
            client.close(ActorrtError("the run has ended"))

    async def _follow_nodes(self) -> None:
        """Keep the list of nodes, so that no report waits for the head, and no question for a dead node."""
        with contextlib.suppress(ActorrtError):  # The cluster has ended.
            while True:
                nodes = await self._session.head.request(m.Inspect(nodes_only=True))
                self._nodes = {node["id"]: node for node in nodes}
                self._addresses.update((node["id"], node["address"]) for node in nodes)
                self._has_nodes.set()
                for node_id in self._clients.keys() - self._live(set(self._clients)):
                    self._clients.pop(node_id).close(ActorrtError(f"Node {node_id} has died."))
                await asyncio.sleep(_LOOK_S)
        self._has_nodes.set()

    def _live(self, node_ids: set[str]) -> list[str]:
        return sorted(it for it in node_ids if it not in self._nodes or self._nodes[it]["alive"])

    def _client(self, node_id: str) -> Client:
        client = self._clients.get(node_id)
        if client is None or client.failure:
            home = self._session.node
            address = home.address if node_id == home.id else self._addresses[node_id]
            client = self._clients[node_id] = Client(address, self._session.token, node_service(node_id), 0)
            client.connect()
        return client

    async def _ask(self, node_id: str, question: Message) -> Any:
        return await self._client(node_id).request(question)

    async def _holders_of(self, key: int) -> list[str]:
        if key not in self._holders:  # Its states are from an earlier controller.
            await self._has_nodes.wait()
            self._holders.setdefault(key, set()).update(self._nodes)
        return self._live(self._holders[key])

    async def _drop_once_known(self, key: int, order: m.DropStates) -> None:
        for node_id in await self._holders_of(key):
            self._client(node_id).ask(order)

    async def _search(self, key: int, state_id: str) -> dict[int, list[Place]]:
        origins = self._origins.get(key, (0, ()))[1]
        node_ids = sorted(await self._holders_of(key), key=lambda node_id: node_id not in origins)
        asked = (self._ask(node_id, m.ListState(state_id)) for node_id in node_ids)
        places = defaultdict(list)
        for node_id, listed in zip(
            node_ids, await asyncio.gather(*asked, return_exceptions=True), strict=True
        ):
            for part in () if isinstance(listed, BaseException) else (m.HoldState(*it) for it in listed):
                rank = int(part.part_id.removeprefix(state_id).rstrip("/"))
                places[rank].append(Place(node_id, self._addresses[node_id], part))
        return dict(places)

    async def _copy_from(self, key: int, state_id: str, origin: str, origins: list[str]) -> bool:
        """To the next node in a ring: on another host if possible, and then one that has ranks too."""
        host = self._nodes.get(origin, {}).get("hostname")
        others = [node for node in self._nodes.values() if node["state"] == "alive" and node["id"] != origin]
        others.sort(
            key=lambda it: (it["hostname"] == host, it["id"] not in origins, it["id"] < origin, it["id"])
        )
        for node in others[:2]:
            if key not in self._holders:  # All of its states have been dropped.
                break
            self._holders[key].add(node["id"])
            try:
                await self._ask(node["id"], m.CopyState(state_id, origin, self._addresses[origin]))
                return True
            except MemoryError as error:
                if not self._has_told:
                    self._has_told = True
                    self._on_notice(
                        f"Node {node['id']} cannot hold a second copy of the run's state. {error}"
                    )
            except ActorrtError:
                pass
        return False

    async def _distinct(self, places: dict[int, Place]) -> list[int]:
        """The lowest rank, and those whose part differs from its, as none does under DDP."""
        first, *alike = places
        alike = [rank for rank in alike if places[rank].part[-2:] == places[first].part[-2:]]
        for size in (_SAMPLE_BYTES, _ALL):
            if alike:
                asked = (
                    self._ask(places[it].node_id, m.DigestState(places[it].part.part_id, size))
                    for it in (first, *alike)
                )
                own, *others = await asyncio.gather(*asked, return_exceptions=True)
                alike = [
                    rank
                    for rank, digest in zip(alike, others, strict=True)
                    if isinstance(own, bytes) and digest == own
                ]
        return sorted(places.keys() - alike)

    async def _write_part(
        self, key: int, state_id: str, rank: int, places: list[Place], shard: str, name: str
    ) -> None:
        """Have a node write it or, if that lacks the folder or has it by another name, write it here."""
        tried: set[str] = set()
        while place := next((place for place in places if place.node_id not in tried), None):
            tried.add(place.node_id)
            try:
                is_direct = not is_url(shard) and place.part.file_name == name
                answer = is_direct and await self._ask(
                    place.node_id, m.WriteState(place.part.part_id, shard, self._nonce)
                )
                if isinstance(answer, list):
                    raise OSError(*answer)
                if not answer:
                    async with self._relays:
                        await self._relay(place, shard, name)
                return
            except ActorrtError:  # The copy on a second node may have been made since.
                places = (await self.find(key, state_id)).get(rank, [])
        raise ObjectLost(state_id)

    async def _relay(self, place: Place, shard: str, name: str) -> None:
        part_id, _, _, _, size = place.part
        if not is_url(shard):
            os.makedirs(shard, exist_ok=True)
        with tempfile.TemporaryFile() if is_url(shard) else open(f"{shard}/{name}", "wb") as file:
            await read_in_chunks(
                self._client(place.node_id), part_id, size, lambda at, data: write_at(file.fileno(), data, at)
            )
            if is_url(shard):
                from actorrt.storage.checkpoint.remote_checkpoints import add_to_shard

                copy = Descriptor(os.dup(file.fileno()))  # The thread may outlast this task.
                await self._on_thread(
                    lambda: add_to_shard(shard, name, linux.descriptor_path(os.getpid(), copy.fd))
                )
