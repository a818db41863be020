"""The error of a training run."""

from typing import Any

from actorrt.errors import ActorrtError


class TrainError(ActorrtError):
    """A training run cannot start, go on, or be read.

    If a rank is the cause, `rank` and `node_id` name it, and `__cause__` is what it raised. `result` has
    what a run that failed had reported by then.
    """

    rank: int | None = None
    node_id: str | None = None
    result: Any = None  # A `train.Result`, whose module imports this one.
