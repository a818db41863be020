"""A job's decisions. Each replica is a group of one rank, whose slot is the bundle of the same number."""

from actorrt.gang.control.distributed_gang import DistributedGang
from actorrt.gang.messages import Failure
from actorrt.jobs.ledger import JobLedger
from actorrt.jobs.specs import RetryPolicy
from actorrt.runs.elastic import ElasticCore
from actorrt.runs.elastic_ledger import Ending, failure_fields


class JobCore(ElasticCore):
    expects_progress = False  # A replica may be a server, which is quiet by design.

    ledger: JobLedger
    _is_restarting = False  # The last replicas are stopping, after which all start again.

    def start(self, config: bytes | None) -> None:
        self._is_closing = self.ledger.is_cancelled
        super().start(config)

    def on_shutdown(self) -> None:
        if not (self.ledger.outcome or self.ledger.is_cancelled):
            self._record(["cancelled", self._clock()])
        super().on_shutdown()

    def _go_on(self) -> None:
        self._is_restarting &= bool(self._gangs)
        if self._are_slots_current and not self._is_restarting:
            slots, waiting = {slot.bundle: slot for slot in self._free_slots()}, self._waiting_groups()
            ready = [group for group in waiting if group in slots]
            if ready == waiting or self._gangs:  # An application starts whole, or not at all.
                for group in ready:
                    self._begin(group, [slots[group]])
        has_finished = len(self.ledger.finished_groups) == self._plan.groups
        if has_finished and self.ledger.outcome is None:
            self._record(["finished", self._clock()])

    def _update_quorum(self) -> None:
        """Commands never average."""

    def _ending_of(self, gang: DistributedGang) -> Ending:
        ending = super()._ending_of(gang)
        is_ordered = self._is_restarting or (self._is_closing and ending != "finished")
        return "interrupted" if is_ordered else ending

    def _judge(self, group: int, ending: Ending, failure: Failure | None) -> None:
        if ending in ("finished", "interrupted"):
            return
        replica, ledger = self.ledger.replicas[group], self.ledger
        is_alone = replica.retry_policy is RetryPolicy.REPLICA
        spent = ledger.failures_of[group]
        if not is_alone:
            spent = sum(
                n for other, n in ledger.failures_of.items() if ledger.replicas[other].role == replica.role
            )
        if failure and ending == "failed" and spent > replica.max_retries >= 0:
            count = f"That was failure {spent}, with max_retries={replica.max_retries}."
            self._fail(f"{ledger.describe(group, failure)} {count}", failure)
        elif not is_alone:
            self._is_restarting = True
            self._record(["restarted", self._clock()])
            self._warn_all()

    def _give_up(self, why: str, failure: Failure | None) -> None:
        """For want of a node, so no replica is the cause."""
        self._fail(why, None)

    def _fail(self, why: str, failure: Failure | None) -> None:
        self._record(["failed", self._clock(), why, failure_fields(failure)])
        self._warn_all()
