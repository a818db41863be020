"""The messages between a caller and an actor, which are bare arrays for speed.

    [CALL, id, method, keywords, payload]    the last len(keywords) values are keyword arguments
    [POST, id, method, values, last value]   a call with plain values and no result: see `replies.run_posts`
    [CANCEL, id]
    [FROM_NODE, node id]                     first, from a worker on another node
    [FROM_PROCESS, holder, owner]            first: for whom references are counted, and who owns results
    [AWAITS, method, bool]                   whether the caller was waiting for its last large result
    [CONSUMED, id, count]                    items of a stream that the caller has taken
    [RESULT, id, payload]   [ITEM, id, payload]   [ERROR, id, exception]   [DROPPED, id]
    [POSTED, count]                          so many more posts have run

A payload is a tuple of values: an array if msgpack carries them all faithfully, else a pickle, or
None when the pickle and its buffers come attached. If they hold references to shared values, it is their
`Enclosure` in place of None. An exception with such references has its enclosure as a last field.
"""

from collections.abc import Sequence
from typing import Any

from actorrt.actors.serialization import pickling
from actorrt.wire.frames import Buffer, pack
from actorrt.wire.memory import no_memory
from actorrt.wire.references import Enclosure, own_holder
from actorrt.wire.shared_memory import SHARED_BYTES_MIN

CALL, CANCEL, CONSUMED, RESULT, ITEM, ERROR, DROPPED, FROM_NODE, FROM_PROCESS, AWAITS = range(10)
POST, POSTED = range(10, 12)
HINTS = (FROM_PROCESS, AWAITS)  # What a caller tells about itself.

BATCH_MESSAGES_MAX = 100  # Longer batches would leave the other end idle.
REMOTE_RESULT_BYTES_MIN = 1 << 20  # From this size on, a result may stay on its node.
AWAITED_RESULT_BYTES_MAX = 32 << 20  # Below this, storing a result costs as much as sending it.
STREAM_ITEMS_MAX = 16
STREAM_BYTES_MAX = 8 << 20

_NoneType = type(None)


class Encoded(tuple[Any, Sequence[Buffer] | None]):
    """What `encode` gave earlier. As the first of a call's values, it stands for all of them."""


def is_plain(value: Any) -> bool:
    """Whether msgpack carries it faithfully. `encode` has its own copy of this test, to save a call."""
    if (kind := type(value)) is int:
        return bool(-(1 << 63) <= value < 1 << 64)
    return len(value) <= SHARED_BYTES_MIN if kind in (str, bytes) else kind in (float, _NoneType, bool)


def encode(values: tuple[Any, ...]) -> tuple[Any, Sequence[Buffer] | None]:
    """The payload, and the buffers to attach. On failure see `pickling.unpicklable`."""
    for value in values:
        kind = type(value)
        if kind is int:
            if not -(1 << 63) <= value < 1 << 64:
                break
        elif kind is str or kind is bytes:
            if len(value) > SHARED_BYTES_MIN:
                break
        elif not (kind is float or kind is _NoneType or kind is bool):
            break
    else:
        return values, None
    return values[0] if type(values[0]) is Encoded else encode_pickled(values)


def encode_pickled(values: object, inside: Enclosure | None = None) -> tuple[Any, Sequence[Buffer] | None]:
    """As `encode`, for anything that unpickles to a tuple of values.

    `inside` is the enclosure of an earlier pickle that is part of it.
    """
    holds = list(inside.holds) if inside else []
    buffers = pickling.dump_buffers(values, holds=holds)
    if holds:
        return Enclosure(holds), buffers
    return (buffers[0], None) if is_small(buffers) else (None, buffers)


def is_small(buffers: Sequence[Buffer]) -> bool:
    """Whether they are just a short pickle, which follows no later change of the values."""
    return len(buffers) == 1 and len(buffers[0]) < SHARED_BYTES_MIN


def decode(payload: Any, message: list[Any]) -> Sequence[Any]:
    """Return a payload's values.

    Attached buffers are taken off `message`, so that only the values keep them alive.
    """
    values: Sequence[Any] = payload
    try:
        if payload is None or type(payload) is Enclosure:
            values = pickling.load_buffers(message.pop())
        elif type(payload) is bytes:
            values = pickling.loads(payload)
    except MemoryError as error:
        raise no_memory("unpickle a message") from error
    return values


def fill_in(buffers: Sequence[Buffer], late: dict[int, Any]) -> tuple[Any, ...]:
    """Values that were pickled earlier, with those that came later put in their places."""
    return tuple(late.get(index, value) for index, value in enumerate(pickling.load_buffers(buffers)))


def fill_in_constructor(pickled: bytes, pickled_late: bytes) -> tuple[Any, ...]:
    """As `fill_in`, for a class and its arguments. The late values are keyed by position or by name."""
    cls, args, kwargs = pickling.loads(pickled)
    late = pickling.loads(pickled_late)
    args = tuple(late.get(index, value) for index, value in enumerate(args))
    return cls, args, {name: late.get(name, value) for name, value in kwargs.items()}


def introduction(owner: str | None) -> bytes:
    """What a caller says first. Without it, the values whose references it is sent are pinned.

    `owner` owns the large results that stay on the worker's node. With None, none does. That is for calls
    with retries, which have to outlast that node.
    """
    return pack((FROM_PROCESS, own_holder(), owner))


def named_arguments(callee: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[tuple[str, Any]]:
    named = [(f"{callee}'s args[{index}]", value) for index, value in enumerate(args)]
    return named + [(f"{callee}'s argument {name}", value) for name, value in kwargs.items()]
