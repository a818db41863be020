"""A job as a function of its journal: the records of a training run, in which each replica is a group."""

from collections import Counter

from actorrt.gang.messages import Failure
from actorrt.jobs.job import ReplicaStatus, State, Status
from actorrt.jobs.replicas import Replica
from actorrt.runs.elastic_ledger import ElasticLedger
from actorrt.runs.opening import Record

_STATE_AFTER: dict[str | None, State] = {None: "RUNNING", "finished": "SUCCEEDED", "failed": "FAILED"}


class JobLedger(ElasticLedger):
    def __init__(self, run: str, replicas: list[Replica]) -> None:
        super().__init__(run, {"checkpoints": {}})
        self.replicas = replicas
        self.failures_of: Counter[int] = Counter()
        self.is_cancelled = False
        self._shortage = ""

    def apply(self, record: Record) -> None:
        match record:
            case ["restarted", _]:
                self.finished_groups.clear()
            case ["cancelled", _]:
                self.is_cancelled = True
            case _:
                super().apply(record)
        match record:
            case ["ended", group, "failed", *_]:
                self.failures_of[group] += 1
            case ["waiting", shortage, _]:
                self._shortage = shortage
            case ["attempt", *_]:
                self._shortage = ""

    def describe(self, group: int, failure: Failure) -> str:
        place = f"{self.replicas[group].label} on node {self.latest[group].node_ids[0]}"
        if failure.type_name == "CommandFailed":
            return f"{place} {failure.message}"
        return f"{place} was stopped: {failure.summary}"

    def status(self, is_over: bool, error: Exception | None = None) -> Status:
        """Its outcome counts once it `is_over`. `error` is what cut it off."""
        state: State = "RUNNING" if self.latest else "PENDING"
        message = self.error[0] if self.error else self._shortage
        if is_over and (self.outcome or self.is_cancelled):
            state = "SUCCEEDED" if self.outcome == "finished" else "FAILED" if self.outcome else "CANCELLED"
        elif is_over:
            state, message = "FAILED", f"The job was cut off. {error and (error.__cause__ or error)}"
        roles: dict[str, list[ReplicaStatus]] = {}
        for group, replica in enumerate(self.replicas):
            roles.setdefault(replica.role, []).append(self._replica_status(group, is_over))
        is_last_unretried = bool(self.error and self.error[1])
        return Status(state, message, self.failures - is_last_unretried, roles)

    def _replica_status(self, group: int, is_over: bool) -> ReplicaStatus:
        waiting: State = "CANCELLED" if is_over else "PENDING"
        if (attempt := self.latest.get(group)) is None:
            return ReplicaStatus(waiting)
        state = _STATE_AFTER.get(attempt.ending, waiting)
        is_outdated = state == "SUCCEEDED" and group not in self.finished_groups
        is_retried = state == "FAILED" and not self.outcome
        if is_outdated or is_retried or (is_over and state == "RUNNING"):
            state = waiting
        return ReplicaStatus(state, attempt.generation, attempt.node_ids[0])
