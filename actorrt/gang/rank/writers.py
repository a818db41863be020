"""Waiting for whatever still writes a checkpoint's folder in the background when it is reported.

A writer may not have made its first file yet, so the disk alone cannot tell. A thread counts as a writer
while it refers to a path in the folder, and a process while it has a file open there or was given that path.
"""

import contextlib
import gc
import logging
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Future
from pathlib import PurePath
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from actorrt._util import linux
from actorrt._util.frames import current_frames, stack_of
from actorrt.errors import ActorrtError

logger = logging.getLogger("actorrt")

# How long a folder may stay unchanged before the wait ends, for a possible writer and for a certain one.
QUIET_S = 5.0
STALLED_S = 600.0
_POLL_S_MAX = 0.1

# The search through a thread's objects is bounded, so its cost does not grow with the model.
_DEPTH_MAX = 7
_OBJECTS_MAX = 2000
_ITEMS_MAX = 256
_PATH_CHARS_MAX = 4096
_WAITING_MODULES = ("threading", "selectors", "concurrent.futures.thread")

Listing = dict[str, tuple[int, int]]  # Each file's size and time of change.

_idle_places: set[object] = set()  # Where a thread has kept a path without writing. It is not awaited again.


class _Writer(NamedTuple):
    description: str
    is_certain: bool  # It was started for this folder, and so it will end.
    work: Future[Any] | threading.Thread | None = None
    place: object = None


def running_now() -> set[object]:
    """This process's threads, and the ids of the children that it has through `multiprocessing`."""
    return {*threading.enumerate(), *_forked_children()}


def _forked_children() -> list[int]:
    """The children from `multiprocessing`, apart from daemons such as a data loader's workers."""
    module = sys.modules.get("multiprocessing")
    return [child.pid for child in module.active_children() if not child.daemon] if module else []


def list_files(folder: str) -> Listing:
    listing = {}
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(path)
                listing[path] = status.st_size, status.st_ctime_ns
    return listing


def wait_for_writers(folder: str, older: Collection[object], *, is_staged: bool) -> None:
    """Return once `folder` is whole, or raise. The `older` threads and processes were not started for it."""
    seen: dict[object, str] = {}
    listing, changed_s, delay_s, has_told = None, time.monotonic(), 0.001, False
    with _thread_errors() as errors:
        while writers := _find_writers(folder, older, is_staged):
            seen |= {writer.work: writer.description for writer in writers}
            certain = next((writer for writer in writers if writer.is_certain), None)
            # Another kind of folder may hold a log that never stops growing.
            if (is_staged or certain) and listing != (listing := list_files(folder)):
                changed_s = time.monotonic()
            quiet_s = time.monotonic() - changed_s
            if quiet_s > (STALLED_S if certain else QUIET_S):
                if stuck := certain or next((writer for writer in writers if writer.place is None), None):
                    raise ActorrtError(
                        f"The checkpoint {folder} is not finished: {stuck.description}. "
                        "Close its files and wait for whatever writes them before you call report()."
                    )
                _idle_places.update(writer.place for writer in writers)
                break
            if certain and quiet_s > 2 * QUIET_S and not has_told:
                has_told = True
                logger.warning("report() is waiting for the checkpoint %s: %s.", folder, certain.description)
            time.sleep(delay_s := min(2 * delay_s, _POLL_S_MAX))
    for work, description in seen.items():
        has_result = isinstance(work, Future) and work.done() and not work.cancelled()
        if error := work.exception() if isinstance(work, Future) and has_result else errors.get(work):
            raise ActorrtError(f"The checkpoint {folder} is not whole: {description}, and failed.") from error


@contextlib.contextmanager
def _thread_errors() -> Iterator[dict[object, BaseException | None]]:
    """Collect the exceptions that end threads meanwhile."""
    errors: dict[object, BaseException | None] = {}
    previous = threading.excepthook

    def record(failure: Any) -> None:
        errors[failure.thread] = failure.exc_value
        previous(failure)

    threading.excepthook = record
    try:
        yield errors
    finally:
        if threading.excepthook is record:
            threading.excepthook = previous


