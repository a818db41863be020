"""The error of a training run."""

from typing import Any

from actorrt.errors import ActorrtError


class TrainError(ActorrtError):
    """A training run failed, or could not be started or read.

    If a rank raised an exception, that exception is `__cause__`.

    Attributes:
        rank: The rank that failed first, or None.
        node_id: The id of that rank's node, or None.
        result: A `Result` with what the run had reported before it failed, or None.
    """

    rank: int | None = None
    node_id: str | None = None
    result: Any = None  # A `train.Result`, whose module imports this one.
