"""The error of a training run."""

from typing import TYPE_CHECKING

from actorrt.errors import ActorrtError

if TYPE_CHECKING:
    from actorrt.train.result import Result


class TrainError(ActorrtError):
    """A training run cannot start, go on, or be read.

    If a rank is the cause, `rank` and `node_id` name it, and `__cause__` is what it raised. `result` has
    what a run that failed had reported by then.
    """

    rank: int | None = None
    node_id: str | None = None
    result: "Result | None" = None
