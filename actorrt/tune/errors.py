"""The errors of a sweep."""

from actorrt.errors import ActorrtError


class TuneError(ActorrtError):
    """A sweep cannot start, go on, be read, or name a best trial."""


class GaveUp(TuneError):
    """A trial's failure has ended the sweep. The paragraphs are the reason, that failure, and advice."""
