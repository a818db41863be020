"""A local Ray cluster, for its actors and its sweeps."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import ray

from benchmarks.harness.contract import CORES


@asynccontextmanager
async def ray_cluster() -> AsyncIterator[None]:
    ray.init(num_cpus=CORES, include_dashboard=False)
    try:
        yield
    finally:
        ray.shutdown()
