"""A training run, a launched script or a job as plain data."""

import time
from typing import Any

from actorrt.dashboard.causes import Fault, group_by_cause
from actorrt.dashboard.plain import cells, jsonable
from actorrt.dashboard.run_view import NotFound, RunView, describe_checkpoints, metric_names
from actorrt.gang.messages import Failure
from actorrt.jobs.controller import JOB
from actorrt.jobs.ledger import JobLedger
from actorrt.runs.elastic_ledger import Attempt, ElasticLedger, group_folder
from actorrt.runs.opening import Record
from actorrt.storage.metrics import added_names
from actorrt.train.controller import TRAINING
from actorrt.train.result import Result

EVENTS_MAX = 1000  # The latest attempts, and the latest checkpoints, that are listed.


class TrainingView(RunView):
    kind = TRAINING
    kind_name = "training"

    def _new_ledger(self) -> ElasticLedger:
        return ElasticLedger(self.run, self.settings)

    def _label(self, group: int) -> str:
        return f"Group {group}"

    def _start_over(self) -> None:
        self._ledger = self._new_ledger()
        self._metric_names: dict[str, None] = {}
        self._waiting: str | None = None

    def _fold(self, records: list[Record]) -> None:
        for record in records:
            self._ledger.apply(record)
            if record[0] in ("waiting", "attempt"):
                self._waiting = record[1] if record[0] == "waiting" else None
        self._metric_names |= dict.fromkeys(metric_names([it[2] for it in records if it[0] == "result"]))

    def _outcome(self) -> str:
        return self._ledger.outcome or "interrupted"

    def _last_times(self) -> list[float]:
        return [span.seen_s for span in self._ledger.timeline.spans]

    def _describe(self) -> dict[str, Any]:
        result = Result(self._ledger)
        return {
            "iterations": self._ledger.iteration,
            "restarts": result.restarts,
            "metrics": cells(result.metrics, without=added_names(result.metrics)),
        }

    def details(self) -> dict[str, Any]:
        ledger, summary = self._ledger, self.summary()
        now = time.time() if self.is_live else summary["updated"]
        faults = (
            Fault(
                f"{self._label(it.group)}, generation {it.generation}, {it.failure.place}".rstrip(", "),
                *it.failure[:3],
            )
            for it in ledger.attempts
            if it.failure and it.ending in ("failed", "lost")
        )
        return {
            **summary,
            "now": now,
            "config": jsonable(Result(ledger).config),
            "metric_names": list(self._metric_names),
            "waiting": self._waiting if self.is_live else None,
            "failed_because": ledger.error and ledger.error[0],
            "errors": group_by_cause(faults),
            "groups": [
                {
                    "group": group,
                    "label": self._label(group),
                    "useful_share": ledger.useful_share(group, now),
                    "logs": self._logs_of(str(group)),
                }
                for group in sorted(ledger.latest)
            ],
            "attempts": [self._describe_attempt(attempt) for attempt in ledger.attempts[-EVENTS_MAX:]],
            "commits": [event._asdict() for event in ledger.checkpoint_events[-EVENTS_MAX:]],
            "checkpoints": describe_checkpoints(
                ledger.checkpoints, lambda checkpoint: group_folder(self.run, checkpoint.lender or 0)
            ),
        }

    def curves(self, metric: str, trial_ids: list[str]) -> dict[str, Any]:
        return {"run": self._curves.thinned("", self._ledger.history, metric)}

    def csv_rows(self) -> list[dict[str, Any]]:
        return self._ledger.history

    def _folder_of(self, owner: str) -> str:
        if owner not in map(str, self._ledger.latest):
            raise NotFound(f"This run has no replica group {owner!r}.")
        return group_folder(self.run, int(owner))

    def _describe_attempt(self, attempt: Attempt) -> dict[str, Any]:
        ending, ended_s = attempt.ending, attempt.ended_s
        if ending == "interrupted" or not (ending or self.is_live):
            # A killed controller wrote no end, and its successor may have come days later.
            spans = [span for span in self._ledger.timeline.spans if span.started_s <= attempt.started_s]
            ending, ended_s = "interrupted", min(spans[-1].seen_s, ended_s or spans[-1].seen_s)
        return {
            "group": attempt.group,
            "generation": attempt.generation,
            "ranks": len(attempt.node_ids),
            "nodes": list(dict.fromkeys(attempt.node_ids)),
            "from_iteration": attempt.iteration,
            "started": attempt.started_s,
            "running": attempt.running_s,
            "last_result": attempt.last_result_time,
            "useful_seconds": attempt.useful_s,
            "ended": ended_s,
            "ending": ending,
            "failure": attempt.failure and _describe_failure(attempt.failure),
            "slowest": attempt.slowest and attempt.slowest._asdict(),
        }


class JobView(TrainingView):
    kind = JOB
    kind_name = "job"

    def _new_ledger(self) -> ElasticLedger:
        self._job = JobLedger(self.run, [])
        return self._job

    def _label(self, group: int) -> str:
        return "{} {}".format(*self.settings["replicas"][group])

    def _outcome(self) -> str:
        return self._job.outcome or ("cancelled" if self._job.is_cancelled else "interrupted")


def _describe_failure(failure: Failure) -> dict[str, Any]:
    return {"summary": failure.summary.partition("\n")[0], "rank": failure.rank, "node_id": failure.node_id}
