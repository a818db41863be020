"""Submits, lists and cancels this user's Slurm jobs, through Slurm's own commands."""

import asyncio
import contextlib
import os
import re
import shutil
import time
from collections.abc import Mapping, Sequence
from subprocess import DEVNULL, PIPE

from actorrt.engines.base import GONE, EngineError, UnitState

_ANSWER_S_MAX = 120.0
_OUTAGE_S_MAX = 900.0
# Slurm's manual asks programs to call squeue as seldom as they can. The longest pause is well within the
# 300 s for which Slurm keeps an ended job by default.
_PAUSE_S_MIN, _PAUSE_S_MAX, _PAUSE_GROWTH = 1.0, 60.0, 1.5
_SETTLE_S = 0.3  # For Slurm to act on an event.
_CANCEL_POLL_S = 0.1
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


def parse_states(listing: str, prefix: str) -> dict[str, UnitState]:
    states = {}
    rows = re.findall(rf"^(\d+)\|(\w+)\|([\d:]+)\|({re.escape(prefix)}[^|\n]*)\|(.*)$", listing, re.MULTILINE)
    for job_id, word, status, name, reason in sorted(rows, key=lambda row: int(row[0])):
        if word in _ENDINGS:
            code = _exit_code(status) or (0 if word == "COMPLETED" else None)
            detail = (
                "" if reason.strip() in ("None", "TimeLimit", "NonZeroExitCode") else f" ({reason.strip()})"
            )
            states[name] = UnitState("ended", code, f"Slurm job {job_id} {_ENDINGS[word]}{detail}")
        elif word in ("RUNNING", "COMPLETING", "SIGNALING", "STAGE_OUT", "RESIZING"):
            states[name] = UnitState("running")
        else:
            why = reason.strip() if word == "PENDING" else word.lower()
            states[name] = UnitState("pending", None, "" if why == "None" else f"Slurm job {job_id}: {why}")
    return states


def _exit_code(status: str) -> int:
    """Parse squeue's exit code. Some versions print `code:signal`, and others a wait status."""
    code, colon, number = status.partition(":")
    exited, signalled = (int(code), int(number)) if colon else (int(code) >> 8 & 255, int(code) & 127)
    return 128 + signalled if 0 < signalled < 65 else exited


class SlurmQueue:
    """The Slurm jobs whose names have a prefix. It calls squeue less often while no change is expected."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._known: dict[str, UnitState] = {}
        self._failure = ""  # Of the latest call of squeue.
        self._due_s = self._answered_s = float("-inf")
        self._pause_s = _PAUSE_S_MIN
        self._turn = asyncio.Lock()

    async def submit(self, name: str, words: Sequence[str], script: str, env: Mapping[str, str]) -> str:
        """Call sbatch, and return the Slurm job's id."""
        async with self._turn:  # Otherwise an older listing, without this name, could arrive later.
            answer = await call(words, script, env)
            self._known[name], self._answered_s = UnitState("pending"), time.monotonic()
            self.expect_change()
        if not (found := re.search(r"^(\d+)(;\S+)?$", answer, re.MULTILINE)):
            raise EngineError(f"sbatch printed {answer!r} instead of a job id. Check the options.")
        return found[1]

    def expect_change(self) -> None:
        """Have `states` ask Slurm soon, and back off anew from there."""
        self._due_s, self._pause_s = min(self._due_s, time.monotonic() + _SETTLE_S), _PAUSE_S_MIN

    async def states(self) -> dict[str, UnitState]:
        """Each Slurm job's state. While slurmctld is busy or restarting, the last answer is returned."""
        async with self._turn:
            if time.monotonic() >= self._due_s:
                await self._ask()
            if self._failure and time.monotonic() - self._answered_s > _OUTAGE_S_MAX:
                raise EngineError(self._failure)
            return dict(self._known)

    async def phase_of(self, name: str) -> str:
        """The Slurm job's phase, or its last known phase while squeue fails."""
        with contextlib.suppress(EngineError):
            await self.states()
        return self._known.get(name, GONE).phase

    async def cancel(self, name: str) -> None:
        """Cancel a Slurm job, and wait until its grace time has passed and it is gone."""
        if self._known.get(name, UnitState("running")).phase == "ended" or not shutil.which("sbatch"):
            return
        await call(["scancel", f"--user={os.getuid()}", f"--name={name}"])
        self.expect_change()
        with contextlib.suppress(TimeoutError):  # A node that is stuck is Slurm's to deal with.
            async with asyncio.timeout(_CANCEL_S_MAX):
                while await self.phase_of(name) != "ended":
                    await asyncio.sleep(_CANCEL_POLL_S)

    async def _ask(self) -> None:
        words = ["squeue", "--me", "--all", "--noheader", "--states=all", f"--Format={_FIELDS}"]
        try:
            self._known = parse_states(await call(words), self._prefix)
            self._failure, self._answered_s = "", time.monotonic()
        except EngineError as error:
            self._failure = str(error)
        except OSError as error:  # A crowded login node may refuse a new process.
            self._failure = f"squeue cannot be started: {error}"
        self._due_s = time.monotonic() + self._pause_s
        self._pause_s = min(self._pause_s * _PAUSE_GROWTH, _PAUSE_S_MAX)
