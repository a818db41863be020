"""Calls as arguments of other calls: each is replaced by its value."""

import asyncio
import functools
import itertools
import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from actorrt.actors import call_protocol
from actorrt.actors.client import unfetched_calls
from actorrt.actors.futures import AnyLoopFuture
from actorrt.actors.serialization import definitions, pickling
from actorrt.wire.frames import Buffer
from actorrt.wire.references import Enclosure, Hold

OnReady = Callable[[tuple[Any, ...] | None, BaseException | None], None]


def has_calls(values: Iterable[Any]) -> bool:
    return any(isinstance(value, AnyLoopFuture) for value in values)


def without_calls(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(None if isinstance(value, AnyLoopFuture) else value for value in values)


def resolve(values: tuple[Any, ...], on_ready: OnReady) -> None:
    """Call `on_ready` once: with each call replaced by its value, or with the first call's error.

    It runs as a listener of the last call to end, or of the first to fail, or now if they have. See
    `AnyLoopFuture.listen` for the locks that may be held then. A large result that is still on
    another node is given as a stand-in, which pickles as the value.
    """
    results = list(values)
    gaps = [index for index, value in enumerate(values) if isinstance(value, AnyLoopFuture)]
    # Unlike `+=`, these are safe when calls end on several threads.
    succeeded, failed = itertools.count(1), itertools.count(1)

    def on_end(index: int, ended: AnyLoopFuture[Any]) -> None:
        results[index], error = ended.outcome
        if error is not None:
            if next(failed) == 1:
                on_ready(None, error)
        elif next(succeeded) == len(gaps):
            on_ready(tuple(results), None)

    for index in gaps:
        unfetched_calls.listen_for_reply(values[index], functools.partial(on_end, index))
    if not gaps:
        on_ready(values, None)


class PartialPayload:
    """A call's arguments as they are now, with gaps for the values of the calls among them."""

    def __init__(self, values: tuple[Any, ...]) -> None:
        self._gaps = [index for index, value in enumerate(values) if isinstance(value, AnyLoopFuture)]
        self.calls = tuple(values[index] for index in self._gaps)
        payload, buffers = call_protocol.encode(without_calls(values))
        self._plain: tuple[Any, ...] = ()  # Such values cannot change, so they need no copy.
        self._pickled: list[bytearray] = []
        self._enclosure = payload if type(payload) is Enclosure else None
        if type(payload) is tuple:
            self._plain = payload
        else:
            self._pickled = [bytearray(buffer) for buffer in buffers or [payload]]
        self.size_bytes = sum(
            len(it) for it in (*self._plain, *self._pickled) if isinstance(it, str | bytes | bytearray)
        )

    def complete(self, results: tuple[Any, ...]) -> tuple[Any, Sequence[Buffer] | None]:
        """As `call_protocol.encode` of all the arguments, given the values of `calls`."""
        late = dict(zip(self._gaps, results, strict=True))
        if self._plain:
            return call_protocol.encode(tuple(late.get(i, value) for i, value in enumerate(self._plain)))
        buffers = [pickle.PickleBuffer(buffer) for buffer in self._pickled]
        return call_protocol.encode_pickled(
            definitions.Call(call_protocol.fill_in, buffers, late), self._enclosure
        )


class SpawnArguments:
    """A constructor's arguments, with None for each call among them. Pickle these, and then `complete`."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args = without_calls(args)
        self.kwargs = dict(zip(kwargs, without_calls(tuple(kwargs.values())), strict=True))
        placed: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
        self._calls = {place: value for place, value in placed if isinstance(value, AnyLoopFuture)}

    async def complete(
        self, payload: bytes, preload: list[str], holds: list[Hold], *, must_last: bool
    ) -> bytes:
        """Wait for the calls, and add their values to the pickle of a class and these arguments.

        With `must_last`, the pickle does not depend on the nodes that have made them, or on this process.
        """
        if not self._calls:
            return payload
        resolved: AnyLoopFuture[tuple[Any, ...]] = AnyLoopFuture()
        resolved.parts = calls = tuple(self._calls.values())
        resolve(calls, resolved.finish)
        values = await resolved
        if must_last:
            values = tuple([await asyncio.shield(call) for call in calls])
        late, imports = pickling.dumps_with_imports(
            dict(zip(self._calls, values, strict=True)), parts=named_results(calls, values), holds=holds
        )
        preload += imports
        return pickle.dumps(definitions.Call(call_protocol.fill_in_constructor, payload, late), 5)


def named_results(calls: Sequence[object], values: Sequence[Any]) -> list[tuple[str, Any]]:
    return [(f"the result of {call!r}", value) for call, value in zip(calls, values, strict=True)]
