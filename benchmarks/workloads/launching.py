"""An unmodified DDP script under a launcher: its start, and what a rank's death costs it.

The script prints a digest of its weights after each step. The workload reads those lines, and sends SIGKILL
from outside. It kills only ranks that are training or saving, and none that is still starting.
"""

import asyncio
import json
import os
import random
import signal
import sysconfig
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.harness.contract import CORES, HUNG
from benchmarks.systems.base import LaunchSystem
from benchmarks.workloads.checks import WrongResult, require, require_equal
from benchmarks.workloads.launch_checks import (
    STEPS_PER_CHECKPOINT,
    Line,
    final_weights,
    first_steps_at,
    require_one_history,
)

_SCRIPT = Path(__file__).parents[1] / "usercode" / "ddp_digits.py"
# Without an address torchrun uses the host's name, which need not lead to loopback.
_FLAGS = ("--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={CORES}", "--max-restarts=100")
_ENDLESS_STEPS = 10**9
# No kill is aimed at the last steps, or the script might end before it lands.
_SPARED_STEPS = 200
# Several steps long, so that a kill can fall anywhere in one, or in the writing of a checkpoint.
_KILL_DELAY_S_MAX = 0.02


async def start_and_restart_s(
    system: LaunchSystem, kill_after_s: int, hang_after_s: int
) -> dict[str, float | str]:
    require(not os.path.exists(os.environ["ACTORRT_HOME"]), "this is not the program's first run")
    async with _launch(system, _ENDLESS_STEPS) as job:
        await job.until_training()
        [first_at] = first_steps_at(job.log, kills=0)
        start_s = first_at - job.launched_at

        await job.until(lambda line: line.at >= first_at + kill_after_s and line.step > STEPS_PER_CHECKPOINT)
        killed_at = job.kill(rank=0)
        try:
            async with asyncio.timeout(hang_after_s):
                await job.until_training()
        except TimeoutError:
            require_one_history(job.log)
            return {"start": start_s, "restart": HUNG}
        await job.until_step(job.log[-1].step + 2 * STEPS_PER_CHECKPOINT)

    require_one_history(job.log)
    return {"start": start_s, "restart": first_steps_at(job.log, kills=1)[1] - killed_at}


async def first_step_s(system: LaunchSystem) -> float:
    """In a short launch that runs to its end."""
    async with _launch(system, 2 * STEPS_PER_CHECKPOINT) as job:
        await job.until_exit()
    require_one_history(job.log)
    [first_at] = first_steps_at(job.log, kills=0)
    return first_at - job.launched_at


async def harmless_kills(system: LaunchSystem, launches: int, kills_each: int, steps: int) -> int:
    """The kills that landed, were recovered from, and left the final weights of an unbroken run."""

    async def train(kills: int, seed: int) -> list[Line]:
        draw = random.Random(seed)
        async with _launch(system, steps) as job:
            await job.until_training()
            for step in sorted(draw.sample(range(steps - _SPARED_STEPS), kills)):
                await job.until_step(step)
                await asyncio.sleep(draw.uniform(0, _KILL_DELAY_S_MAX))
                job.kill(draw.randrange(CORES))
                await job.until_training()
            await job.until_exit()
        first_steps_at(job.log, kills)
        require_equal("restarts", job.log[-1].restarts, kills)
        return job.log

    broken = [await train(kills_each, seed) for seed in range(launches)]
    unbroken = await train(kills=0, seed=0)
    require_one_history(unbroken)
    expected = final_weights(unbroken, steps)
    return sum(log[-1].restarts for log in broken if final_weights(log, steps) == expected)


class _Job:
    """Follows a launched script through the launcher's standard output, and kills its ranks from outside."""

    def __init__(self, launcher: asyncio.subprocess.Process, launched_at: float) -> None:
        self.log: list[Line] = []
        self.launched_at = launched_at
        self._launcher = launcher
        self._last_steps: dict[int, Line] = {}  # By rank.
        self._killed_generation = -1

    async def until(self, is_reached: Callable[[Line], bool]) -> None:
        while line := await self._read():
            if is_reached(line):
                return
        raise WrongResult(f"the launcher ended early, with exit code {await self._launcher.wait()}")

    async def until_step(self, step: int) -> None:
        await self.until(lambda line: line.step >= step)

    async def until_training(self) -> None:
        """Until every rank has taken a step since the last kill's restart."""

        def all_have_stepped(_: Line) -> bool:
            return sum(it.restarts > self._killed_generation for it in self._last_steps.values()) == CORES

        await self.until(all_have_stepped)

    async def until_exit(self) -> None:
        while await self._read():
            pass
        require_equal("the launcher's exit code", await self._launcher.wait(), 0)

    def kill(self, rank: int) -> float:
        victim, killed_at = self._last_steps[rank], time.monotonic()
        os.kill(victim.pid, signal.SIGKILL)
        self._killed_generation = victim.restarts
        return killed_at

    async def _read(self) -> Line | None:
        async for text in self._launcher.stdout:
            if text.startswith(b"{"):  # Libraries print too.
                self.log.append(line := Line(**json.loads(text)))
                if line.event == "stepped":
                    self._last_steps[line.rank] = line
                return line
        return None


@asynccontextmanager
async def _launch(system: LaunchSystem, steps: int) -> AsyncIterator[_Job]:
    program, *words = system.command
    arguments = (
        f"--checkpoint={tempfile.mkdtemp()}/state.pt",
        f"--steps={steps}",
        f"--steps-per-checkpoint={STEPS_PER_CHECKPOINT}",
    )
    launched_at = time.monotonic()
    launcher = await asyncio.create_subprocess_exec(
        Path(sysconfig.get_path("scripts"), program),
        *words,
        *_FLAGS,
        _SCRIPT,
        *arguments,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        yield _Job(launcher, launched_at)
    finally:
        if launcher.returncode is None:
            launcher.kill()  # What it leaves behind ends with the sandbox.
