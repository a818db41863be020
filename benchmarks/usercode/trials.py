"""Trials that do nothing but report. Each takes its number and the sweep's data, and yields metrics."""

import os
import time
from collections.abc import Iterator


def empty(number: int) -> Iterator[dict[str, float]]:
    yield {"score": number, "pid": os.getpid()}


def sleepy(number: int, *, duration_s: float) -> Iterator[dict[str, float]]:
    time.sleep(duration_s)
    yield {"score": number, "pid": os.getpid()}


def chatty(number: int, *, reports: int, trials: int, meeting_place: str) -> Iterator[dict[str, float]]:
    # The trials wait for each other, so that starting their processes is not timed.
    os.mkdir(os.path.join(meeting_place, str(number)))
    while len(os.listdir(meeting_place)) < trials:
        time.sleep(0.001)
    started_at = time.monotonic()
    for index in range(reports):
        yield {"score": index, "started_at": started_at}
