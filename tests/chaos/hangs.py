"""Noticing a lane that has stopped, and saying where."""

import asyncio
import contextlib
import subprocess
import time

from actorrt.node import stack_dumps
from tests.chaos.processes import census
from tests.chaos.workloads import SIDES, lane_of
from tests.support import cli

STALLED_S = 12.0
_PROGRESS = ("opened", "acknowledged", "finished")


class Watch:
    def __init__(self):
        self._moved_s = {lane: time.monotonic() for lanes in SIDES.values() for lane in lanes}
        self._open = set()

    def see(self, event):
        run, kind = event["run"], event["kind"]
        if kind in _PROGRESS and (kind == "acknowledged" or (kind == "opened") != (run in self._open)):
            self._moved_s[lane_of(run)] = time.monotonic()
        if kind == "opened":
            self._open.add(run)
        elif kind == "finished":
            self._open.discard(run)

    def silent_runs(self, duration_s):
        return sorted(
            run for run in self._open if time.monotonic() - self._moved_s[lane_of(run)] > duration_s
        )

    def stalled_sides(self):
        lanes = {lane_of(run) for run in self.silent_runs(STALLED_S)}
        return {side for side in SIDES if lanes.intersection(SIDES[side])}


async def describe_cluster(address):
    parts = []
    for command in ("status", "stacks"):
        try:
            told = await asyncio.to_thread(cli, command, "--address", address, check=False, timeout=30)
            parts.append(f"$ actorrt {command}\n{told.stdout}{told.stderr}")
        except subprocess.TimeoutExpired:
            parts.append(f"`actorrt {command}` hangs too.")
    for member in census():
        with contextlib.suppress(Exception):
            parts.append(f"{member} ({member.process.name()}) is {member.process.status()}")
            if member.role == "caller":
                parts.append(await stack_dumps.read(member.process.pid))
    return "\n".join(parts)
