"""The floor for passing an array: one copy into memory that is already mapped."""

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
