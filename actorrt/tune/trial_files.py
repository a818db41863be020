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
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any

from actorrt._util.user_warnings import warn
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
async def exporting(run: str) -> AsyncIterator["_Exporter"]:
    """Gives an exporter to `note` a trial with after each of its records. A thread does the writing."""
    exporter = _Exporter(run)
    thread = threading.Thread(target=exporter.work, name="actorrt-exports", daemon=True)
    thread.start()
    patience_s = _INTERRUPTED_S_MAX
    try:
        yield exporter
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
        self.closing = threading.Event()  # Set it once no more is to be noted.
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
            warn(
                f"Some result.json and progress.csv files in {self._run} were not written: {self._error}. "
                "The journal has the results, and running the sweep again writes them."
            )

    def _write_trial(self, trial: TrialState) -> None:
        if self.abandoned:
            return
        self._changed.discard(trial)  # Before it is read, so that a later record marks it again.
        folder, ended, history = trial.folder, trial.status in ENDED, trial.history[:]
        try:
            for name, text in zip(("result.json", "progress.csv"), _texts(trial, history), strict=True):
                _update(f"{folder}/{name}", text, create=ended or bool(history))
            if ended:
                _update(f"{folder}/params.json", config_json(trial.config), create=True)
        except (OSError, ActorrtError) as error:
            self._error = error


def _texts(trial: TrialState, history: list[dict[str, Any]]) -> tuple[str, str]:
    """The JSON lines and the CSV table of these results."""
    config = _encode(to_plain(trial.config))
    repeats_config = not trial.inherited_count and len(config) <= _REPEATED_CONFIG_CHARS_MAX
    numbers = _number_texts(history) if repeats_config and len(history) > 1 else None
    rows = [{**result, **_added(trial, result, done=False)} for result in history[-1 if numbers else 0 :]]
    if rows and trial.status is TrialStatus.TERMINATED:
        rows[-1].update(_added(trial, history[-1], done=True))
    lines, table = _json_lines(trial, rows, config), csv_table(rows)
    if not numbers:
        return lines, table
    # So far there is only the last row. The others differ only in their numbers, which fill in a template.
    added, count = _added(trial, {}, done=False), len(history) - 1
    pieces = [f"{_encode(name)}: " for name in history[0]]
    pieces.append(_json_lines(trial, [added], config).removeprefix("{"))
    line = "{" + "%s, ".join(piece.replace("%", "%%") for piece in pieces)
    row = "%s," * len(history[0]) + csv_table([added]).partition("\n")[2]
    heading, _, last_row = table[:-1].rpartition("\n")
    return (line * count) % numbers + lines, f"{heading}\n{(row * count) % numbers}{last_row}\n"


def _number_texts(history: list[dict[str, Any]]) -> tuple[str, ...] | None:
    """The values of all results but the last, if all have the same metrics, and only finite numbers.

    Most long histories do. JSON and CSV write such numbers alike, and making their text is the main cost.
    """
    if len(set(map(tuple, history))) > 1 or history[0].keys() & {"trial_id", "done", "config"}:
        return None
    values = list(chain.from_iterable(map(dict.values, history)))
    if not ({int, float}.issuperset(map(type, values)) and math.isfinite(sum(values))):
        return None
    return tuple(map(repr, values[: -len(history[0])]))


def _added(trial: TrialState, result: dict[str, Any], done: bool) -> dict[str, Any]:
    """The `trial_id` and `done` of a row. The user's metrics of those names are kept."""
    return {"trial_id": result.get("trial_id", trial.id), "done": result.get("done", done)}


def _json_lines(trial: TrialState, rows: list[dict[str, Any]], config: str) -> str:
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
