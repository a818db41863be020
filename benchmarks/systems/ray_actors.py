"""Ray's actors, read with the blocking `ray.get` as most Ray programs do."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

import ray

from benchmarks.systems.base import ActorSystem
from benchmarks.systems.ray_cluster import ray_cluster
from benchmarks.usercode.probe import Probe

RemoteProbe = ray.remote(Probe)


class RayActors(ActorSystem):
    def running(self) -> AbstractAsyncContextManager[object]:
        return ray_cluster()

    async def spawn(self, *, restarts: int = 0) -> Any:
        return RemoteProbe.options(max_restarts=restarts, max_task_retries=restarts).remote()

    async def kill(self, actor: Any) -> None:
        ray.kill(actor)

    def method(self, actor: Any, name: str) -> Callable[..., Any]:
        return getattr(actor, name).remote

    async def reply(self, call: Any) -> Any:
        return ray.get(call)

    async def replies(self, calls: list[Any]) -> list[Any]:
        return ray.get(calls)
