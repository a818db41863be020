"""`map`: an iterator over the results of a function, each computed by a task."""

import itertools
import os
import sys
import weakref
from asyncio import sleep
from collections.abc import Callable, Iterable, Sized
from typing import Any, Generic, NoReturn, Self, TypeVar, cast

from actorrt.actors.client.spawning import check_count
from actorrt.actors.loops import block
from actorrt.actors.serialization.failures import message_of
from actorrt.gang.program import unwrap
from actorrt.tasks.map_progress import Ending, MapProgress
from actorrt.tasks.settings import TaskSettings
from actorrt.tasks.window import HELD_BYTES_MAX, HELD_RESULTS_MAX, LEFT_EARLY, Outcome, Window

T = TypeVar("T")

NAMED_RETRIES = 3  # Unless the user has chosen, so that a killed worker does not end a run.
_RESULTS_PER_TURN = 256  # With `async for`, the loop's other tasks get a turn after this many.


class MapResults(Generic[T]):
    """Read it with `for` or `async for`. Closing it, or letting go of it, cancels the remaining tasks."""

    def __init__(self, window: Window, ordered: bool, return_exceptions: bool) -> None:
        self._window, self._progress = window, window.progress
        self._return_exceptions = return_exceptions
        self._keys = None if ordered else itertools.count()
        self._held: dict[int, Outcome] = {}  # By their place in the output.
        self._held_bytes = 0
        self._next_key = 0
        self._is_closed = False
        self._finalizer = weakref.finalize(self, window.abandon)  # It runs at the program's end too.

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> T:
        try:
            while self._must_wait():
                self._progress.is_awaited = True
                block(self._window.next_end())
        except KeyboardInterrupt:
            self._close(Ending("interrupted", "Its caller was interrupted."))
            raise
        finally:
            self._progress.is_awaited = False
        return self._take(StopIteration)

    async def __anext__(self) -> T:
        if not self._next_key % _RESULTS_PER_TURN:
            await sleep(0)
        try:
            while self._must_wait():
                self._progress.is_awaited = True
                await self._window.next_end()
        finally:
            self._progress.is_awaited = False
        return self._take(StopAsyncIteration)

    def __await__(self) -> Any:
        raise TypeError("map() gives an iterator. Read it with `async for`, or with `for` in plain code.")

    def __len__(self) -> int:
        """How many results are left, so that tqdm knows its total."""
        if self._progress.total is None:
            raise TypeError("This map has no length, since its input has none.")
        return 0 if self._is_closed else max(0, self._progress.total - self._next_key)

    def __bool__(self) -> bool:
        return True

    def close(self) -> None:
        self._close(LEFT_EARLY)
        self._window.input_error = self._window.fatal_error = None

    async def aclose(self) -> None:
        self.close()

    def _close(self, ending: Ending) -> None:
        self._held.clear()
        if not self._is_closed:
            self._is_closed = True
            self._finalizer.detach()
            self._window.close(ending)

    def _must_wait(self) -> bool:
        window, held = self._window, self._held
        if self._is_closed:
            return False
        if self._progress.began_s is None:
            self._progress.start()
        if ended := window.take_ended():
            for outcome in ended:
                held[outcome.number if self._keys is None else next(self._keys)] = outcome
                self._held_bytes += outcome.size_bytes
        if window.fatal_error is not None:
            self._close(Ending("interrupted", str(window.fatal_error)))
            return False
        if self._next_key in held:
            if ended or not window:  # The reader is the slower side, so nothing needs to run far ahead.
                window.fill(len(held))
            return False
        if len(held) < HELD_RESULTS_MAX and self._held_bytes < HELD_BYTES_MAX:
            window.fill()
        return bool(window)

    def _take(self, stop: type[Exception]) -> T:
        window = self._window
        if (outcome := self._held.pop(self._next_key, None)) is None:
            self._finish()
            error, window.fatal_error, window.input_error = (
                window.fatal_error or window.input_error,
                None,
                None,
            )
            raise error or stop
        self._next_key += 1
        self._held_bytes -= outcome.size_bytes
        if outcome.error is not None and not self._return_exceptions:
            self._fail(outcome.number, outcome.error)
        if not (window.has_input or self._held or window):
            self._finish()  # Now, since `zip` and `islice` do not ask again after the last result.
        return cast(T, outcome.value if outcome.error is None else outcome.error)

    def _finish(self) -> None:
        failed, error = self._progress.failed, self._window.input_error
        if error is not None:
            self._close(Ending("failed", f"Its input raised {type(error).__name__}: {message_of(error)}"))
        elif failed and failed == self._next_key:
            self._close(Ending("failed", "Every item failed."))
        else:
            self._close(Ending("finished", "All its items have ended."))

    def _fail(self, number: int, error: BaseException) -> NoReturn:
        self._close(Ending("failed", f"Item {number} raised {type(error).__name__}: {message_of(error)}"))
        self._window.input_error = None
        error.add_note(f"This was raised for item {number} of map({self._progress.function}, ...).")
        raise error


def map_with(
    settings: TaskSettings,
    fn: Callable[[Any], T],
    items: Iterable[Any],
    *,
    ordered: bool,
    return_exceptions: bool,
    max_concurrent: int | None,
    name: str | None,
    storage: str | os.PathLike[str] | None,
    resume: str,
    progress: bool,
) -> MapResults[T]:
    if not callable(fn):
        raise TypeError(f"map takes a function and then its items, as in map(square, range(9)), not {fn!r}.")
    if max_concurrent is not None:
        check_count("max_concurrent", max_concurrent, 1)
    settings, function = settings.limited_to(max_concurrent), unwrap(fn).__name__
    items, total = _readable(items)
    if name is None:
        if storage is not None or resume != "auto":
            raise ValueError(
                "A map keeps its results only if it has a `name`, so `storage` and `resume` need one."
            )
        window = Window(settings, fn, items, MapProgress(function, total, "", visible=progress))
    else:
        from actorrt.runs.arguments import choose_path
        from actorrt.tasks.map_run.named_window import NamedWindow

        run = choose_path(storage, name, resume, function)
        window = NamedWindow(settings, fn, items, MapProgress(function, total, run, visible=progress), resume)
    return MapResults(window, ordered, return_exceptions)


def _readable(items: Any) -> tuple[Iterable[Any], int | None]:
    """The items in a form that `for` reads rightly, and their number if that is known."""
    if isinstance(items, getattr(sys.modules.get("pandas"), "DataFrame", ())):
        raise TypeError(
            "map would get only the names of this DataFrame's columns. For its rows, give "
            'frame.to_dict("records") or frame.itertuples(); for those names, frame.columns.'
        )
    if not isinstance(items, Iterable) and not hasattr(items, "__getitem__"):
        raise TypeError(f"map takes items that `for` can read, such as a list or a generator, not {items!r}.")
    try:
        total = len(items) if isinstance(items, Sized) else None
    except (TypeError, OverflowError, NotImplementedError):  # Such as a loader of an endless dataset.
        total = None
    if total is not None and not isinstance(items, Iterable):
        # `for` would read until an IndexError, which many of torch's datasets never raise.
        return (items[index] for index in range(total)), total
    return items, total
