"""Medians, spread, ratios and verdicts."""

import statistics
from dataclasses import dataclass
from enum import StrEnum

from benchmarks.harness.model import SUBJECT, Failure, Hang, Limit, Target, Workload


class Verdict(StrEnum):
    MET = "met"
    MISSED = "missed"
    UNKNOWN = "not measured"


@dataclass(frozen=True)
class Series:
    """The figures of one system's repeats."""

    samples: list[float]
    hangs: int = 0
    """Further repeats, which hung and so have no figure."""

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def spread(self) -> float | None:
        """The range as a share of the median. One sample says nothing about it."""
        if len(self.samples) < 2:
            return None
        return (max(self.samples) - min(self.samples)) / self.median


@dataclass(frozen=True)
class Result:
    workload: Workload
    by_system: dict[str, Series | Hang | Failure]

    @property
    def failures(self) -> dict[str, Failure]:
        return {system: outcome for system, outcome in self.by_system.items() if isinstance(outcome, Failure)}

    def ratios_to(self, reference: str) -> list[float]:
        """One for each round. The last figure of a system with fewer repeats stands for its later rounds."""
        ours, theirs = self.by_system.get(SUBJECT), self.by_system.get(reference)
        if not (isinstance(ours, Series) and isinstance(theirs, Series)):
            return []
        rounds = range(1, 1 + max(len(ours.samples), len(theirs.samples)))
        return [ours.samples[:n][-1] / theirs.samples[:n][-1] for n in rounds]

    def ratio_to(self, reference: str) -> float | None:
        return statistics.median(ratios) if (ratios := self.ratios_to(reference)) else None

    @property
    def subject_median(self) -> float | None:
        ours = self.by_system.get(SUBJECT)
        return ours.median if isinstance(ours, Series) else None

    def verdict(self, target: Target | Limit) -> Verdict:
        if isinstance(target, Limit):
            measured, bound = self.subject_median, target.bound
        else:
            measured, bound = self.ratio_to(target.reference), float(target.ratio)
        if measured is None:
            return Verdict.UNKNOWN
        met = measured >= bound if self.workload.higher_is_better else measured <= bound
        return Verdict.MET if met else Verdict.MISSED
