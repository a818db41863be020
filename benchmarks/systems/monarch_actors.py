"""Monarch's actors, each in a mesh of one process on this host."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from monarch.actor import Actor, endpoint, shutdown_context, this_host

from benchmarks.systems.base import ActorSystem
from benchmarks.usercode.probe import Probe


class MonarchProbe(Actor):
    echo = endpoint(Probe.echo)
    pid = endpoint(Probe.pid)
    read = endpoint(Probe.read)


class MonarchActors(ActorSystem):
    """An actor's handle here is its process mesh and its actor mesh."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await shutdown_context()

    async def spawn(self, *, restarts: int = 0) -> Any:
        processes = this_host().spawn_procs()
        return processes, processes.spawn("probe", MonarchProbe)

    async def kill(self, actor: Any) -> None:
        await actor[0].stop()

    def method(self, actor: Any, name: str) -> Callable[..., Any]:
        return getattr(actor[1], name).call_one
