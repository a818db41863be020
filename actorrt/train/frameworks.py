"""What the callbacks for Lightning and Hugging Face share."""

from actorrt.actors.client.context import context
from actorrt.gang.rank.reporting import get_checkpoint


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
