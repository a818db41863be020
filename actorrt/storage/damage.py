"""Naming the folder whose stored records or settings make no sense, though their files are whole."""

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
    """For code that only interprets what was stored, and runs none of the user's."""
    try:
        yield
    except _SYMPTOMS as cause:
        shown = f"{type(cause).__name__}: {cause}"[:_CAUSE_CHARS_MAX]
        raise error(f"{what} is damaged ({shown}). Restore it from a copy.") from cause
