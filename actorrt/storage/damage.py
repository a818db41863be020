"""Turns an error from interpreting stored records or settings into one that names the damaged file."""

import contextlib
from collections.abc import Callable, Iterator

_SYMPTOMS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)
_CAUSE_CHARS_MAX = 200


@contextlib.contextmanager
def damage_named(what: str, error: Callable[[str], Exception]) -> Iterator[None]:
    """Use this only around code that interprets what was stored, and runs none of the user's."""
    try:
        yield
    except _SYMPTOMS as cause:
        shown = f"{type(cause).__name__}: {cause}"[:_CAUSE_CHARS_MAX]
        raise error(f"{what} is damaged ({shown}). Restore it from a copy.") from cause
