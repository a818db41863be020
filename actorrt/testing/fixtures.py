"""Fixtures for pytest with pytest-asyncio. Import them into a `conftest.py`."""

from collections.abc import AsyncIterator

import pytest_asyncio

from actorrt.actors.client.lifecycle import init
from actorrt.testing.local_cluster import Cluster

__all__ = ["actorrt_cluster", "actorrt_session"]


@pytest_asyncio.fixture
async def actorrt_cluster() -> AsyncIterator[Cluster]:
    """A cluster with no nodes yet. `actorrt.init()` joins it."""
    async with Cluster() as cluster:
        yield cluster


@pytest_asyncio.fixture
async def actorrt_session() -> AsyncIterator[Cluster]:
    """A cluster with one node of four CPUs, which this process has joined."""
    async with Cluster() as cluster:
        await cluster.add_node(num_cpus=4, num_gpus=0)
        async with init():
            yield cluster
