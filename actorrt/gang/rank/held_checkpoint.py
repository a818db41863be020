"""The checkpoint of a restarted rank whose state is still in a node's memory."""

import asyncio
import contextlib
import copy
import os
from collections.abc import Callable
from functools import cached_property
from typing import Any

from actorrt._util import linux
from actorrt._util.descriptors import Descriptor, write_at
from actorrt.actors.client import session
from actorrt.errors import ActorrtError
from actorrt.gang.messages import HeldState, part_id
from actorrt.resources.meters import check_free_memory
from actorrt.storage.checkpoint import Checkpoint
from actorrt.storage.checkpoint.state import file
from actorrt.wire import messages as m
from actorrt.wire.client import Client
from actorrt.wire.schemas import node_service
from actorrt.wire.value_chunks import read_in_chunks

_PATIENCE_S = 1.0  # Storage has the state too, or soon will.

Part = tuple[m.HoldState, Descriptor]


class HeldCheckpoint(Checkpoint):
    """`load` maps the state from memory. Any use as a folder waits until the state is on storage."""

    def __init__(self, stored: Checkpoint, state: HeldState, rank: int, ask: Callable[..., Any]) -> None:
        super().__init__(str(stored), metrics=stored.metrics)
        self.for_rank: Callable[[Checkpoint], Checkpoint] = lambda stored: stored
        self._state_id = state.id
        self._rank = rank if rank in state.savers else state.savers[0]
        self._ask = ask

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process can read only what is stored."""
        return copy.copy, (self._stored,)

    @cached_property
    def _stored(self) -> Checkpoint:
        self._ask("restored")
        return self.for_rank(Checkpoint(self._path, metrics=self.metrics))

    def _fetch(self, part: str) -> str:
        return self._stored._fetch(part)

    def _read_all_states(self) -> list[Any]:
        return self._stored._read_all_states()

    def _read_own_state(self) -> Any:
        if (part := self._find()) is None:
            return self._stored._read_own_state()
        return file.read(linux.descriptor_path(os.getpid(), part[1].fd), mapped=True)

    def _find(self) -> Part | None:
        loop = session.current().loop
        with contextlib.suppress(ActorrtError):
            here = _open_here(part_id(self._state_id, self._rank))
            return asyncio.run_coroutine_threadsafe(here, loop).result()
        for node_id, address, fields in self._ask("find", self._state_id, self._rank):
            with contextlib.suppress(ActorrtError, MemoryError):
                download = _download(node_id, address, m.HoldState(*fields))
                return asyncio.run_coroutine_threadsafe(download, loop).result()
        return None


async def _open_here(wanted: str) -> Part:
    current = session.current()
    for part in (m.HoldState(*fields) for fields in await current.ask_node(m.ListState(wanted))):
        fetch = m.FetchObject(part.part_id, part.owner, part.size, current.node.id, None)
        return part, await current.ask_node(fetch, convert=lambda attached: Descriptor(attached[0]))
    raise ActorrtError("This node does not have it.")


async def _download(node_id: str, address: str, part: m.HoldState) -> Part:
    check_free_memory(part.size, "a state")
    memory = Descriptor(linux.create_shared_memory(0))
    node = Client(address, session.current().token, node_service(node_id), _PATIENCE_S)
    node.connect()
    try:
        await read_in_chunks(node, part.part_id, part.size, lambda at, data: write_at(memory.fd, data, at))
    finally:
        node.close(ActorrtError("it is no longer needed"))
    return part, memory
