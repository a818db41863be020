"""The terms in which the catalog describes benchmarks."""

from dataclasses import dataclass, field
from fractions import Fraction

SUBJECT = "actorrt"
"""The system that every target is about."""


@dataclass(frozen=True)
class Case:
    """How one system takes part in one workload. Code is named as `module:attribute`."""

    system: str
    adapter: str | None = None
    """The class that the workload's function drives. Without one, the function is plain and stands alone."""
    function: str | None = None
    """Replaces the workload's function, for a floor that has no API to drive."""
    arguments: dict[str, int] = field(default_factory=dict)
    """Override the workload's, where a slow system does less of a work whose figure is a rate."""
    figure: str | None = None
    """Replaces the workload's, for a yardstick that is measured inside another case's runs."""
    hidden_packages: tuple[str, ...] = ()
    """Made to look uninstalled, where their mere presence would burden the system."""
    repeats_max: int | None = None
    time_limit_s: int = 120


@dataclass(frozen=True)
class Target:
    """A bound on the median of the subject's figures, each divided by that of `reference` in its round."""

    reference: str
    ratio: Fraction


@dataclass(frozen=True)
class Limit:
    """A bound on the subject's median itself, in the workload's unit."""

    bound: float


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    unit: str
    higher_is_better: bool
    function: str
    cases: tuple[Case, ...]
    targets: tuple[Target | Limit, ...]
    arguments: dict[str, int] = field(default_factory=dict)
    whole_program: bool = False
    """The figure is the time from the interpreter's start to its exit, not what the function returns."""
    figure: str | None = None
    """The function returns a dict, and this is the key. Workloads that differ only in it share their runs."""
    run_again: bool = False
    """The program runs twice with `ACTORRT_KEEP_WARM` set, and the figure is that of the second run."""
    takes_turns_with: str | None = None
    """This system's program runs at the same time as the subject's, and their `RateTimer`s take turns."""


@dataclass(frozen=True)
class Failure:
    """A measurement that gave no figure."""

    reason: str
    output: str = ""


@dataclass(frozen=True)
class Hang:
    """A system never did what was being timed. For a peer that is a finding, and not a failure."""

    count: int = 1


Measurement = float | Hang | Failure
