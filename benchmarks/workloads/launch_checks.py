"""Checks the log of a launched script."""

from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.harness.contract import CORES
from benchmarks.workloads.checks import require, require_equal, require_fresh_processes

STEPS_PER_CHECKPOINT = 20
_ACCURACY_MIN = 0.95


class Line(NamedTuple):
    event: str
    at: float
    restarts: int
    rank: int
    pid: int
    step: int
    weights: str
    """Their SHA-256."""
    accuracy: float = 0.0


def first_steps_at(log: Sequence[Line], kills: int) -> list[float]:
    """When each generation's first step had ended on all its ranks. Each kill must have made a new one."""
    firsts = {(line.restarts, line.rank): line for line in reversed(log) if line.event == "stepped"}
    generations = sorted({restarts for restarts, _ in firsts})
    require_equal("generations that took a step", len(generations), kills + 1)
    require_equal(
        "ranks", sorted(firsts), [(number, rank) for number in generations for rank in range(CORES)]
    )
    require_fresh_processes([line.pid for line in firsts.values()])
    _require_resumed(log)
    return [max(firsts[number, rank].at for rank in range(CORES)) for number in generations]


def require_one_history(log: Sequence[Line]) -> None:
    """The ranks draw different rows, so they agree only if they really share their gradients."""
    weights = {line.step: line.weights for line in log}
    require(all(line.weights == weights[line.step] for line in log), "a step gave two sets of weights")
    require_equal("distinct weights", len(set(weights.values())), len(weights))


def final_weights(log: Sequence[Line], steps: int) -> list[str]:
    """By rank."""
    ends = sorted((line for line in log if line.event == "ended"), key=lambda line: line.rank)
    require_equal("ends", [(line.rank, line.step) for line in ends], [(rank, steps) for rank in range(CORES)])
    require(all(line.accuracy >= _ACCURACY_MIN for line in ends), "the network has not learned")
    return [line.weights for line in ends]


def _require_resumed(log: Sequence[Line]) -> None:
    for rank in range(CORES):
        reached = previous = 0
        for line in (line for line in log if line.rank == rank):
            if line.event == "stepped":
                require_equal("the next step", line.step, previous + 1)
            elif line.event == "began":
                # The rank that saves may be a step ahead of this one, or behind it.
                require(line.step <= reached + 1, "steps were skipped")
                require(line.step >= reached - STEPS_PER_CHECKPOINT - 1, "a checkpoint was not restored")
            reached, previous = max(reached, line.step), line.step
