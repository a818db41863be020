"""The arguments of a group's call: pickled once for all members, and copied once to each node."""

import asyncio
import concurrent.futures
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from actorrt.actors import call_protocol
from actorrt.actors.call_protocol import Encoded
from actorrt.actors.client import session
from actorrt.actors.client.arguments import resolve
from actorrt.actors.client.objects import ByValue, ObjectRef, put, put_now
from actorrt.actors.futures import AnyLoopFuture
from actorrt.actors.serialization.definitions import Call
from actorrt.groups.pickled import Pickled
from actorrt.wire.broadcast import Broadcast
from actorrt.wire.shared_memory import SHARED_BYTES_MIN

Values = tuple[Any, ...]


class Scatter:
    def __init__(self, items: Sequence[Any]) -> None:
        self._items = items

    def items_for(self, size: int) -> Sequence[Any]:
        if len(self._items) != size:
            raise ValueError(
                f"scatter() has {len(self._items)} items for a group of {size}. Give one for each member."
            )
        return self._items

    def __reduce__(self) -> Any:
        raise TypeError("scatter() must be a whole argument of a group's call")


def scatter(values: Iterable[Any]) -> Any:
    """Mark an argument of a group's call or constructor, so that each member gets its own item of it.

    Args:
        values: One item for each member, in rank order. It may also be a call of another group. Each result
            then goes to the member with the same index, and a large one does not pass through the caller.

    Example:
        ```python
        class Summer:
            def total(self, shard):
                return sum(shard)

        async with actorrt.init():
            group = await actorrt.spawn_group(2, Summer)
            assert await group.total(actorrt.scatter([[1, 2], [3, 4]])) == [3, 7]
        ```
    """
    if isinstance(values, AnyLoopFuture) and hasattr(values, "pass_on"):
        return Scatter(values.pass_on())
    if isinstance(values, str | bytes | Mapping | set | asyncio.Future) or not isinstance(values, Iterable):
        raise TypeError(f"scatter() takes a list with one item for each member, not {values!r:.200}.")
    return Scatter(list(values))


def for_members(values: Values, size: int, *, all_on_this_node: bool) -> list[Values]:
    """Each member's values, ready for its sender. On failure see `pickling.unpicklable`.

    All are pickled before any is sent, so that a bad argument reaches no member.
    """
    has_calls = any(isinstance(value, AnyLoopFuture) for value in values)
    if all_on_this_node and not has_calls and not any(type(value) is Scatter for value in values):
        return [_encoded(values, receivers=size)] * size
    common = _with_stand_ins(values) if size > 1 else values
    columns = [_together(it.items_for(size)) if type(it) is Scatter else [it] * size for it in common]
    rows = list(zip(*columns, strict=True)) or [()] * size
    return [row if any(isinstance(it, AnyLoopFuture) for it in row) else _encoded(row) for row in rows]


def _together(items: Sequence[Any]) -> Sequence[Any]:
    """If some items are calls, have each wait for all. If one fails, no member's call is then sent."""
    calls = tuple(it for it in items if isinstance(it, AnyLoopFuture))
    if not calls:
        return items
    waiting = [AnyLoopFuture[Any]() for _ in items]

    def on_ready(values: Values | None, error: BaseException | None) -> None:
        for index, future in enumerate(waiting):
            future.finish(values and values[index], error)

    for future in waiting:
        future.parts = calls
    resolve(tuple(items), on_ready)
    return waiting


def _encoded(values: Values, receivers: int = 1) -> Values:
    payload, buffers = call_protocol.encode(values)
    if type(payload) is tuple:
        return values
    if buffers and receivers > 1:
        buffers = Broadcast.of(buffers) or buffers
    return Encoded((payload, buffers)), *values[1:]


def _with_stand_ins(values: Values) -> Values:
    """Replace what all members get by something that is cheap to pickle, and unpickles as the same."""
    stand_ins = [_SharedResult(it) if isinstance(it, AnyLoopFuture) else it for it in values]
    common = {
        index: it
        for index, it in enumerate(values)
        if not (isinstance(it, Scatter | AnyLoopFuture) or call_protocol.is_plain(it))
    }
    if common:  # In one pickle, so that values which share parts go on doing so.
        pickled = Pickled.of(common)
        is_large = pickled.size_bytes >= SHARED_BYTES_MIN
        loaded = Call(Pickled.load, ByValue(put_now(pickled)) if is_large else pickled)
        for index in common:
            stand_ins[index] = Call(operator.getitem, loaded, index)
    return tuple(stand_ins)


class _SharedResult(AnyLoopFuture[Any]):
    """The stand-in for the result of a call that is an argument."""

    def __init__(self, call: AnyLoopFuture[Any]) -> None:
        super().__init__()
        self.parts = (call,)
        resolve((call,), self._on_result)

    def _on_result(self, values: Values | None, error: BaseException | None) -> None:
        """A result that is still on its node pickles small, and each member's node fetches it from there."""
        value = values and values[0]
        try:
            if error or call_protocol.is_plain(value):
                self.finish(value, error)
            elif (pickled := Pickled.of(value)).size_bytes < SHARED_BYTES_MIN:
                self.finish(Call(Pickled.load, pickled), None)
            else:  # A listener must not block.
                storing = asyncio.run_coroutine_threadsafe(put(pickled), session.current().loop)
                storing.add_done_callback(self._on_stored)
        except Exception as cause:
            self.finish(None, cause)

    def _on_stored(self, storing: concurrent.futures.Future[ObjectRef[Pickled]]) -> None:
        try:
            self.finish(Call(Pickled.load, ByValue(storing.result())), None)
        except Exception as error:
            self.finish(None, error)
