"""Hosts a run in a child process, so that the caller can watch it like a submitted one.

A run's host takes over its process's signals and output, which a library must leave to its caller.
"""

import asyncio
import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import AsyncIterator
from functools import partial

from actorrt._util import linux
from actorrt.engines.base import ClusterRun, Engine, Submitter, UnitState
from actorrt.engines.run_client import run_to_end
from actorrt.engines.run_host import say
from actorrt.errors import ActorrtError
from actorrt.node.env import interpreter

_CHUNK_BYTES = 1 << 16


class ChildRun(Submitter):
    poll_s = 0.1

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._name: str | None = None  # It is set once the child has started.

    async def submit(self, run: ClusterRun) -> None:
        engine = self._engine
        self._child = await asyncio.create_subprocess_exec(
            *interpreter.command(sys.executable, __name__),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=partial(linux.signal_on_parent_death, signal.SIGTERM, os.getpid()),
        )
        self._name = run.name
        assert self._child.stdin is not None
        self._child.stdin.write(pickle.dumps((type(engine), engine.options, engine.token, run)))
        self._child.stdin.close()

    async def states(self) -> dict[str, UnitState]:
        assert self._name is not None
        if (code := self._child.returncode) is None:
            return {self._name: UnitState("running")}
        return {self._name: UnitState("ended", code, f"exit code {code}")}

    async def output(self, name: str) -> AsyncIterator[bytes]:
        assert self._child.stdout is not None
        while data := await self._child.stdout.read(_CHUNK_BYTES):
            yield data

    async def stop(self, name: str) -> None:
        if name == self._name:
            with contextlib.suppress(ProcessLookupError):
                self._child.terminate()
            await self._child.wait()

    def directions(self, name: str) -> str:
        return f"It ends with this process. To cancel it: `kill {self._child.pid}`."


def main() -> None:
    cls, options, token, run = pickle.load(sys.stdin.buffer)
    try:
        sys.exit(run_to_end(cls(run.name, options, token), run))
    except (ActorrtError, ValueError, OSError) as error:
        say(str(error))
        sys.exit(1)
