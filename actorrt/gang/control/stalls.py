"""Tells the user when a gang has gone much longer without progress than its run ever did.

A closed round, an average, an upload and any output are progress. A stall is a guess, so nothing is killed.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from actorrt.gang.control.commands import Outbox, SampleActivity, ShowStacks
from actorrt.gang.control.core import Gang
from actorrt.gang.control.distributed_gang import DistributedGang
from actorrt.gang.stack_text import name_ranks
from actorrt.wire.schemas import Activity

SAMPLE_S = 5.0
QUIET_S_MIN = 40.0
LONGER_BY = 3
_SHOWN_GANGS_MAX = 3


class Stall(NamedTuple):
    quiet_s: float
    stopped_ranks: list[int]  # By a signal or a debugger.


@dataclass
class _Quiet:
    """One generation of a gang, since its last progress."""

    generation: int
    progress: int
    duration_s: float = 0.0
    written: dict[int, int] = field(default_factory=dict)  # By rank: the most bytes that were seen.
    stopped: set[int] = field(default_factory=set)  # At the last sample.
    told_stopped: set[int] = field(default_factory=set)
    is_told: bool = False


class StallWatch:
    """All gangs of a run share one longest gap, so a sweep learns it from its first trials."""

    def __init__(self, gangs: Mapping[int, Gang], outbox: Outbox) -> None:
        self._gangs = gangs
        self._outbox = outbox
        self._quiet: dict[int, _Quiet] = {}
        self._longest_s = 0.0

    def on_sample_due(self) -> None:
        """Called every `SAMPLE_S`. Only the ranks of a gang that has not reported since are looked at."""
        earlier, self._quiet = self._quiet, {}
        for key, gang in self._gangs.items():
            if gang.stopping or not gang.has_ranks:
                continue
            quiet = earlier.get(key)
            if quiet is None or quiet.generation != gang.generation:
                quiet = _Quiet(gang.generation, gang.progress)
            self._quiet[key] = quiet
            if quiet.progress != gang.progress:
                quiet.progress, quiet.stopped, quiet.told_stopped = gang.progress, set(), set()
                self._on_progress(quiet)
            elif gang.waits_for_owner:
                quiet.duration_s = 0.0
            else:
                self._outbox.commands.append(SampleActivity(key, gang.generation))

    def stall_of(self, key: int) -> Stall | None:
        """The gang's stall, from when the user is told of it until it is over."""
        quiet = self._quiet.get(key)
        if quiet is None or not (quiet.is_told or quiet.told_stopped & quiet.stopped):
            return None
        return Stall(quiet.duration_s, sorted(quiet.told_stopped & quiet.stopped))

    def on_returned(self, key: int) -> None:
        """Count a function's return as progress, so that one which never reports sets the pace too."""
        if quiet := self._quiet.get(key):
            self._on_progress(quiet)

    def on_activity(self, key: int, generation: int, ranks: Mapping[int, Activity]) -> None:
        """`ranks` are those that have a process."""
        quiet = self._quiet.get(key)
        if quiet is None or quiet.generation != generation or not ranks:
            return
        stopped = {rank for rank, activity in ranks.items() if activity["is_stopped"]}
        still_stopped, quiet.stopped = stopped & quiet.stopped, stopped  # A profiler stops one for a moment.
        more = {r: it["written"] for r, it in ranks.items() if it["written"] > quiet.written.get(r, -1)}
        quiet.written |= more
        if more:
            if isinstance(gang := self._gangs.get(key), DistributedGang):
                gang.note_activity()
            self._on_progress(quiet)
        elif not stopped:  # Time spent stopped says nothing about the run's pace.
            quiet.duration_s += SAMPLE_S
        if still_stopped - quiet.told_stopped:
            quiet.told_stopped |= still_stopped
            notice = (
                f"A signal or a debugger has stopped {name_ranks(still_stopped)}. "
                "The run waits: send SIGCONT to go on."
            )
            self._outbox.commands.append(ShowStacks(key, notice))
        elif not quiet.is_told and quiet.duration_s >= max(QUIET_S_MIN, LONGER_BY * self._longest_s):
            self._tell(key)

    def _on_progress(self, quiet: _Quiet) -> None:
        self._longest_s = max(self._longest_s, quiet.duration_s)
        quiet.duration_s, quiet.is_told = 0.0, False

    def _tell(self, key: int) -> None:
        """Show one notice for this gang and for all that went quiet at about the same time."""
        least_s = self._quiet[key].duration_s / 2
        keys = [k for k, quiet in self._quiet.items() if not quiet.is_told and quiet.duration_s >= least_s]
        keys.sort(key=lambda k: -self._quiet[k].duration_s)
        before = f"The longest gap before was about {self._longest_s:g} s. " if self._longest_s else ""
        unshown = len(keys[_SHOWN_GANGS_MAX:])
        for index, told in enumerate(keys):
            quiet = self._quiet[told]
            quiet.is_told = True
            notice = f"No report and no output for {quiet.duration_s:g} s. {before}"
            if index == 0 and unshown:
                notice += f"{unshown} more are as quiet, which `actorrt stacks` shows. "
            if index < _SHOWN_GANGS_MAX:
                gang = self._gangs.get(told)
                has_deadline = isinstance(gang, DistributedGang) and gang.distributed.has_deadline
                notice += f"It may be stuck, and is left running{' until its deadline' * has_deadline}."
                self._outbox.commands.append(ShowStacks(told, notice))
