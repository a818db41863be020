"""Ray's remote functions, read with the blocking `ray.get` as most Ray programs do."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

import ray

from benchmarks.systems.base import TaskSystem
from benchmarks.systems.ray_cluster import ray_cluster


class RayTasks(TaskSystem):
    def running(self) -> AbstractAsyncContextManager[object]:
        return ray_cluster()

    def remote(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return ray.remote(function).remote

    async def result(self, task: Any) -> Any:
        return ray.get(task)

    async def results(self, tasks: list[Any]) -> list[Any]:
        return ray.get(tasks)
