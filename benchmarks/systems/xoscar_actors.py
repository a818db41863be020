"""xoscar's actors, each in a sub-pool (a process) of its own."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import xoscar
from xoscar.backends.allocate_strategy import AddressSpecified

from benchmarks.systems.base import ActorSystem
from benchmarks.usercode.probe import Probe

_RETRY_PAUSE_S = 0.01


class XoscarProbe(Probe, xoscar.Actor):
    pass


class XoscarActors(ActorSystem):
    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._pool = await xoscar.create_actor_pool("127.0.0.1", n_process=0, auto_recover="actor")
        async with self._pool:
            yield

    async def spawn(self, *, restarts: int = 0) -> Any:
        # Only an actor that was placed through the main pool is recovered by it.
        place = AddressSpecified(await self._pool.append_sub_pool())
        return await xoscar.create_actor(
            XoscarProbe, address=self._pool.external_address, allocate_strategy=place
        )

    async def kill(self, actor: Any) -> None:
        await self._pool.remove_sub_pool(actor.address, force=True)

    async def replies(self, calls: list[Any]) -> list[Any]:
        return await asyncio.gather(*calls)  # Its calls are coroutines: they are not sent until they run.

    async def pid_once_restarted(self, actor: Any) -> int:
        while True:
            try:
                return await self.pid_of(actor)
            except (xoscar.ServerClosed, xoscar.ActorNotExist, OSError):
                await asyncio.sleep(_RETRY_PAUSE_S)
