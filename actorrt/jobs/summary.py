"""The summary of a job, and its `Status`."""

from actorrt.elastic.ledger import ElasticLedger
from actorrt.elastic.records import GroupEnded, GroupStarted, NodesAwaited
from actorrt.elastic.summary import ElasticSummary
from actorrt.gang.messages import Failure
from actorrt.jobs.job import ReplicaStatus, State, Status
from actorrt.runs.records import Record

_STATE_AFTER: dict[str | None, State] = {
    None: "RUNNING",
    "finished": "SUCCEEDED",
    "failed": "FAILED",
    "cancelled": "CANCELLED",
}


def describe_failure(ledger: ElasticLedger, group: int, failure: Failure) -> str:
    role, number = ledger.settings["replicas"][group]
    place = f"{role} {number} on node {ledger.latest[group].node_ids[0]}"
    if failure.type_name == "CommandFailed":
        return f"{place} {failure.message}"
    return f"{place} was stopped: {failure.summary}"


class JobSummary(ElasticSummary):
    @property
    def heading(self) -> str:
        return f"Job {self.ledger.settings['created_by']} is in {self.ledger.run}"

    def label(self, group: int) -> str:
        return "{} {}".format(*self.ledger.settings["replicas"][group])

    def status_line(self) -> str:
        """Nothing, since replicas do not report. Their own output shows their progress."""
        return ""

    def describe(self, record: Record) -> str | None:
        match record:
            case GroupEnded(group, "failed" | "lost" | "preempted"):
                failure = self.ledger.latest[group].failure
                return failure and describe_failure(self.ledger, group, failure)
            case GroupStarted(group, generation) if generation:
                return f"{self.label(group)} starts again."
            case NodesAwaited():
                return super().describe(record)
        return None

    def status(self, *, is_over: bool, error: Exception | None = None, was_stopped: bool = False) -> Status:
        """The job's status. Its end counts only once it `is_over`. `error` is what cut it off."""
        ledger, end = self.ledger, self.ledger.end
        state: State = "RUNNING" if ledger.latest else "PENDING"
        message = end.reason if end and end.state == "failed" else ledger.shortage or ""
        if is_over and end and end.state != "interrupted":
            state = _STATE_AFTER[end.state]
        elif was_stopped:  # Its controller may have been gone before it heard.
            state = "CANCELLED"
        elif is_over:
            state, message = "FAILED", f"The job was cut off. {error and (error.__cause__ or error)}"
        roles: dict[str, list[ReplicaStatus]] = {}
        for group, (role, _) in enumerate(ledger.settings["replicas"]):
            roles.setdefault(role, []).append(self._replica_status(group, is_over))
        is_last_unretried = bool(end and end.failure)
        return Status(state, message, ledger.failures - is_last_unretried, roles)

    def _replica_status(self, group: int, is_over: bool) -> ReplicaStatus:
        waiting: State = "CANCELLED" if is_over else "PENDING"
        if (attempt := self.ledger.latest.get(group)) is None:
            return ReplicaStatus(waiting)
        state = _STATE_AFTER.get(attempt.ending, waiting)
        is_outdated = state == "SUCCEEDED" and group not in self.ledger.finished_groups
        is_retried = state == "FAILED" and self.ledger.outcome != "failed"
        if is_outdated or is_retried or (is_over and state == "RUNNING"):
            state = waiting
        return ReplicaStatus(state, attempt.generation, attempt.node_ids[0])
