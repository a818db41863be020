"""A callback that keeps a copy of runs elsewhere.

It compares what is there with the histories, and does not replay events. So a resume, a rewind, an outage
and the results that a killed caller never saw are all one case.
"""

import asyncio
import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from actorrt.integrations.subjects import Snapshot, State, Subject, run_of, snapshot_of
from actorrt.train.result import Result
from actorrt.tune.results import Results

logger = logging.getLogger("actorrt")

RETRY_INTERVAL_S = 30.0

Writer = Callable[[Snapshot], None]  # Of one run. It blocks, and may be given the same snapshot twice.


class _Copy:
    """One run that is being followed."""

    def __init__(self, write: Writer) -> None:
        self.unwritten: dict[Subject, Snapshot] = {}
        self.running: set[Subject] = set()
        self.retry_s = 0.0
        self._write = write
        self._lock = threading.Lock()  # A thread goes on when the wait for it is cancelled.

    def note(self, subject: Subject, unfinished: State) -> None:
        if snapshot := snapshot_of(subject, unfinished):
            self.unwritten[subject] = snapshot
            (self.running.add if snapshot.state == "running" else self.running.discard)(subject)

    def flush(self) -> None:
        with self._lock:
            for subject in list(self.unwritten):
                snapshot = self.unwritten.pop(subject)
                try:
                    self._write(snapshot)
                except Exception:
                    self.unwritten.setdefault(subject, snapshot)
                    raise


class Tracker(ABC):
    def __init__(self) -> None:
        self._copies: dict[str, _Copy] = {}  # By run, as one callback may be given to several.
        self._changed: dict[str, dict[Subject, None]] = {}

    @abstractmethod
    def _open(self, run: str) -> Writer:
        """This blocks. Its errors stop the run, which has then only begun."""

    def write(self, results: Results | Result) -> None:
        """Copy a past run, or update its copy. `results` is what `tune.load` or `train.load` returns."""
        if not isinstance(results, Results | Result):
            raise TypeError(f"write takes what tune.load or train.load returns, not {results!r}.")
        copy = _Copy(self._open(str(results.path)))
        for subject in [results] if isinstance(results, Result) else results:
            copy.note(subject, "stopped")
        copy.flush()

    def on_trial_start(self, trial: Subject) -> None:
        self._changed.setdefault(run_of(trial), {})[trial] = None

    on_trial_end = on_trial_start

    def on_trial_result(self, trial: Subject, result: dict[str, Any]) -> None:
        self.on_trial_start(trial)

    async def on_step_end(self, trials: Sequence[Subject]) -> None:
        if not trials:
            return
        if (run := run_of(trials[0])) not in self._copies:
            self._copies[run] = _Copy(await asyncio.to_thread(self._open, run))
            self._changed[run] = dict.fromkeys(trials)
        copy = self._copies[run]
        if time.monotonic() >= copy.retry_s:
            for subject in self._changed.pop(run, ()):
                copy.note(subject, "running")
            await self._flush(copy, run, "The run goes on, and it will try again.")

    async def on_run_end(self, trials: Sequence[Subject]) -> None:
        if not trials:
            return
        changed = self._changed.pop(run := run_of(trials[0]), {})
        if copy := self._copies.pop(run, None):
            for subject in {*changed, *copy.running}:
                copy.note(subject, "stopped")
            await self._flush(copy, run, "Its copy is behind: give the results to its write() later.")

    async def _flush(self, copy: _Copy, run: str, advice: str) -> None:
        try:
            if copy.unwritten:
                await asyncio.to_thread(copy.flush)
        except Exception as error:  # Days of training are worth more than their charts.
            copy.retry_s = time.monotonic() + RETRY_INTERVAL_S
            logger.warning("%s could not write %s: %r. %s", type(self).__name__, run, error, advice)
