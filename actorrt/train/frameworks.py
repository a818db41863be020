"""What the callbacks for Lightning and Hugging Face share."""

import warnings

from actorrt.actors.context import context
from actorrt.gang.reporting import get_checkpoint


def check_world_size(world_size: int, remedy: str) -> None:
    """Both frameworks would otherwise train a separate model in each rank, and say nothing."""
    if (ranks := context().world_size) > 1 and world_size != ranks:
        raise ValueError(f"This run has {ranks} ranks, but the Trainer is set up for {world_size}. {remedy}")


def warn_unless_resumed(step: int, remedy: str) -> None:
    if step == 0 and (saved := get_checkpoint()) and saved.metrics.get("step"):
        warnings.warn(f"The Trainer starts at step 0, and not from {saved}. {remedy}", stacklevel=2)
