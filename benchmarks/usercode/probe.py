"""The actor of every actor workload."""

import os
from typing import Any

PAGE_BYTES = 4096


def sum_of_pages(array: Any) -> int:
    """Reads one element of every page, so that mapping the array lazily does not count as delivering it."""
    return int(array[:: PAGE_BYTES // array.itemsize].sum())


class Probe:
    def echo(self, value: int) -> int:
        return value

    def pid(self) -> int:
        return os.getpid()

    def read(self, array: Any) -> int:
        return sum_of_pages(array)
