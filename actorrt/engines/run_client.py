"""`actorrt run`: runs a command on a cluster of its own, hosted here or submitted to the engine."""

import asyncio
import contextlib
import re
import signal
import sys

from actorrt._util import linux
from actorrt._util.aio import first_of
from actorrt.engines.base import GONE, ClusterRun, Engine, UnitState
from actorrt.engines.run_host import host_run, say
from actorrt.engines.run_watcher import WatchedRun
from actorrt.node.reaper import kill_descendants
from actorrt.runs.arguments import new_name
from actorrt.wire.auth import tls

_NAME_CHARS_MAX = 45  # This leaves room in a DNS label for the suffixes that engines add.


def run_name(stem: str) -> str:
    _, _, stamp = new_name("x").partition("-")
    stem = re.sub(r"[^a-z0-9]+", "-", stem.lower()).lstrip("-0123456789")[: _NAME_CHARS_MAX - len(stamp) - 1]
    return f"{stem.rstrip('-') or 'run'}-{stamp}"


def run_to_end(engine: Engine, run: ClusterRun) -> int:
    """Run the command and return its exit status. Its cluster has then ended, or a message says why not."""
    tls.configure_from_environment()
    if engine.head_host is None:
        return asyncio.run(_follow_submitted(engine, run))
    linux.become_subreaper()
    try:
        return asyncio.run(host_run(engine, run))
    finally:
        kill_descendants()


async def _follow_submitted(engine: Engine, run: ClusterRun) -> int:
    loop, signals = asyncio.get_running_loop(), asyncio.Queue[int]()
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        loop.add_signal_handler(number, signals.put_nowait, number)

    async def until_ctrl_c() -> bool:
        while await signals.get() != signal.SIGINT:
            pass
        return True

    watched = WatchedRun(engine, run.name)
    await watched.submit(run)
    end: UnitState | int = await first_of(_show_until_ended(watched, run.name), signals.get())
    if isinstance(end, int):
        say(f"Stopping {run.name}.")
        if await first_of(watched.cancel(), until_ctrl_c()):
            say(f"Stopped waiting for {run.name}, which may go on. {engine.directions(run.name)}")
        return 128 + end
    if end is GONE:
        say(f"The engine no longer lists {run.name}, so its status is unknown. {engine.directions(run.name)}")
    elif end.exit_code != 0 and end.reason:
        say(f"{run.name} has ended: {end.reason}.")
    await first_of(watched.clean_up(), until_ctrl_c())
    return 1 if end.exit_code is None else end.exit_code


async def _show_until_ended(watched: WatchedRun, name: str) -> UnitState:
    told = ""

    def tell_why_it_waits(state: UnitState) -> None:
        nonlocal told
        if state.phase == "pending" and state.reason not in (told, ""):
            say(f"{name} is waiting: {(told := state.reason)}")

    showing = asyncio.create_task(watched.relay_output(_show))
    try:
        state = await watched.until_ended(tell_why_it_waits)
        await showing
        return state
    finally:
        showing.cancel()


def _show(data: bytes) -> None:
    with contextlib.suppress(BrokenPipeError):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
