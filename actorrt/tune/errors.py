"""The error of a sweep."""

from actorrt.errors import ActorrtError


class TuneError(ActorrtError):
    """A sweep cannot start, go on, be read, or name a best trial."""
