"""Submitting, listing and cancelling this user's batch jobs, through Slurm's own commands."""

import asyncio
import contextlib
import os
import re
import shutil
import time
from collections.abc import Mapping, Sequence
from subprocess import DEVNULL, PIPE

from actorrt.engines.base import EngineError, State

_ANSWER_S_MAX = 120.0
_OUTAGE_S_MAX = 900.0
_FRESH_S = 0.25
_CANCEL_S_MAX = 90.0
_FIELDS = "JobID:|,State:|,exit_code:|,Name:|,Reason:"
_ENDINGS = {
    "COMPLETED": "has completed",
    "FAILED": "has failed",
    "CANCELLED": "was cancelled",
    "TIMEOUT": "reached its time limit",
    "PREEMPTED": "was preempted",
    "NODE_FAIL": "lost a node",
    "BOOT_FAIL": "had a node that did not boot",
    "OUT_OF_MEMORY": "ran out of memory",
    "DEADLINE": "missed its deadline",
    "REVOKED": "was revoked",
}


def find_command(name: str) -> str:
    if (path := shutil.which(name)) is None:
        raise EngineError(f"There is no `{name}` on PATH. Run this on a login node of a Slurm cluster.")
    return path


async def call(words: Sequence[str], stdin: str | None = None, env: Mapping[str, str] | None = None) -> str:
    if env is None:  # The user's filters would hide jobs.
        env = {key: value for key, value in os.environ.items() if not key.startswith(("SQUEUE_", "SCANCEL_"))}
    process = await asyncio.create_subprocess_exec(
        find_command(words[0]),
        *words[1:],
        stdin=DEVNULL if stdin is None else PIPE,
        stdout=PIPE,
        stderr=PIPE,
        env=env,
        start_new_session=True,  # Ctrl-C in the middle of sbatch would leave a job that nobody knows of.
    )
    try:
        async with asyncio.timeout(_ANSWER_S_MAX):
            output, errors = await process.communicate(None if stdin is None else os.fsencode(stdin))
    except TimeoutError:
        raise EngineError(f"{words[0]} gave no answer in {_ANSWER_S_MAX:g} s. Try `scontrol ping`.") from None
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        raise EngineError(f"{words[0]} has failed: {errors.decode(errors='replace').strip()}")
    return output.decode(errors="replace")


def parse_states(listing: str, prefix: str) -> dict[str, State]:
    states = {}
    rows = re.findall(rf"^(\d+)\|(\w+)\|([\d:]+)\|({re.escape(prefix)}[^|\n]*)\|(.*)$", listing, re.MULTILINE)
    for job_id, word, status, name, reason in sorted(rows, key=lambda row: int(row[0])):
        if word in _ENDINGS:
            code = _exit_code(status) or (0 if word == "COMPLETED" else None)
            detail = (
                "" if reason.strip() in ("None", "TimeLimit", "NonZeroExitCode") else f" ({reason.strip()})"
            )
            states[name] = State("ended", code, f"Slurm job {job_id} {_ENDINGS[word]}{detail}")
        elif word in ("RUNNING", "COMPLETING", "SIGNALING", "STAGE_OUT", "RESIZING"):
            states[name] = State("running")
        else:
            why = reason.strip() if word == "PENDING" else word.lower()
            states[name] = State("pending", None, "" if why == "None" else f"Slurm job {job_id}: {why}")
    return states


def _exit_code(status: str) -> int:
    """Some versions print `code:signal`, and others a wait status."""
    code, colon, number = status.partition(":")
    exited, signalled = (int(code), int(number)) if colon else (int(code) >> 8 & 255, int(code) & 127)
    return 128 + signalled if 0 < signalled < 65 else exited


class Queue:
    """The jobs whose names have a prefix."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._known: dict[str, State] = {}
        self._asked_s = self._answered_s = float("-inf")
        self._turn = asyncio.Lock()

    async def submit(self, name: str, words: Sequence[str], script: str, env: Mapping[str, str]) -> str:
        """Returns the job's id."""
        async with self._turn:  # Or a listing from before could arrive afterwards, and lack it.
            answer = await call(words, script, env)
            self._known[name], self._answered_s = State("pending"), time.monotonic()
        if not (found := re.search(r"^(\d+)(;\S+)?$", answer, re.MULTILINE)):
            raise EngineError(f"sbatch named no job, but said {answer!r}. Check the options.")
        return found[1]

    async def states(self) -> dict[str, State]:
        """Jobs outlast a controller that is busy or restarting, so for a while the last answer stands."""
        async with self._turn:
            if time.monotonic() - self._asked_s > _FRESH_S:
                words = ["squeue", "--me", "--all", "--noheader", "--states=all", f"--Format={_FIELDS}"]
                try:
                    self._known = parse_states(await call(words), self._prefix)
                    self._answered_s = time.monotonic()
                except EngineError:
                    if time.monotonic() - self._answered_s > _OUTAGE_S_MAX:
                        raise
                self._asked_s = time.monotonic()
            return dict(self._known)

    async def has_ended(self, name: str) -> bool:
        return (await self.states()).get(name, State("ended")).phase == "ended"

    async def cancel(self, name: str) -> None:
        """Returns once its ranks have had Slurm's time to save, and the job is gone."""
        if self._known.get(name, State("running")).phase == "ended" or not shutil.which("sbatch"):
            return
        await call(["scancel", f"--user={os.getuid()}", f"--name={name}"])
        delay_s = _FRESH_S
        with contextlib.suppress(TimeoutError):  # A node that is stuck is Slurm's to deal with.
            async with asyncio.timeout(_CANCEL_S_MAX):
                while not await self.has_ended(name):
                    await asyncio.sleep(delay_s := min(delay_s * 1.2, 5))
