"""The functions of every task workload."""

import os


def echo(value: int) -> int:
    return value


def increment(value: int) -> int:
    return value + 1


def pid() -> int:
    return os.getpid()
