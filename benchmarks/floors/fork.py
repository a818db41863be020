"""The floor for starting an actor: this lean process forks, and the child answers once and is reaped."""

import gc
import os

import uvloop

from benchmarks.floors.framing import frame, split
from benchmarks.floors.server import fork_server
from benchmarks.workloads.checks import require_equal
from benchmarks.workloads.timing import RateTimer


def forks_per_s() -> float:
    uvloop.new_event_loop().close()  # What a first loop sets up, the children then inherit.
    gc.freeze()  # Or a collection in the child would copy the pages that it shares with this process.
    for step in (timer := RateTimer()):
        pid, connection = fork_server(answer_once=True)
        with connection:
            connection.sendall(frame((step, None)))
            replies, _ = split(connection.recv(64))
        os.waitpid(pid, 0)
        require_equal("replies", replies, [[step, pid]])
    return timer.per_s
