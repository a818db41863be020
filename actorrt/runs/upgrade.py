"""Reads runs of format 1, which release 0.1.0 wrote, as today's. Nothing on the disk is rewritten."""

import ast
import contextlib
import inspect
import math
import zlib
from collections.abc import Callable
from types import CodeType
from typing import Any

from actorrt._util.user_warnings import warn
from actorrt.gang.program import unwrap
from actorrt.runs.records import Row, RunEnded, Settings
from actorrt.storage.metrics import added_time
from actorrt.storage.run_folder import read_description
from actorrt.wire.codec import encode

_NO_REASON = "Release 0.1.0 kept no reason."
# What a sweep still recorded once it had given up.
_WINDING_DOWN = ("checkpoint", "discard", "paused", "interrupted", "terminated")

# These records have kept their fields, and only have new names.
_COMMON_NAMES = {"open": "Opened", "result": "Reported"}
_SWEEP_NAMES = _COMMON_NAMES | {
    "trial": "TrialAdded",
    "attempt": "TrialQueued",
    "running": "TrialStarted",
    "checkpoint": "TrialSaved",
    "discard": "TrialCheckpointsDiscarded",
    "stop": "StopDecided",
    "pause": "PauseDecided",
    "paused": "TrialPaused",
    "resources": "TrialResized",
    "exploit": "TrialExploited",
    "retry": "TrialRetried",
    "interrupted": "TrialInterrupted",
    "terminated": "TrialTerminated",
    "error": "TrialFailed",
    "revived": "TrialRevived",
}
_GROUP_NAMES = _COMMON_NAMES | {
    "begun": "Begun",
    "attempt": "GroupStarted",
    "carried": "AttemptsCarriedOver",
    "rewind": "Rewound",
    "running": "GroupRunning",
    "round": "RoundRepeated",
    "slowest": "SlowestRankSeen",
    "averaged": "GroupAveraged",
    "checkpoint": "GroupSaved",
    "discard": "CheckpointsDiscarded",
    "ended": "GroupEnded",
    "waiting": "NodesAwaited",
    "restarted": "AllRestarted",
}


def kind_of(stored: str, settings: Settings) -> str:
    """Name a run's kind. Format 1 stored roles and launches as training runs, a launch with no code."""
    if stored != "training run":
        return stored
    return "training" if settings.get("code") else "launch"


def is_old(row: Row) -> bool:
    return bool(row[0].islower())


def rows_of(run: str, schema: str, rows: list[Row]) -> list[Row]:
    """Upgrades the rows of format 1, which have names in lower case, and come before any later ones."""
    count = next((index for index, row in enumerate(rows) if not is_old(row)), len(rows))
    if not count:
        return rows
    old, later = rows[:count], rows[count:]
    if schema != "sweep":
        return [*map(_group_row, old), *later]
    return [*([_SWEEP_NAMES[name], *fields] for name, *fields in old), *_end_of_sweep(run, old), *later]


def _group_row(row: Row) -> Row:
    match row:
        case ["finished" | "cancelled" as state, time_s]:
            return encode(RunEnded(state, _NO_REASON, time_s))
        case ["failed", time_s, reason, failure]:
            return encode(RunEnded("failed", reason, time_s, failure))
    return [_GROUP_NAMES[row[0]], *row[1:]]


def _end_of_sweep(run: str, rows: list[Row]) -> list[Row]:
    """Supply the end that format 1 did not record, if the sweep gave up or its trials had ended."""
    states = {row[1]: row[0] for row in rows if row[0] in ("trial", "revived", "terminated", "error")}
    if rows[0][0] != "open" or not states:
        return []
    times = [row[2] for row in rows if row[0] == "open"]
    times += (added_time(row[2], "timestamp") for row in rows if row[0] == "result")
    if (trial := _fatal_trial(run, rows)) is not None:
        return [encode(RunEnded("failed", f"It stopped when trial {trial:05d} failed.", max(times)))]
    if {"trial", "revived"} & set(states.values()):
        return []
    state: Any = "finished" if "terminated" in states.values() else "failed"
    return [encode(RunEnded(state, _NO_REASON, max(times)))]


def _fatal_trial(run: str, rows: list[Row]) -> int | None:
    """The trial after whose failure nothing went on, though trials were queued or a grid had points left."""
    last = next(row for row in reversed(rows) if row[0] not in _WINDING_DOWN)
    if last[0] != "error":
        return None
    phases = {row[1]: row[0] for row in rows if row[0] in ("attempt", "running")}
    grids = _grid_sizes(run)
    points = {tuple(map(row[4].get, grids)) for row in rows if row[0] == "trial"}
    is_queued = any(phase == "attempt" and trial != last[1] for trial, phase in phases.items())
    return last[1] if is_queued or len(points) < math.prod(grids.values()) else None


def _grid_sizes(run: str) -> dict[str, int]:
    """By path, as far as the space's description can be read back."""
    sizes, found = {}, read_description(run)
    for path, text in found[1]["space"].items() if found else ():
        if text.startswith("grid_search("):
            with contextlib.suppress(SyntaxError, ValueError):
                sizes[path] = len(ast.literal_eval(text.removeprefix("grid_search")))
    return sizes


def warn_if_code_changed(run: str, settings: Settings, function: Callable[..., Any]) -> None:
    """Compare a function with the checksum of its bytecode, which format 1 has in place of a fingerprint."""
    if "code" in settings and settings["code"] != _checksum(function):
        warn(
            f"The code of {unwrap(function).__name__} has changed since the run in {run} began. "
            "Its results so far are kept as they are."
        )


def _checksum(function: Callable[..., Any]) -> str | None:
    named = inspect.unwrap(unwrap(function))
    if hasattr(named, "_fingerprint"):  # A sweep file's command.
        return str(named._fingerprint)
    if isinstance(named, type):
        named = getattr(named, "step", named.__call__)
    code = getattr(named, "__code__", None)
    return None if code is None else f"{zlib.crc32(ascii(_without_positions(code)).encode()):08x}"


def _without_positions(constant: object) -> object:
    if isinstance(constant, CodeType):
        return constant.co_code, constant.co_names, [_without_positions(it) for it in constant.co_consts]
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant
