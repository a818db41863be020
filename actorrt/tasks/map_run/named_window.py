"""The window of a named map. It reuses committed results, and hands on no new one before its commit.

A thread commits, so results are kept and requests to cancel are seen while the program is busy elsewhere.
"""

import asyncio
import contextlib
import logging
import os
import queue
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from actorrt._util import forks
from actorrt.errors import ActorrtError
from actorrt.gang.program import collect_sources
from actorrt.runs import cancel_requests, source_copies
from actorrt.storage.files import is_url
from actorrt.tasks.calls import TaskCall
from actorrt.tasks.map_progress import Ending, MapProgress
from actorrt.tasks.map_run import inputs, result_files
from actorrt.tasks.map_run.ledger import MAP
from actorrt.tasks.map_run.map_journal import MapJournal
from actorrt.tasks.settings import TaskSettings
from actorrt.tasks.window import HELD_RESULTS_MAX, Outcome, Window

logger = logging.getLogger("actorrt")

_SYNC_S = 0.25
_REMOTE_SYNC_S = 2.0
_REMOTE_PAUSE_S = 0.2  # Between two commits, each of which makes two objects.
_FORCED_END_S_MAX = 20.0
_UNCOMMITTED_BYTES_MAX = 32 << 20
_LARGE_BYTES = 64 << 10

_open: dict[str, "NamedWindow"] = {}  # This process's, by their folders.


