"""actorrt's actors, on a private cluster."""

from contextlib import AbstractAsyncContextManager
from typing import Any

import actorrt
from benchmarks.harness.contract import CORES
from benchmarks.systems.base import ActorSystem
from benchmarks.usercode.probe import Probe


class ActorrtActors(ActorSystem):
    def running(self) -> AbstractAsyncContextManager[object]:
        return actorrt.init(num_cpus=CORES)

    async def spawn(self, *, restarts: int = 0) -> Any:
        return await actorrt.options(max_restarts=restarts, max_retries=restarts).spawn(Probe)

    async def kill(self, actor: Any) -> None:
        await actorrt.kill(actor)
