"""actorrt's training, on a private cluster."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path

import actorrt
from actorrt import train
from benchmarks.harness.contract import CORES
from benchmarks.systems.base import RankApi, TrainOutcome, TrainSystem


class ActorrtTraining(TrainSystem):
    def running(self) -> AbstractAsyncContextManager[object]:
        return actorrt.init(num_cpus=CORES)

    async def run(self, fit: Callable[[RankApi], None], *, max_failures: int = 0) -> TrainOutcome:
        def report(metrics: dict[str, float], folder: Path | None) -> None:
            actorrt.report(metrics, checkpoint=folder)

        def get_checkpoint() -> Path | None:
            checkpoint = actorrt.get_checkpoint()
            return checkpoint and checkpoint.local()

        result = await train.run(
            lambda config: fit(RankApi(report, actorrt.new_checkpoint, get_checkpoint)),
            {},
            num_workers=CORES,
            backend="torch",
            max_failures=max_failures,
            progress=False,
        )
        numbers = [metrics["number"] for metrics in result.history]
        return TrainOutcome(numbers, result.checkpoint and result.checkpoint.local())
