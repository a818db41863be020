"""Why a sweep ends, and what its caller then raises."""

from actorrt.errors import Unschedulable
from actorrt.runs.causes import Fault
from actorrt.runs.records import EndState
from actorrt.tune.errors import GaveUp, TuneError
from actorrt.tune.ledger import SweepLedger
from actorrt.tune.trial_state import TrialStatus

_ALIKE_FAILURES_MAX = 5
_ALL_FAILED = "Every trial failed."


class AlikeFailures:
    """Notices that the first trials of a call all fail for one cause, before any has shown that it works."""

    REASON = f"The first {_ALIKE_FAILURES_MAX} trials all failed alike, before any result."

    def __init__(self) -> None:
        self._causes: list[object] | None = []

    def on_success(self) -> None:
        self._causes = None

    def on_failed(self, fault: Fault) -> bool:
        """Whether there have now been enough to give up."""
        if self._causes is None or self._causes[-1:] not in ([], [fault.cause]):
            self._causes = None
            return False
        self._causes.append(fault.cause)
        return len(self._causes) == _ALIKE_FAILURES_MAX


def how_it_went(ledger: SweepLedger) -> tuple[EndState, str]:
    """The state and the reason of a sweep that has no trial left to run."""
    failed, cancelled = (len(ledger.by_status[it]) for it in (TrialStatus.ERROR, TrialStatus.PAUSED))
    if ledger.states and failed == len(ledger.states):
        return "failed", _ALL_FAILED
    if cancelled:
        return "finished", f"Its trials have ended, but for {cancelled} that a resume can continue."
    return "finished", "All its trials have ended."


def raise_if_failed(ledger: SweepLedger) -> None:
    """Raise why a sweep has failed. Failed trials alone raise nothing, since `Results.errors` has them."""
    if (end := ledger.end) is None or end.state != "failed" or end.reason == _ALL_FAILED:
        return
    if end.failure is None:
        raise TuneError(end.reason)
    if end.failure[1] == end.reason:  # A trial can never be placed.
        raise Unschedulable(end.reason)
    raise GaveUp(
        f"{end.reason}\n\n{Fault('', *end.failure[:3]).in_full}\n\nThe sweep in {ledger.run} has stopped. "
        "To go on after a fix, run it with that name and storage, and retry_errored=True."
    )
