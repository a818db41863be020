"""The error of a sweep."""

from actorrt.errors import ActorrtError

RETRY_ADVICE = "To go on after a fix, run it with that name and storage, and retry_errored=True."


class TuneError(ActorrtError):
    """A sweep cannot start, go on, be read, or name a best trial."""


def is_giving_up(error: BaseException | None) -> bool:
    """Then its paragraphs are the reason, a trial's failure, and the advice."""
    return isinstance(error, TuneError) and str(error).endswith(RETRY_ADVICE)
