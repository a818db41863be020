"""actorrt's `train.Replica`, on a private cluster."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

import actorrt
from actorrt import train
from benchmarks.harness.contract import CORES
from benchmarks.systems.base import GROUPS, ReplicaApi, ReplicaSystem, Trainer


class ActorrtReplicas(ReplicaSystem):
    def running(self) -> AbstractAsyncContextManager[object]:
        return actorrt.init(num_cpus=CORES)

    async def run(self, fit: Callable[[ReplicaApi], None], *, groups_min: int, max_failures: int = 0) -> None:
        await train.run(
            lambda config: fit(ReplicaApi(actorrt.context().replica_group, _ReplicaTrainer)),
            {},
            num_workers=1,
            replica_groups=GROUPS,
            min_replica_groups=groups_min,
            backend="torch",
            max_failures=max_failures,
            progress=False,
        )


class _ReplicaTrainer(Trainer):
    def __init__(self, model: Any, optimizer: Any) -> None:
        self._replica = train.Replica(model, optimizer)

    @property
    def step(self) -> int:
        return self._replica.step

    def train(self, compute: Callable[[int, int], None]) -> list[int]:
        for part in self._replica.parts(GROUPS):
            compute(self._replica.step, part)
        return list(range(GROUPS)) if self._replica.commit() else []
