"""Each trial's `result.json`, `progress.csv` and `params.json`: copies of the journal for other tools.

The controller does not write them as it goes, and nothing here is read back, so a kill can only leave
them behind the journal. Whoever next follows the run compares and mends them.
"""

import asyncio
import contextlib
import json
import math
import os
import threading
import time
import warnings
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from actorrt.errors import ActorrtError
from actorrt.runs.configs import config_json, to_plain
from actorrt.runs.formatting.csv_table import csv_table
from actorrt.storage.files import is_url, read_file, write_file
from actorrt.tune.kind import SWEEP
from actorrt.tune.ledger import SweepLedger
from actorrt.tune.trial_state import ENDED, TrialState, TrialStatus

_ENDED_PERIOD_S = 0.25
_RUNNING_PERIOD_S = 5.0
_RUNNING_TIME_SHARE = 0.02  # A running trial's files are written whole, so long ones are written less often.
_INTERRUPTED_S_MAX = 1.0
_UPLOAD_THREADS = 8
_REPEATED_CONFIG_CHARS_MAX = 8192  # A longer configuration is only in the last line of result.json.

_encode = json.JSONEncoder(default=str, check_circular=False).encode


def write_all(run: str) -> None:
    """Bring the files of every trial up to date with the run's journal. This blocks."""
    exporter = _Exporter(run)
    for trial in SWEEP.load(SweepLedger, run).states:
        exporter.note(trial)
    exporter.write(running_too=True)
    exporter.warn()


@contextlib.asynccontextmanager
async def exporting(run: str) -> AsyncIterator[Callable[[TrialState], None]]:
    """Gives a function to call with a trial after each of its records. A thread does the writing."""
    exporter = _Exporter(run)
    thread = threading.Thread(target=exporter.work, name="actorrt-exports", daemon=True)
    thread.start()
    patience_s = _INTERRUPTED_S_MAX
    try:
        yield exporter.note
        patience_s = math.inf
    finally:
        exporter.closing.set()
        try:
            # Not in another thread: a second Ctrl-C as that one starts would leave the exit waiting for it.
            deadline_s = time.monotonic() + patience_s
            while thread.is_alive() and time.monotonic() < deadline_s:
                await asyncio.sleep(0.002)
        finally:
            exporter.abandoned = True
        exporter.warn()


class _Exporter:
    def __init__(self, run: str) -> None:
        self.closing = threading.Event()
        self.abandoned = False
        self._run = run
        self._changed: set[TrialState] = set()
        self._error: Exception | None = None
        self.note = self._changed.add

    def work(self) -> None:
        due_s = time.monotonic() + _RUNNING_PERIOD_S
        while not self.closing.wait(_ENDED_PERIOD_S):
            self.write(running_too=False)
            if (began_s := time.monotonic()) >= due_s:
                self.write(running_too=True)
                due_s = began_s + max(_RUNNING_PERIOD_S, (time.monotonic() - began_s) / _RUNNING_TIME_SHARE)
        self.write(running_too=True)

    def write(self, running_too: bool) -> None:
        trials = [trial for trial in self._changed.copy() if running_too or trial.status in ENDED]
        if is_url(self._run) and trials:
            with ThreadPoolExecutor(_UPLOAD_THREADS) as pool:
                list(pool.map(self._write_trial, trials))
        else:
            for trial in trials:
                self._write_trial(trial)

    def warn(self) -> None:
        if self._error:
            warnings.warn(
                f"Some result.json and progress.csv files in {self._run} were not written: {self._error}. "
                "The journal has the results, and running the sweep again writes them.",
                stacklevel=2,
            )

    def _write_trial(self, trial: TrialState) -> None:
        if self.abandoned:
            return
        self._changed.discard(trial)  # Before it is read, so that a later record marks it again.
        folder, ended, history = trial.folder, trial.status in ENDED, trial.history[:]
        rows = [{**result, **_added(trial, result, done=False)} for result in history]
        if rows and trial.status is TrialStatus.TERMINATED:
            rows[-1].update(_added(trial, history[-1], done=True))
        try:
            for name, text in (("result.json", _json_lines(trial, rows)), ("progress.csv", csv_table(rows))):
                _update(f"{folder}/{name}", text, create=ended or bool(rows))
            if ended:
                _update(f"{folder}/params.json", config_json(trial.config), create=True)
        except (OSError, ActorrtError) as error:
            self._error = error


def _added(trial: TrialState, result: dict[str, Any], done: bool) -> dict[str, Any]:
    """The `trial_id` and `done` of a row. The user's metrics of those names are kept."""
    return {"trial_id": result.get("trial_id", trial.id), "done": result.get("done", done)}


def _json_lines(trial: TrialState, rows: list[dict[str, Any]]) -> str:
    config = _encode(to_plain(trial.config))
    ending = f', "config": {config}}}\n'
    first = trial.inherited_count  # Results taken over from a donor were not made with this configuration.
    if len(config) > _REPEATED_CONFIG_CHARS_MAX:
        first = max(first, len(rows) - 1)
    return "".join(
        _encode(row) + "\n" if index < first or "config" in row else _encode(row)[:-1] + ending
        for index, row in enumerate(rows)
    )


def _update(location: str, text: str, create: bool) -> None:
    data = text.encode(errors="backslashreplace")
    try:
        if read_file(location) == data:
            return
    except FileNotFoundError:
        if create:
            write_file(location, data)
        return
    if is_url(location):
        write_file(location, data)
        return
    write_file(draft := f"{location}.tmp", data)  # So that a reader never finds it cut short.
    with contextlib.suppress(FileNotFoundError):  # Another follower of the run has moved it.
        os.replace(draft, location)
