"""Ray Train's `TorchTrainer`, on its defaults."""

import tempfile
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

from ray import train
from ray.train.torch import TorchTrainer

from benchmarks.harness.contract import CORES
from benchmarks.systems.base import RankApi, TrainOutcome, TrainSystem
from benchmarks.systems.ray_cluster import ray_cluster
from benchmarks.usercode.notes import Notes


class _Recorder(train.UserCallback):
    """Ray Train's result holds only the reports that came with a checkpoint."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes

    def after_report(self, run_context: Any, metrics: list[dict[str, float]], checkpoint: Any) -> None:
        self._notes.add("reports", number=metrics[0]["number"])


class RayTraining(TrainSystem):
    def running(self) -> AbstractAsyncContextManager[object]:
        return ray_cluster()

    async def run(self, fit: Callable[[RankApi], None], *, max_failures: int = 0) -> TrainOutcome:
        def report(metrics: dict[str, float], folder: Path | None) -> None:
            train.report(metrics, checkpoint=folder and train.Checkpoint.from_directory(folder))

        def get_checkpoint() -> Path | None:
            checkpoint = train.get_checkpoint()
            return checkpoint and Path(checkpoint.path)

        notes = Notes(tempfile.mkdtemp())
        result = TorchTrainer(
            lambda: fit(RankApi(report, lambda: Path(tempfile.mkdtemp()), get_checkpoint)),
            scaling_config=train.ScalingConfig(num_workers=CORES),
            run_config=train.RunConfig(
                failure_config=train.FailureConfig(max_failures=max_failures), callbacks=[_Recorder(notes)]
            ),
        ).fit()
        numbers = [note["number"] for note in notes.read("reports")]
        return TrainOutcome(numbers, result.checkpoint and Path(result.checkpoint.path))
