"""Named tuples that travel as msgpack arrays, led by the name of their class."""

import reprlib
from collections.abc import Sequence
from typing import Any, TypeVar

Message = tuple[Any, ...]
_Kind = TypeVar("_Kind", bound=type[Message])


class UnknownMessage(ValueError):
    """Its name or its number of fields is wrong."""


def encode(message: Message) -> list[Any]:
    return [type(message).__name__, *message]


class MessageTypes:
    """Use an instance as a class decorator. A field added later needs a default."""

    def __init__(self) -> None:
        self._kinds: dict[str, Any] = {}

    def __call__(self, kind: _Kind) -> _Kind:
        self._kinds[kind.__name__] = kind
        return kind

    def decode(self, fields: Sequence[Any]) -> Message:
        try:
            message: Message = self._kinds[fields[0]](*fields[1:])
        except (LookupError, TypeError):
            raise UnknownMessage(f"{reprlib.repr(fields)} is no message that this actorrt knows") from None
        return message
