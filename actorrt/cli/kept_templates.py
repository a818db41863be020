"""Shows and ends the templates that `ACTORRT_KEEP_WARM` has kept on this host."""

import signal
import time
from collections.abc import Iterator, Sequence
from typing import Any

import psutil

from actorrt._util import linux
from actorrt.cli.tables import table
from actorrt.node.kept import records
from actorrt.node.reaper import KEPT_PROCESS_NAME, send_signal
from actorrt.runs.formatting.text import listed

_STOP_S_MAX = 5.0
_LIBRARIES_SHOWN_MAX = 4


def describe() -> list[dict[str, Any]]:
    found = []
    for record in records.offered(records.own_folder()):
        try:
            memory = psutil.Process(record.pid).memory_info().rss
        except psutil.Error:
            continue
        left_s = None if record.ends_at_s is None else max(0, round(record.ends_at_s - time.time()))
        shown = {name: getattr(record, name) for name in ("pid", "program", "cwd", "libraries")}
        found.append({**shown, "memory": memory, "seconds_left": left_s})
    return found


def lines(templates: Sequence[dict[str, Any]]) -> Iterator[str]:
    rows = [
        [
            *(it["pid"], "in use" if it["seconds_left"] is None else f"ends in {it['seconds_left']} s"),
            *(f"{it['memory'] / 2**20:,.0f} MiB", it["cwd"]),
            listed(it["libraries"], _LIBRARIES_SHOWN_MAX) or "-",
        ]
        for it in templates
    ]
    yield "Templates kept warm on this host"
    yield from table(["PID", "STATE", "MEMORY", "WORKING DIRECTORY", "LIBRARIES"], rows)


def end() -> int:
    """End all of them, and return how many were on offer.

    One that a program is using takes no other, and ends after that program.
    """
    folder = records.own_folder()
    ending = records.running(folder)
    count = sum(it.is_offered for it in ending)
    for record in ending:
        send_signal(record.pid, signal.SIGTERM)
        send_signal(record.pid, signal.SIGCONT)
    pids, deadline_s = {it.pid for it in ending}, time.monotonic() + _STOP_S_MAX
    while True:
        offered = {it.pid for it in records.offered(folder)}
        left = [it for it in ending if it.is_running and (it.pid in offered or not _is_needed(it.pid, pids))]
        if not left:
            return count
        if time.monotonic() > deadline_s:
            for record in left:
                send_signal(record.pid, signal.SIGKILL)
            ending = [it for it in ending if it not in left]
        time.sleep(0.01)


def _is_needed(pid: int, ending: set[int]) -> bool:
    return any(name != KEPT_PROCESS_NAME or child not in ending for child, name in linux.descendants(pid))
