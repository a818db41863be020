"""`actorrt run`: a command against a cluster of its own, here or wherever the engine puts it."""

import asyncio
import contextlib
import re
import signal
import sys

from actorrt import linux
from actorrt.engines.base import ClusterRun, Engine, State
from actorrt.engines.hosting import host_with, say
from actorrt.node.reaper import kill_descendants
from actorrt.runs.arguments import new_name
from actorrt.runs.racing import first_of

_NAME_CHARS_MAX = 45  # With room, in a DNS label, for what engines add.


def run_name(stem: str) -> str:
    _, _, stamp = new_name("x").partition("-")
    stem = re.sub(r"[^a-z0-9]+", "-", stem.lower()).lstrip("-0123456789")[: _NAME_CHARS_MAX - len(stamp) - 1]
    return f"{stem.rstrip('-') or 'run'}-{stamp}"


def see_through(engine: Engine, run: ClusterRun) -> int:
    """The command's exit status. Whatever was started for it has ended by then."""
    if engine.head_host is None:
        return asyncio.run(_follow_submitted(engine, run))
    linux.become_subreaper()
    try:
        return asyncio.run(host_with(engine, run))
    finally:
        kill_descendants()


async def wait_until_ended(engine: Engine, name: str, tell: bool = False) -> State:
    told = ""
    while (state := (await engine.states()).get(name, State("ended", None, "it is gone"))).phase != "ended":
        if tell and state.phase == "pending" and state.reason not in (told, ""):
            say(f"{name} is waiting: {(told := state.reason)}")
        await asyncio.sleep(engine.poll_s)
    return state


async def _follow_submitted(engine: Engine, run: ClusterRun) -> int:
    loop, signals = asyncio.get_running_loop(), asyncio.Queue[int]()
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        loop.add_signal_handler(number, signals.put_nowait, number)

    async def until_signalled() -> int:
        number = await signals.get()
        say(f"Stopping {run.name}.")
        return 128 + number

    try:
        await engine.submit(run)
        return await first_of(_show_until_ended(engine, run.name), until_signalled())
    finally:
        await engine.stop(run.name)


async def _show_until_ended(engine: Engine, name: str) -> int:
    async def show() -> None:
        async for data in engine.output(name):
            with contextlib.suppress(BrokenPipeError):
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()

    _, state = await asyncio.gather(show(), wait_until_ended(engine, name, tell=True))
    if state.exit_code != 0 and state.reason:
        say(f"{name} has ended: {state.reason}.")
    return 1 if state.exit_code is None else state.exit_code
