"""What the callbacks for Lightning and Hugging Face share."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from actorrt.actors.client.context import context
from actorrt.gang.rank.reporting import get_checkpoint
from actorrt.train.optimizer_settings import OptimizerSettings

_FILE_NAME = "optimizer_settings.json"


def check_world_size(world_size: int, remedy: str) -> None:
    """Refuse a Trainer that would train a separate model in each rank."""
    if (ranks := context().world_size) > 1 and world_size != ranks:
        raise ValueError(f"This run has {ranks} ranks, but the Trainer is set up for {world_size}. {remedy}")


def check_resumed(step: int, remedy: str) -> None:
    """Refuse a new model, which would continue the old one's history and push out its checkpoints."""
    if step == 0 and (saved := get_checkpoint()) and saved.metrics.get("step"):
        raise ValueError(
            f"The Trainer starts at step 0, and not from {saved}. {remedy} "
            "If you load the weights yourself, use ReportCallback(require_resume=False)."
        )


def save_settings(settings: OptimizerSettings, folder: Path, optimizers: Sequence[Any]) -> None:
    if context().rank == 0:
        (folder / _FILE_NAME).write_text(json.dumps(settings.describe(optimizers)))


def apply_changed_settings(
    settings: OptimizerSettings, step: int, optimizers: Sequence[Any], schedulers: Sequence[Any]
) -> None:
    saved = get_checkpoint()
    if saved is not None and saved.metrics.get("step") == step and (file := saved / _FILE_NAME).exists():
        settings.apply_changes(json.loads(file.read_text()), optimizers, schedulers)
