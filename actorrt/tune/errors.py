"""The errors of a sweep."""

from actorrt.errors import ActorrtError


class TuneError(ActorrtError):
    """A sweep could not start, continue or be read, or it has no best trial."""


class GaveUp(TuneError):
    """A trial's failure has ended the sweep. The paragraphs are the reason, that failure, and advice."""
