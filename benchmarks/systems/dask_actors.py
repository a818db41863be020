"""Dask's actors, on one worker process, through the asynchronous client.

Dask's actors share workers and are not restarted, so it takes no part in `spawn` and `restart`.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from distributed import Client, LocalCluster

from benchmarks.systems.base import ActorSystem
from benchmarks.usercode.probe import Probe


class DaskActors(ActorSystem):
    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with (
            LocalCluster(n_workers=1, dashboard_address=None, asynchronous=True) as cluster,
            Client(cluster, asynchronous=True) as self._client,
        ):
            yield

    async def spawn(self, *, restarts: int = 0) -> Any:
        return await self._client.submit(Probe, actor=True)
