"""actorrt's groups, on a private cluster."""

from contextlib import AbstractAsyncContextManager

import actorrt
from benchmarks.harness.contract import CORES
from benchmarks.systems.base import CallEveryMember, GroupSystem
from benchmarks.usercode.probe import Probe


class ActorrtGroups(GroupSystem):
    def running(self) -> AbstractAsyncContextManager[object]:
        return actorrt.init(num_cpus=CORES)

    async def spawn_group(self, size: int) -> CallEveryMember:
        group = await actorrt.spawn_group(size, Probe)
        return lambda method, *args: getattr(group, method)(*args)
