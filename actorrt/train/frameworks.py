"""What the callbacks for Lightning and Hugging Face share."""

import warnings

from actorrt.actors.context import context
from actorrt.gang.reporting import has_asked_for_checkpoint, restored_checkpoint


def check_world_size(world_size: int, remedy: str) -> None:
    """Both frameworks would otherwise train a separate model in each rank, and say nothing."""
    if (ranks := context().world_size) > 1 and world_size != ranks:
        raise ValueError(f"This run has {ranks} ranks, but the Trainer is set up for {world_size}. {remedy}")


def check_resumed(step: int, remedy: str) -> None:
    """A new model would otherwise continue the old one's history, and push out its checkpoints."""
    if step == 0 and (saved := restored_checkpoint()) and saved.metrics.get("step"):
        message = f"The Trainer starts at step 0, and not from {saved}. {remedy}"
        if not has_asked_for_checkpoint():
            raise ValueError(message)
        warnings.warn(message, stacklevel=2)  # The function may have loaded the weights itself.
