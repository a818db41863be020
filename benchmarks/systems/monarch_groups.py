"""Monarch's actor meshes, with a process for each member on this host."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from monarch.actor import Actor, endpoint, shutdown_context, this_host

from benchmarks.systems.base import CallEveryMember, GroupSystem
from benchmarks.usercode.probe import Probe


class MonarchProbe(Actor):
    echo = endpoint(Probe.echo)
    pid = endpoint(Probe.pid)
    read = endpoint(Probe.read)


class MonarchGroups(GroupSystem):
    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await shutdown_context()

    async def spawn_group(self, size: int) -> CallEveryMember:
        mesh = this_host().spawn_procs(per_host={"members": size}).spawn("probe", MonarchProbe)

        async def call(method: str, *args: Any) -> list[Any]:
            return list((await getattr(mesh, method).call(*args)).values())

        return call
