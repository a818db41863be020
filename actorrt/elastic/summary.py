"""The summary of a run of replica groups."""

import time
from collections.abc import Iterable
from typing import Any

from actorrt.elastic import records as r
from actorrt.elastic.ledger import ElasticLedger, group_folder
from actorrt.elastic.timeline import Attempt
from actorrt.gang.messages import Failure
from actorrt.runs.causes import Fault
from actorrt.runs.formatting.plain_json import cells, jsonable
from actorrt.runs.formatting.text import format_value
from actorrt.runs.records import Record
from actorrt.runs.summary import NotFound, Summary, TextTable, describe_checkpoints
from actorrt.storage.metrics import added_names, flatten

EVENTS_MAX = 1000  # The latest attempts, and the latest checkpoints, that are listed.
_METRICS_SHOWN_MAX = 6


class ElasticSummary(Summary):
    ledger: ElasticLedger

    def label(self, group: int) -> str:
        return f"Group {group}"

    def details(self) -> dict[str, Any]:
        ledger, details = self.ledger, super().details()
        now = time.time() if self.is_live else details["updated"]
        groups = [
            {
                "group": group,
                "label": self.label(group),
                "useful_share": ledger.timeline.useful_share(group, now),
                "logs": self.logs_of(str(group)),
            }
            for group in sorted(ledger.latest)
        ]
        commits = [
            {"group": it.group, "name": it.name, "iteration": it.iteration, "time": it.time_s}
            for it in ledger.commits[-EVENTS_MAX:]
        ]
        return {
            **details,
            "now": now,
            "config": jsonable(ledger.config),
            "waiting": ledger.shortage if self.is_live else None,
            "failed_because": ledger.end.reason if ledger.end and ledger.end.state == "failed" else None,
            "groups": groups,
            "attempts": [self._describe_attempt(attempt) for attempt in ledger.attempts[-EVENTS_MAX:]],
            "nodes_set_aside": [
                node_id
                for node_id in ledger.bad_nodes
                if not any(node_id in attempt.node_ids for attempt in ledger.latest.values())
            ],
            "commits": commits,
            "checkpoints": describe_checkpoints(ledger.checkpoints, ledger.folder_of),
        }

    def folder_of(self, owner: str) -> str:
        if owner not in map(str, self.ledger.latest):
            raise NotFound(f"This run has no replica group {owner!r}.")
        return group_folder(self.ledger.run, int(owner))

    def history_of(self, owner: str) -> list[dict[str, Any]]:
        return self.ledger.history

    def rows(self) -> list[dict[str, Any]]:
        return self.ledger.history

    def status_line(self) -> str:
        ledger, latest = self.ledger, self.ledger.checkpoints.latest
        state = f"{ledger.end.state.capitalize()} at" if ledger.end else "At"
        if ledger.end and any(attempt.ending is None for attempt in ledger.latest.values()):
            state = "Stopping at"
        saved = f"last checkpoint at iteration {latest.iteration:,}" if latest else "no checkpoint"
        shown = list(self._last_metrics().items())[:_METRICS_SHOWN_MAX]
        values = ", ".join(f"{name}={format_value(value)}" for name, value in shown)
        line = f"{state} iteration {ledger.iteration:,}, {saved}, {ledger.restarts} restart(s)"
        return f"{line}: {values}" if values else line

    def table(self, rows_max: int, *, is_narrow: bool = False) -> TextTable:
        """The latest iterations."""
        results = [dict(flatten(result)) for result in self.ledger.history[-rows_max:]]
        names = {name: None for result in results for name in result if name not in added_names(result)}
        iteration, total_s, _ = added_names(results[-1] if results else {})
        columns = [iteration, *list(names)[:_METRICS_SHOWN_MAX], total_s]
        rows = [[format_value(result.get(name, "")) for name in columns] for result in results]
        return TextTable(["iteration", *columns[1:]], rows)

    def describe(self, record: Record) -> str | None:
        match record:
            case r.GroupStarted(group, _, node_ids, iteration):
                source = f", from iteration {iteration}" if iteration else ""
                size = f"{len(node_ids)} rank(s) on {len(set(node_ids))} node(s)"
                return f"{self._name(group)} starts with {size}{source}."
            case r.GroupEnded(group, "failed" | "lost") if failure := self.ledger.latest[group].failure:
                where = f" in {failure.place}" if failure.place else ""
                return f"{self._name(group)} failed{where}: {failure.summary.splitlines()[0]}"
            case r.GroupEnded(group, "preempted" | "resized" as ending):
                return f"{self._name(group)} was {ending}."
            case r.NodesAwaited(shortage):
                return f"Waiting for a node. {shortage}"
        return None

    def conclusion(self) -> str | None:
        return None if self.ledger.has_begun else "It had finished already."

    def _name(self, group: int) -> str:
        of_group = f" of group {group}" if self.ledger.planned > 1 else ""
        return f"Generation {self.ledger.latest[group].generation}{of_group}"

    def _last_metrics(self) -> dict[str, Any]:
        last = self.ledger.history[-1] if self.ledger.history else {}
        return cells(last, without=added_names(last))

    def _figures(self) -> dict[str, Any]:
        ledger = self.ledger
        return {"iterations": ledger.iteration, "restarts": ledger.restarts, "metrics": self._last_metrics()}

    def _last_times(self) -> Iterable[float]:
        return (span.seen_s for span in self.ledger.timeline.spans)

    def _faults(self) -> Iterable[Fault]:
        for it in self.ledger.attempts:
            if it.failure and it.ending in ("failed", "lost"):
                where = f"{self.label(it.group)}, generation {it.generation}, {it.failure.place}"
                yield Fault(where.rstrip(", "), *it.failure[:3])

    def _describe_attempt(self, attempt: Attempt) -> dict[str, Any]:
        ending, ended_s, failure = attempt.ending, attempt.ended_s, attempt.failure
        if ending == "interrupted" or not (ending or self.is_live):
            # A killed controller wrote no end, and its successor may have come days later.
            spans = [span for span in self.ledger.timeline.spans if span.started_s <= attempt.started_s]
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
            "failure": failure and _describe_failure(failure),
            "slowest": attempt.slowest and attempt.slowest._asdict(),
        }


def _describe_failure(failure: Failure) -> dict[str, Any]:
    return {"summary": failure.summary.partition("\n")[0], "rank": failure.rank, "node_id": failure.node_id}
