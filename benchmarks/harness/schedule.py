"""Chooses the measurements of a run, and the order in which they are taken."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

from benchmarks.harness.model import SUBJECT, Case, Failure, Hang, Measurement, Target, Workload
from benchmarks.harness.summary import Result, Series

Measure = Callable[[Workload, Case], Measurement]


def select(workloads: Iterable[Workload], names: Collection[str], systems: Collection[str]) -> list[Workload]:
    """The named workloads, cut down to the named systems. Those that none of them runs are left out."""
    narrowed = (
        replace(workload, cases=tuple(case for case in workload.cases if case.system in systems))
        for workload in workloads
        if workload.name in names
    )
    return [workload for workload in narrowed if workload.cases]


def interleave(workload: Workload, repeats: int) -> Iterator[Case]:
    """Rounds of one repeat each, forwards and backwards in turn, so that the machine's drift cancels.

    The subject runs next to the system of its first target.
    """
    judged = [SUBJECT, *(target.reference for target in workload.targets if isinstance(target, Target))]
    cases = sorted(workload.cases, key=lambda case: [*judged, case.system].index(case.system))
    for round_index in range(repeats):
        for case in reversed(cases) if round_index % 2 else cases:
            if case.repeats_max is None or round_index < case.repeats_max:
                yield case


def run_workload(workload: Workload, repeats: int, measure: Measure) -> Result:
    """A system's first failure ends its series: the repeats that did work would be a biased sample."""
    samples: dict[str, list[float]] = {case.system: [] for case in workload.cases}
    failures: dict[str, Failure] = {}
    hangs: Counter[str] = Counter()
    for case in interleave(workload, repeats):
        if case.system in failures:
            continue
        outcome = measure(workload, case)
        if isinstance(outcome, Failure):
            failures[case.system] = outcome
        elif isinstance(outcome, Hang) and case.system == SUBJECT:
            failures[case.system] = Failure("it hung")
        elif isinstance(outcome, Hang):
            hangs[case.system] += 1
        else:
            samples[case.system].append(outcome)
    series = {
        system: Series(figures, hangs[system]) if figures else Hang(hangs[system])
        for system, figures in samples.items()
    }
    return Result(workload, series | failures)
