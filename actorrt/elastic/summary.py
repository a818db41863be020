"""The summary of a run of replica groups."""

import heapq
import re
import time
from bisect import bisect_left
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

from actorrt.elastic import records as r
from actorrt.elastic.ledger import ElasticLedger, group_folder
from actorrt.elastic.timeline import Attempt
from actorrt.elastic.wall_clock import AttemptTimes, WallClock
from actorrt.gang.messages import Failure
from actorrt.gang.stack_text import name_ranks
from actorrt.runs.causes import Fault
from actorrt.runs.formatting.numbers import number_names
from actorrt.runs.formatting.plain_json import cells, jsonable
from actorrt.runs.formatting.text import format_value
from actorrt.runs.records import Record
from actorrt.runs.summary import NotFound, Summary, TextTable, describe_checkpoints
from actorrt.storage.metrics import added_names, flatten

EVENTS_MAX = 1000  # The latest attempts, and the latest checkpoints, that are listed.
_METRICS_SHOWN_MAX = 6
_METRIC_SETS_MAX = 20  # Of results with different metrics, this many supply the latest values.
_ITERATION = itemgetter("training_iteration")
_COUNTERS = {"epoch", "epochs", "step", "steps", "iteration", "iter", "batch", "time", "lr", "rank"}
_HELD_OUT = {"val", "valid", "validation", "eval", "test"}


class ElasticSummary(Summary):
    ledger: ElasticLedger

    def label(self, group: int) -> str:
        return f"Group {group}"

    def details(self) -> dict[str, Any]:
        ledger, details = self.ledger, super().details()
        timeline = ledger.timeline
        times = filter(None, [details["updated"], *(span.seen_s for span in timeline.spans[-1:])])
        now = time.time() if self.is_live else max(times, default=0.0)
        clock = self._wall_clock(now)
        compared = {attempt.group: attempt for attempt in ledger.attempts if attempt.slowest}
        groups = [
            {
                "group": group,
                "label": self.label(group),
                "useful_share": timeline.useful_share(group, now) if group in clock.measured_groups else None,
                "lags": _describe_lags(compared.get(group)),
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
            "attempts": [_describe_attempt(times) for times in clock.attempts[-EVENTS_MAX:]],
            "calls": [{"started": it.started_s, "ended": timeline.end_of(it, now)} for it in timeline.spans],
            "wall_clock": clock.parts(),
            "nodes_set_aside": [
                node_id
                for node_id in ledger.bad_nodes
                if not any(node_id in attempt.node_ids for attempt in ledger.latest.values())
            ],
            "commits": commits,
            "checkpoint_metric": ledger.retention.metric,
            "checkpoint_mode": ledger.retention.mode,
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
                cause = failure.summary.splitlines()[0]
                where = (
                    f" in {failure.place}" if failure.place and f"node {failure.node_id}" not in cause else ""
                )
                return f"{self._name(group)} failed{where}: {cause}"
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
        """Each metric's latest value, with those of the last result first."""
        history = self.ledger.history
        samples = heapq.nlargest(_METRIC_SETS_MAX, self.ledger.result_samples.values(), key=_ITERATION)
        metrics: dict[str, Any] = {}
        for result in [*history[-1:], *filter(self._still_counts, samples)]:
            for name, value in cells(result, without=added_names(result)).items():
                metrics.setdefault(name, value)
        return metrics

    def _still_counts(self, result: dict[str, Any]) -> bool:
        place = bisect_left(history := self.ledger.history, _ITERATION(result), key=_ITERATION)
        return place < len(history) and history[place] is result

    def _figures(self) -> dict[str, Any]:
        ledger, metrics, spans = self.ledger, self._last_metrics(), self.ledger.timeline.spans
        numbers = [name for name in number_names(ledger.result_samples.values()) if name in metrics]
        seconds = sum(span.seen_s - span.started_s for span in spans)
        if self.is_live and spans:  # A reader adds the time since `updated`.
            seconds -= spans[-1].seen_s - spans[-1].active_s
        return {
            "iterations": ledger.iteration,
            "restarts": ledger.restarts,
            "metrics": metrics,
            "main_metric": _main_metric(numbers, ledger.retention.metric),
            "seconds": seconds,
        }

    def _last_times(self) -> Iterable[float]:
        return (span.active_s for span in self.ledger.timeline.spans)

    def _wall_clock(self, now_s: float) -> WallClock:
        owns_checkpoints = self.kind.name != "launch" or bool(self.ledger.commits or self.ledger.held)
        return WallClock(self.ledger, now_s, is_live=self.is_live, owns_checkpoints=owns_checkpoints)

    def _faults(self) -> Iterable[Fault]:
        for times in self._wall_clock(time.time()).attempts:
            it = times.attempt
            if it.failure and it.ending in ("failed", "lost"):
                where = f"{self.label(it.group)}, generation {it.generation}, {it.failure.place}"
                yield Fault(where.rstrip(", "), *it.failure[:3], times.ended_s, times.lost_s, times.down_s)


def _main_metric(names: list[str], kept_by: str | None) -> str | None:
    """The metric that best stands for the run: that of its checkpoints, a loss, or else any but a counter."""

    def precedence(name: str) -> tuple[bool, ...]:
        words = set(re.split(r"[^a-z]+", name.lower()))
        return name != kept_by, "loss" not in words, bool(words & _COUNTERS), not words & _HELD_OUT

    return min(names, key=precedence, default=None)


def _describe_attempt(times: AttemptTimes) -> dict[str, Any]:
    attempt, stall = times.attempt, times.attempt.stall
    return {
        "group": attempt.group,
        "generation": attempt.generation,
        "ranks": len(attempt.node_ids),
        "nodes": list(dict.fromkeys(attempt.node_ids)),
        "from_iteration": attempt.iteration,
        "started": attempt.started_s,
        "running": attempt.running_s,
        "last_result": attempt.last_result_time,
        "useful_seconds": times.useful_s,
        "lost_seconds": times.lost_s,
        "lost_iterations": times.lost_iterations,
        "down_seconds": times.down_s,
        "ended": times.ended_s,
        "ending": times.ending,
        "failure": attempt.failure and _describe_failure(attempt.failure),
        "slowest": attempt.slowest and attempt.slowest._asdict(),
        "stall": _describe_stall(stall) if stall and times.ending != "finished" else None,
    }


def _describe_failure(failure: Failure) -> dict[str, Any]:
    return {"summary": failure.summary.partition("\n")[0], "rank": failure.rank, "node_id": failure.node_id}


def _describe_stall(stall: r.StallSuspected) -> dict[str, Any]:
    ranks = name_ranks(stall.odd_ranks)
    if stall.are_stopped:
        summary = f"A signal or a debugger has stopped {ranks}."
    elif stall.odd_ranks:
        summary = f"The stack of {ranks} differs from the others'."
    else:
        summary = "No rank's stack stands out."
    return {"since": stall.since_s, "odd_ranks": stall.odd_ranks, "summary": summary, "stacks": stall.stacks}


def _describe_lags(attempt: Attempt | None) -> dict[str, Any] | None:
    if attempt is None or not (attempt.slowest and attempt.lags_us):
        return None
    ranks = [
        {"rank": rank, "node_id": attempt.node_ids[rank], "lag_s": lag_us / 1e6}
        for rank, lag_us in enumerate(attempt.lags_us)
        if lag_us is not None
    ]
    return {"generation": attempt.generation, "unit": attempt.slowest.unit, "ranks": ranks}
