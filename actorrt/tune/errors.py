"""The error of a sweep."""

from actorrt.errors import ActorrtError

RETRY_ADVICE = "To go on after a fix, run it with that name and storage, and retry_errored=True."


class TuneError(ActorrtError):
    """A sweep cannot start, go on, be read, or name a best trial."""
