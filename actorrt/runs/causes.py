"""Failures grouped by cause: one type, raised at one line, with messages that differ only in particulars."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

_PARTICULARS = re.compile(
    r"""
    (?<![\w.])/[^\s'",:]+                   # An absolute path.
    | \btmp\w{6,}                           # A name from tempfile.
    | \b[0-9a-f]{8}(-?[0-9a-f])*\b          # An id, a digest or a UUID.
    | [-+]?\w*\d\w*(\.\d+)?(e[-+]?\d+)?     # A number, or a word with one in it.
    """,
    re.VERBOSE,
)
_FRAME = re.compile(r'^\s*File "(?:.*/)?(.*)", line (\d+)', re.MULTILINE)
_HOW_IT_DIED = re.compile(r"SIG[A-Z]+|(?:code|status) \d+")


class Fault(NamedTuple):
    where: str  # A trial's id, or an attempt's.
    type_name: str
    message: str
    traceback: str
    time_s: float | None = None
    lost_s: float | None = None  # The work that it undid.
    down_s: float | None = None  # From the failure until the work went on.

    @property
    def cause(self) -> tuple[object, ...]:
        """Equal for failures that one fix would mend."""
        headline = self.message.partition("\n")[0]
        words = (self.type_name, _PARTICULARS.sub("#", headline), *_HOW_IT_DIED.findall(headline))
        return (*words, *_FRAME.findall(self.traceback)[-1:])

    @property
    def headline(self) -> str:
        return f"{self.type_name}: {self.message}".partition("\n")[0]

    @property
    def in_full(self) -> str:
        return self.traceback.rstrip() or f"{self.type_name}: {self.message}"

    def as_dict(self) -> dict[str, Any]:
        return {"type": self.type_name, "message": self.message, "traceback": self.traceback}


def describe_cause(alike: list[Fault]) -> dict[str, Any]:
    """The first of these failures, with the places, times and summed costs of all. Unknowns are None."""
    times_s = [it.time_s for it in alike if it.time_s is not None]
    losses_s = [it.lost_s for it in alike if it.lost_s is not None]
    downs_s = [it.down_s for it in alike if it.down_s is not None]
    return {
        **alike[0].as_dict(),
        "where": [it.where for it in alike],
        "first": min(times_s, default=None),
        "last": max(times_s, default=None),
        "lost_seconds": sum(losses_s) if losses_s else None,
        "down_seconds": sum(downs_s) if downs_s else None,
    }


def group_by_cause(faults: Iterable[Fault]) -> list[list[Fault]]:
    """Group failures by cause, with the commonest first."""
    groups: dict[tuple[object, ...], list[Fault]] = {}
    for fault in faults:
        groups.setdefault(fault.cause, []).append(fault)
    return sorted(groups.values(), key=len, reverse=True)
