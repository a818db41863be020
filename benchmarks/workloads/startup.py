"""How long a program waits for its first actor."""

import os
import time

from benchmarks.harness.contract import STARTED_AT_VARIABLE
from benchmarks.systems.base import ActorSystem
from benchmarks.workloads.checks import require_fresh_processes


async def first_reply_s(system: ActorSystem) -> float:
    pid = await system.pid_of(await system.spawn())
    elapsed_s = time.monotonic() - float(os.environ[STARTED_AT_VARIABLE])
    require_fresh_processes([pid])
    return elapsed_s
