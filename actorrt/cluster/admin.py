"""Inspects a cluster without joining it as a session, and waits for a new node to join."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

from actorrt.cluster.keeper_config import start_keeper
from actorrt.cluster.keeper_process import KeeperProcess
from actorrt.errors import ActorrtError
from actorrt.node.setup import NodeSetup
from actorrt.wire import messages as m
from actorrt.wire.client import Client
from actorrt.wire.codec import Message
from actorrt.wire.schemas import HEAD_SERVICE, new_id

START_S_MAX = 60.0
_ANSWER_S_MAX = 30.0
_POLL_S = 0.01


class Observer(Client):
    """A connection to the head that owns no actors."""

    def __init__(self, address: str, token: bytes, wait_s: float = 0) -> None:
        """`wait_s` is how long the head may take to come up."""
        super().__init__(address, token, HEAD_SERVICE, wait_s or _ANSWER_S_MAX)
        self.waits_for_first = bool(wait_s)
        self._answer_s_max = wait_s + _ANSWER_S_MAX
        self._id = new_id()
        self.keeper: KeeperProcess | None = None

    def greeting(self) -> list[Message]:
        return [m.Hello(m.VERSIONS, self._id, None, self.was_connected)]

    def on_message(self, message: Message) -> None:
        """Ignore updates, which are meant for sessions."""

    def explain(self, cause: Exception | None) -> Exception:
        if self.keeper and (reports := self.keeper.crash_reports()):
            return ActorrtError(f"The head at {self.address} has ended.{reports}")
        return super().explain(cause)

    async def inspect(self, *, nodes_only: bool) -> Any:
        try:
            async with asyncio.timeout(self._answer_s_max):
                return await self.request(m.Inspect(nodes_only))
        except TimeoutError:
            raise self.explain(TimeoutError(f"no answer in {self._answer_s_max:g} s")) from None

    async def live_nodes(self) -> list[dict[str, Any]]:
        return [node for node in await self.inspect(nodes_only=True) if node["alive"]]

    async def wait_for_node(self, node_id: str, reached: Callable[[dict[str, Any]], bool]) -> dict[str, Any]:
        delay_s = _POLL_S
        while True:
            nodes: list[dict[str, Any]] = await self.inspect(nodes_only=True)
            if found := [node for node in nodes if node["id"] == node_id and reached(node)]:
                return found[0]
            await asyncio.sleep(delay_s := min(delay_s * 1.05, 0.5))


@contextlib.asynccontextmanager
async def observing(
    address: str, token: bytes, *, wait_s: float = 0, keeper: KeeperProcess | None = None
) -> AsyncIterator[Observer]:
    """Connect an observer for the block. `keeper` is the head's, if this process has started it."""
    observer = Observer(address, token, wait_s)
    observer.keeper = keeper
    observer.connect()
    try:
        yield observer
    finally:
        observer.close(ActorrtError("The connection to the head was closed."))


async def reach_head(address: str, token: bytes, wait_s: float = 0) -> str:
    """Return this host's address on the route to a head. Raises if the head is absent or refuses it."""
    async with observing(address, token, wait_s=wait_s) as observer:
        await observer.inspect(nodes_only=True)
        assert observer.connection is not None
        return observer.connection.own_host()


@contextlib.asynccontextmanager
async def running_node(
    observer: Observer, token: bytes, node: NodeSetup, log: str
) -> AsyncIterator[KeeperProcess]:
    """Run a node for the length of the block, which begins once it has joined."""
    keeper = start_keeper(token, node=node)
    await wait_until_joined(observer, keeper, log)
    try:
        yield keeper
    finally:
        await keeper.stop()


async def wait_until_joined(observer: Observer, keeper: KeeperProcess, log: str) -> dict[str, Any]:
    """Wait for a keeper's node, and return it as the head lists it. On failure the keeper is stopped."""
    joined = asyncio.ensure_future(observer.wait_for_node(keeper.node_id, lambda node: node["alive"]))
    ended = asyncio.ensure_future(keeper.wait())
    try:
        await asyncio.wait([joined, ended], timeout=START_S_MAX, return_when=asyncio.FIRST_COMPLETED)
        if not ended.done() and not joined.done():
            raise ActorrtError(f"The node did not join in {START_S_MAX:g} s. Its errors are in {log}.")
        if ended.done() or (joined.exception() and keeper.crash_reports()):
            raise ActorrtError(f"The node stopped as it started.{keeper.crash_reports()}")
        return joined.result()
    except BaseException:
        await keeper.stop()
        raise
    finally:
        joined.cancel()
        ended.cancel()
        await asyncio.gather(joined, ended, return_exceptions=True)
