"""`map`: an iterator over the results of a function, each computed by a task."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, Generic, Self, TypeVar, cast

from actorrt.actors.client.spawning import check_count
from actorrt.actors.loops import block
from actorrt.tasks.settings import TaskSettings
from actorrt.tasks.window import Outcome, Window

T = TypeVar("T")

# An ordered map goes on past a slow item, until it holds this much.
HELD_RESULTS_MAX = 10_000
HELD_BYTES_MAX = 256 << 20


class MapResults(Generic[T]):
    """Read it with `for` or `async for`. Closing it, or letting go of it, cancels the remaining tasks."""

    def __init__(self, window: Window, ordered: bool, return_exceptions: bool) -> None:
        self._window = window
        self._return_exceptions = return_exceptions
        self._keys = None if ordered else itertools.count()
        self._held: dict[int, Outcome] = {}  # By their place in the output.
        self._held_bytes = 0
        self._next_key = 0

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> T:
        try:
            while self._must_wait():
                block(self._window.next_end())
        except KeyboardInterrupt:
            self.close()
            raise
        return self._take(StopIteration)

    async def __anext__(self) -> T:
        while self._must_wait():
            await self._window.next_end()
        return self._take(StopAsyncIteration)

    def __await__(self) -> Any:
        raise TypeError("map() gives an iterator. Read it with `async for`, or with `for` in plain code.")

    def close(self) -> None:
        self._window.close()
        self._window.input_error = None
        self._held.clear()

    def __del__(self) -> None:
        self._window.abandon()

    def _must_wait(self) -> bool:
        window, held = self._window, self._held
        if ended := window.take_ended():
            for outcome in ended:
                held[outcome.number if self._keys is None else next(self._keys)] = outcome
                self._held_bytes += outcome.size_bytes
        if self._next_key in held:
            if ended or not window:  # The reader is the slower side, so nothing needs to run far ahead.
                window.fill(len(held))
            return False
        if len(held) < HELD_RESULTS_MAX and self._held_bytes < HELD_BYTES_MAX:
            window.fill()
        return bool(window)

    def _take(self, stop: type[Exception]) -> T:
        if (outcome := self._held.pop(self._next_key, None)) is None:
            error, self._window.input_error = self._window.input_error, None
            raise error or stop
        self._next_key += 1
        self._held_bytes -= outcome.size_bytes
        value: Any = outcome.value if outcome.error is None else outcome.error
        if outcome.error is not None and not self._return_exceptions:
            self.close()
            outcome.error.add_note(
                f"This was raised for item {outcome.number} of map({self._window.name}, ...)."
            )
            raise outcome.error
        return cast(T, value)


def map_with(
    settings: TaskSettings,
    fn: Callable[[Any], T],
    items: Iterable[Any],
    *,
    ordered: bool,
    return_exceptions: bool,
    max_concurrent: int | None,
) -> MapResults[T]:
    if not callable(fn):
        raise TypeError(f"map takes a function and then its items, as in map(square, range(9)), not {fn!r}.")
    if not isinstance(items, Iterable) and not hasattr(items, "__getitem__"):
        raise TypeError(f"map takes items that `for` can read, such as a list or a generator, not {items!r}.")
    if max_concurrent is not None:
        check_count("max_concurrent", max_concurrent, 1)
    window = Window(settings.limited_to(max_concurrent), fn, enumerate(items))
    return MapResults(window, ordered, return_exceptions)
