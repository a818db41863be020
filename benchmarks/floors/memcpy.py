"""The floor for passing an array: one copy into memory that is already mapped."""

import statistics
import time

import numpy as np

from benchmarks.usercode.probe import sum_of_pages
from benchmarks.workloads.arrays import Payload
from benchmarks.workloads.timing import RateTimer


def gib_per_s(size_bytes: int, calls_min: int) -> float:
    payload = Payload(size_bytes)
    destination = np.ones_like(payload.at(0))
    for step in (timer := RateTimer(calls_min)):
        np.copyto(destination, payload.at(step))
        payload.check(step, sum_of_pages(destination))
    return timer.per_s * payload.size_gib


def copy_ms(size_mb: int, reports: int, kills: int) -> dict[str, float]:
    """The yardstick for both the report and the load of a state."""
    source, destination, times_s = np.ones(size_mb * 10**6, "uint8"), np.full(size_mb * 10**6, 2, "uint8"), []
    for _ in range(reports):
        started_at = time.perf_counter()
        np.copyto(destination, source)
        times_s.append(time.perf_counter() - started_at)
    return dict.fromkeys(("report", "load"), 1000 * statistics.median(times_s))
