"""What the core of every run does alike: it records how the run ends, and lets its ranks save first."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from actorrt.gang.control.owner import GangOwner
from actorrt.gang.messages import Failure
from actorrt.runs.ledger import Ledger
from actorrt.runs.records import EndState, Record, RunEnded, failure_fields

FIRST_CAUSE = -1  # The key of the run's own exception among the attachments.


class RestartBudget(NamedTuple):
    limit: int = 0  # Negative for none.
    option: str = "max_failures="  # How the user sets it.

    def is_spent(self, failures: int) -> bool:
        return failures > self.limit >= 0

    def explain(self, failures: int) -> str:
        return f"That was failure {failures}, with {self.option}{self.limit}."


class RunCore(GangOwner):
    """The base of every run's core. Its state changes only by records, so a replay rebuilds it."""

    has_deadline = False  # Whether it may end with no word from its ranks or its caller.

    def __init__(self, ledger: Ledger, clock: Callable[[], float]) -> None:
        super().__init__()
        self.ledger = ledger
        self.attachments: dict[int, bytes] = {}  # Pickles for the caller, which no journal may hold.
        self._clock = clock
        self._draining_node_id: str | None = None  # The controller's own.

    def is_finished(self) -> bool:
        return self.ledger.end is not None and not self._gangs

    def has_handed_over(self) -> bool:
        """Whether its ranks have saved and ended, so that a controller on another node can go on."""
        return self._is_handing_over() and not self._gangs and self.ledger.end is None

    def stop(self, state: EndState, reason: str) -> None:
        """Let the ranks save, and start no more."""
        if self.ledger.end is None:
            self._end(state, reason)
            self._warn_all()
            self._go_on()

    def cancel(self, trial: int | None) -> None:
        if trial is None:
            self.stop("cancelled", "It was cancelled.")

    def interrupt(self, reason: str) -> None:
        """End the run at once. The controller is about to exit, and the ranks with it."""
        if self.ledger.end is None:
            self._end("interrupted", reason)
        self._abandon_gangs()

    def on_own_node_draining(self, node_id: str) -> None:
        """Have all ranks save, wherever they are, because they end with their controller."""
        self._draining_node_id = node_id
        if self._is_handing_over():
            self._warn_all()

    @abstractmethod
    def _go_on(self) -> None:
        """Start whatever can start, and record the end if nothing is left."""

    @abstractmethod
    def _warn_all(self) -> None: ...

    @abstractmethod
    def _abandon_gangs(self) -> None:
        """Leave nothing marked as running."""

    def _is_handing_over(self) -> bool:
        return self._draining_node_id is not None

    def _end(self, state: EndState, reason: str, failure: Failure | None = None) -> None:
        self._record(RunEnded(state, reason, self._clock(), failure_fields(failure)))
        if failure and failure.exception:
            self.attachments[FIRST_CAUSE] = failure.exception

    def _record(self, record: Record) -> None:
        self.outbox.records.append(record)
        self.ledger.apply(record)
