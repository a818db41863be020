"""Monarch's actor meshes, with a process for each member on this host."""

from typing import Any

from monarch.actor import this_host

from benchmarks.systems.base import CallEveryMember, GroupSystem
from benchmarks.systems.monarch_actors import MonarchActors, MonarchProbe


class MonarchGroups(MonarchActors, GroupSystem):
    async def spawn_group(self, size: int) -> CallEveryMember:
        mesh = this_host().spawn_procs(per_host={"members": size}).spawn("probe", MonarchProbe)

        async def call(method: str, *args: Any) -> list[Any]:
            return list((await getattr(mesh, method).call(*args)).values())

        return call
