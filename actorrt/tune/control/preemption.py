"""Trials that have been told to save and stop."""

from actorrt.gang.control.commands import Outbox, SetAlarm, WarnRanks
from actorrt.gang.control.core import Gang
from actorrt.gang.control.distributed_gang import DistributedGang
from actorrt.gang.topology import PREEMPTION_GRACE_S

_RETURN_S = 1.0  # For a trial that has saved to return by itself.
_UNHEEDED_S = 2.0


class WarnedTrials:
    """Times the trials of one process. One of several ranks has a grace period, as a training run has.

    Most of those never look at `context().preempting`, so each is stopped at its next checkpoint. One that
    has never saved and reports on regardless is not waited for.
    """

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._first_report_s: dict[int, float | None] = {}  # By trial, since its warning.

    def __contains__(self, key: int) -> bool:
        return key in self._first_report_s

    def warn(self, gang: Gang) -> None:
        if isinstance(gang, DistributedGang) and not gang.killed:
            gang.warn()
        elif gang.key not in self:
            self._first_report_s[gang.key] = None
            if not gang.stopping:
                self._outbox.commands += [WarnRanks(gang.key), SetAlarm(gang.key, PREEMPTION_GRACE_S)]

    def on_round(self, gang: Gang, now_s: float) -> None:
        first_s = self._first_report_s[gang.key] = self._first_report_s[gang.key] or now_s
        if gang.stopping:
            self._outbox.commands.append(SetAlarm(gang.key, _RETURN_S))
        elif not gang.saved_iteration and now_s - first_s >= _UNHEEDED_S:
            gang.kill()

    def forget(self, key: int) -> None:
        self._first_report_s.pop(key, None)
