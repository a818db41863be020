"""A large array as the argument of a call.

The figure depends on the length of the series. A call that touches new shared memory can be twenty times
slower than one that reuses it. Ray's store touches new memory ever more rarely, so a longer series raises its
figure.
"""

import numpy as np

from benchmarks.systems.base import ActorSystem
from benchmarks.usercode.probe import sum_of_pages
from benchmarks.workloads.checks import require_equal, require_fresh_processes
from benchmarks.workloads.timing import RateTimer


class Payload:
    """An array that changes at each step, so that a cached copy gives a wrong sum."""

    def __init__(self, size_bytes: int) -> None:
        self._array = np.arange(size_bytes // 8, dtype=np.int64)
        self._first_sum = sum_of_pages(self._array)
        self.size_gib = self._array.nbytes / 2**30

    def at(self, step: int) -> np.ndarray:
        self._array[0] = step
        return self._array

    def check(self, step: int, received_sum: int) -> None:
        require_equal("sum of the array received", received_sum, self._first_sum + step)


async def argument_gib_per_s(system: ActorSystem, size_bytes: int, calls_min: int) -> float:
    actor = await system.spawn()
    read, payload = system.method(actor, "read"), Payload(size_bytes)
    for step in (timer := RateTimer(calls_min)):
        payload.check(step, await system.reply(read(payload.at(step))))
    require_fresh_processes([await system.pid_of(actor)])
    return timer.per_s * payload.size_gib