def _find_writers(folder: str, older: Collection[object], is_staged: bool) -> list[_Writer]:
    # A second look finds a task that moved from its queue to its thread during the first.
    writers = list(_writing_threads(folder, older)) or list(_writing_threads(folder, older))
    if writers:
        return writers
    real = os.path.realpath(folder)
    new_pids = (pid for pid in _forked_children() if pid not in older and pid not in _idle_places)
    writers = [_Writer(f"process {pid} may be writing it", False, None, pid) for pid in new_pids]
    for pid, name in [(os.getpid(), ""), *linux.descendants(os.getpid())]:
        if name and any(_is_inside(word.rpartition("=")[2], folder) for word in linux.command_of(pid)):
            if is_staged or pid not in _idle_places:
                writers.append(
                    _Writer(f"process {name} (pid {pid}) was given its path", is_staged, None, pid)
                )
        elif is_staged:
            paths = linux.files_open_for_writing(pid, real)
            writers += [
                _Writer(f"{os.path.relpath(path, real)} is open for writing", False) for path in paths
            ]
    return writers


def _writing_threads(folder: str, older: Collection[object]) -> Iterator[_Writer]:
    is_in_pool = "concurrent.futures.thread" in map(_module_of, stack_of(sys._getframe()))
    for thread in threading.enumerate():
        if thread is threading.current_thread() or thread is threading.main_thread():
            continue
        stack = stack_of(current_frames().get(thread.ident or 0))
        modules = list(map(_module_of, stack))
        if not stack or "actorrt.gang.rank.reporter" in modules:
            continue
        description = f"thread {thread.name} was writing it"
        if any(map(_is_executor, modules)):
            # A task that is queued may be behind the very one that reports.
            found = _search(_values_in(frame for frame in stack if _is_executor(_module_of(frame))), folder)
            futures = [
                future
                for future in found
                if future and not future.done() and (future.running() or not is_in_pool)
            ]
            yield from (_Writer(description, True, future) for future in futures)
            if futures or modules[0] in _WAITING_MODULES:
                continue
        elif thread not in older and "queue" not in modules and list(_search([thread], folder)):
            yield _Writer(description, True, thread)
            continue
        place = (thread.ident, stack[0].f_code, stack[0].f_lineno)
        if modules[0] in _WAITING_MODULES and stack[0].f_code.co_name in ("wait", "select"):
            # A thread that waits for its next task still has its last one's path. Only its queue counts.
            stack = [frame for frame in stack if _module_of(frame) == "queue"]
        if place not in _idle_places and list(_search(_values_in(stack), folder)):
            yield _Writer(description, False, thread, place)


def _is_executor(module: str) -> bool:
    return module in ("concurrent.futures.thread", "concurrent.futures.process")


def _values_in(frames: Iterable[FrameType]) -> Iterator[object]:
    for frame in frames:
        if not _module_of(frame).startswith("actorrt."):
            yield from (*frame.f_locals.values(), *_globals_used(frame.f_code, frame.f_globals))


def _search(roots: Iterable[object], folder: str) -> Iterator[Future[Any] | None]:
    """For each path in `folder` that `roots` lead to, the future of the executor's task that holds it."""
    pending: deque[tuple[Any, int, Future[Any] | None]] = deque((root, 0, None) for root in roots)
    seen: dict[tuple[int, int], object] = {}  # Holds each object, so that no other gets its id.
    while pending:
        value, depth, future = pending.popleft()
        kind, key = type(value), (id(value), id(future))
        if issubclass(kind, str | PurePath):
            if _is_inside(str(value), folder):
                yield future
        elif depth < _DEPTH_MAX and len(seen) < _OBJECTS_MAX and key not in seen:
            if kind.__name__ == "_WorkItem" and isinstance(getattr(value, "future", None), Future):
                depth, future = 0, value.future
            if parts := _parts_of(value):
                seen[key] = value
                pending.extend((part, depth + 1, future) for part in parts)


def _parts_of(value: Any) -> Collection[object]:
    kind = type(value)
    if kind is FunctionType:
        return value.__closure__, value.__defaults__, *_globals_used(value.__code__, value.__globals__)
    if issubclass(kind, type | ModuleType | FrameType) or str(kind.__module__).startswith("actorrt."):
        return ()
    if kind in (list, tuple, dict, set) and len(value) > _ITEMS_MAX:
        return ()
    return gc.get_referents(value)[:_ITEMS_MAX]


def _globals_used(code: CodeType, names: dict[str, Any]) -> list[object]:
    if str(names.get("__name__")).partition(".")[0] in sys.stdlib_module_names:
        return []
    return [names.get(name) for name in code.co_names]


def _is_inside(path: str, folder: str) -> bool:
    if len(path) > _PATH_CHARS_MAX or os.path.basename(folder) not in path:
        return False
    return f"{os.path.abspath(path)}/".startswith(f"{folder}/")


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
