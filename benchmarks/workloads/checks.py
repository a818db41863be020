"""Checks of a workload's results. A wrong result fails the measurement."""

import os
from collections.abc import Sequence


class WrongResult(Exception):
    pass


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise WrongResult(problem)


def require_equal(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise WrongResult(f"{what}: expected {expected!r:.200}, found {found!r:.200}")


def require_fresh_processes(pids: Sequence[float]) -> None:
    require(os.getpid() not in pids, "the work ran in the caller's own process")
    require_equal("distinct processes", len(set(pids)), len(pids))
