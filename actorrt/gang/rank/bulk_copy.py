"""Copies many large buffers on several threads.

One thread is not enough: the C library copies at full speed only blocks that are larger than the CPU's cache,
and the tensors of a model are smaller.
"""

import contextlib
import os
import threading
from collections import deque
from typing import Any

import numpy

_THREADS_MAX = 4
_BYTES_PER_THREAD_MIN = 8 << 20


def as_array(data: memoryview) -> Any:
    return numpy.frombuffer(data, "uint8")


def copy_all(pairs: list[tuple[Any, Any]]) -> None:
    """Each pair is two arrays of bytes: a target and its source."""
    total = sum(len(source) for _, source in pairs)
    count = max(1, min(_THREADS_MAX, len(os.sched_getaffinity(0)), total // _BYTES_PER_THREAD_MIN))
    share = total // count + 1
    todo = deque(
        (target[start : start + share], source[start : start + share])
        for target, source in pairs
        for start in range(0, len(source), share)
    )

    def work() -> None:
        with contextlib.suppress(IndexError):  # None is left.
            while True:
                numpy.copyto(*todo.popleft())

    helpers = []
    try:
        with contextlib.suppress(RuntimeError):  # No thread can start, as when the interpreter exits.
            for _ in range(count - 1):
                (helper := threading.Thread(target=work, name="actorrt-copy")).start()
                helpers.append(helper)
        work()
    finally:
        todo.clear()
        for helper in helpers:
            helper.join()
