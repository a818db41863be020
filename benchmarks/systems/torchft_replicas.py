"""torchft's lighthouse, and a process for each replica group that is started again as soon as it dies.

Timeouts are torchft's defaults, except for the tuned variant's heartbeat. The step in which a restarted group
takes the survivor's state counts as its first, though it adds no gradient.
"""

import asyncio
import os
import pickle
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path

from benchmarks.systems.base import GROUPS, ReplicaApi, ReplicaSystem

_LIGHTHOUSE = "127.0.0.1:29510"
_VARIABLES = {
    "GLOO_SOCKET_IFNAME": "lo",
    "RUST_LOG": "warn",  # Otherwise every step pays for several lines of log.
    "TORCHFT_LIGHTHOUSE": f"http://{_LIGHTHOUSE}",
}


class Torchft(ReplicaSystem):
    lighthouse_flags: tuple[str, ...] = ()

    def running(self) -> AbstractAsyncContextManager[object]:
        return nullcontext()

    async def run(self, fit: Callable[[ReplicaApi], None], *, groups_min: int, max_failures: int = 0) -> None:
        lighthouse = await asyncio.create_subprocess_exec(
            Path(sys.executable).with_name("torchft_lighthouse"),
            *(f"--bind={_LIGHTHOUSE}", f"--min_replicas={groups_min}", *self.lighthouse_flags),
            env=os.environ | _VARIABLES,
        )
        try:
            await asyncio.gather(*(_keep_running(fit, group) for group in range(GROUPS)))
        finally:
            lighthouse.kill()
            await lighthouse.wait()


class TunedTorchft(Torchft):
    lighthouse_flags = ("--heartbeat_timeout_ms=500",)


async def _keep_running(fit: Callable[[ReplicaApi], None], group: int) -> None:
    while True:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "benchmarks.systems.torchft_group", str(group)),
            stdin=asyncio.subprocess.PIPE,
            env=os.environ | _VARIABLES,
        )
        await process.communicate(pickle.dumps(fit))
        if process.returncode == 0:
            return
        if process.returncode != -signal.SIGKILL:
            raise RuntimeError(f"group {group} of torchft ended with exit code {process.returncode}")