class NamedWindow(Window):
    def __init__(
        self,
        settings: TaskSettings,
        fn: Callable[[Any], Any],
        items: Iterable[Any],
        progress: MapProgress,
        resume: str,
    ) -> None:
        if isinstance(items, set | frozenset):
            raise TypeError(
                "A named map needs its items in the same order each time, and a set has no order. "
                "Pass sorted(items)."
            )
        super().__init__(settings, fn, items, progress)
        self._sources = collect_sources(self._function.packer.used)
        fingerprint = inputs.fingerprint(self._sources, fn, settings.options._env, self._seeded)
        self._hasher = inputs.ItemHasher(self._sources)
        self._digests: dict[int, bytes] = {}  # Of the items under way, by their numbers.
        # A task goes from `_ended` to `_committed`, and stays in `_running` until it is taken from there.
        self._committed: deque[tuple[TaskCall, Outcome]] = deque()
        self._reused: list[Outcome] = []
        self._last_size_bytes = 0
        self._has_warned = False
        self._ending: Ending | None = None
        self._wakings: queue.SimpleQueue[None] = queue.SimpleQueue()  # A finalizer or a signal may add one.
        self._is_woken = False
        # A notebook keeps the iterator of a cell that was stopped.
        if (earlier := _open.get(progress.run)) is not None:
            earlier._stop(Ending("interrupted", "A later call in the same program took it over."))
            earlier._thread.join()
        self._journal = MapJournal(progress, fingerprint, resume)
        self._thread: threading.Thread = threading.Thread(target=self._serve, name="actorrt-map", daemon=True)
        _open[progress.run] = self
        self._thread.start()
        _replace_sigterm_handler(signal.SIG_DFL, _on_sigterm)

    # On the program's thread

    def __len__(self) -> int:
        return len(self._running) + len(self._reused)

    def take_ended(self) -> list[Outcome]:
        outcomes, self._reused = self._reused, []
        while self._committed:
            task, outcome = self._committed.popleft()
            del self._running[task]
            outcomes.append(outcome)
        return outcomes

    def close(self, ending: Ending) -> None:
        super().close(ending)
        self._thread.join()  # Remote storage may take longer than a finalizer waits.

    def _start(self, number: int, item: Any) -> bool:
        digest = self._hasher.digest_item(item)
        if (earlier := self._journal.earlier.take(number)) is not None:
            if digest not in earlier:
                self._warn_once(f"item {number} is not the one that was in that place before")
            else:
                try:
                    value, size = result_files.load(earlier[digest]), result_files.size_of(earlier[digest])
                except Exception as error:
                    self._warn_once(f"the result of item {number} can no longer be loaded ({error!r})")
                else:
                    self._reused.append(Outcome(number, value, None, size))
                    self.progress.reused += 1
                    return size < _LARGE_BYTES
        self._digests[number] = digest
        return super()._start(number, item)

    def _warn_once(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning("In the map in %s, %s. Such items are computed again.", self._journal.run, cause)

    def _count_under_way(self) -> int:
        """The workers go on while results wait for a slow commit, unless too many do."""
        waiting = len(self._ended)
        is_many = waiting > HELD_RESULTS_MAX or waiting * self._last_size_bytes > _UNCOMMITTED_BYTES_MAX
        return len(self) if is_many else len(self) - waiting

    def _has_outcomes(self) -> bool:
        return bool(self._committed or self._reused)

    # On any thread

    def _on_end(self, task: TaskCall) -> None:
        self._last_size_bytes = task.size
        super()._on_end(task)
        if not self._is_woken:
            self._is_woken = True
            self._wakings.put(None)

    def _end(self, ending: Ending) -> None:
        self._ending = self._ending or ending
        self._wakings.put(None)
        if self._thread is not threading.current_thread():
            self._thread.join(_FORCED_END_S_MAX)
        if not _open:
            _replace_sigterm_handler(_on_sigterm, signal.SIG_DFL)
        super()._end(self._ending)

    def _stop(self, ending: Ending) -> None:
        """End it from outside. The program gets an error, so that it takes no part for the whole."""
        if self._ending is None:
            how = "was cancelled." if ending.state == "cancelled" else f"was stopped. {ending.reason}"
            self.fatal_error = ActorrtError(f"The map in {self._journal.run} {how} {MAP.rerun_advice}")
            self._ending = ending
            self._cancel_tasks()
            self._wakings.put(None)

    # On its own thread

    def _serve(self) -> None:
        journal = self._journal
        try:
            asyncio.run(source_copies.keep(journal.run, self._sources))
            journal.end(self._commit_until_the_end())
        except Exception as error:
            self.fatal_error = MAP.explain_halt(journal.run, error)
            self._ending = Ending("failed", str(self.fatal_error))
            self._cancel_tasks()
            with contextlib.suppress(OSError):
                journal.end(self._ending)
        finally:
            journal.close()
            del _open[journal.run]
            self._wake()

    def _commit_until_the_end(self) -> Ending:
        journal, is_remote = self._journal, is_url(self._journal.run)
        sync_s, synced_at_s = _REMOTE_SYNC_S if is_remote else _SYNC_S, time.monotonic()
        while self._ending is None:
            with contextlib.suppress(queue.Empty):
                self._wakings.get(timeout=sync_s)
            self._commit()
            if time.monotonic() - synced_at_s >= sync_s:
                journal.sync()
                synced_at_s = time.monotonic()
                if None in cancel_requests.poll(journal.run, journal.call_id):
                    self._stop(Ending("cancelled", "It was cancelled."))
            if is_remote and self._ending is None:
                time.sleep(_REMOTE_PAUSE_S)
        self._commit()
        return self._ending

    def _commit(self) -> None:
        self._is_woken = False
        entries, errors, outcomes = [], [], []
        for task in (tasks := self._ended.copy()):
            outcome = self._outcome_of(task)
            digest = self._digests.pop(outcome.number)
            if outcome.error is None:
                try:
                    entries.append([outcome.number, digest, result_files.store(outcome.value)])
                except TypeError as error:
                    outcome = outcome._replace(value=None, error=error)
            if outcome.error is not None and not (task.cancelled() or self.fatal_error):
                errors.append((outcome.number, outcome.error))
            outcomes.append(outcome)
        if tasks:
            self._journal.commit(entries, errors)
            self.progress.computed += len(entries)
            self.progress.failed += len(errors)
            for _ in tasks:
                self._ended.popleft()
            self._committed.extend(zip(tasks, outcomes, strict=True))
            self._wake()


def _replace_sigterm_handler(old: Any, new: Any) -> None:
    """A program's own handler is left alone."""
    if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == old:
        signal.signal(signal.SIGTERM, new)


def _on_sigterm(*_: object) -> None:
    """Commit what has arrived and record the end, and then die of the signal."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Engines send two.
    for window in list(_open.values()):
        window._end(Ending("interrupted", "Its caller got SIGTERM."))
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.kill(os.getpid(), signal.SIGTERM)


def _after_fork() -> None:
    """A child, such as a data loader's, must not keep the run locked after its parent has let go."""
    while _open:
        _open.popitem()[1]._journal.close_in_child()
    _replace_sigterm_handler(_on_sigterm, signal.SIG_DFL)


forks.after_fork(_after_fork)
