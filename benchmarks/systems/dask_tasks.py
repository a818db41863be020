"""Dask's futures, on one worker process for each core, through the asynchronous client."""

import functools
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from distributed import Client, LocalCluster

from benchmarks.harness.contract import CORES
from benchmarks.systems.base import TaskSystem


class DaskTasks(TaskSystem):
    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with (
            LocalCluster(
                n_workers=CORES, threads_per_worker=1, dashboard_address=None, asynchronous=True
            ) as cluster,
            Client(cluster, asynchronous=True) as self._client,
        ):
            yield

    def remote(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return functools.partial(self._client.submit, function, pure=False)
