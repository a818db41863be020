"""The summary of a sweep. What a live display asks of it costs no more as finished trials pile up."""

import shlex
import time
from collections.abc import Callable, Iterable
from itertools import chain, islice, takewhile
from typing import Any

from actorrt.resources.quantities import describe, request_bundle
from actorrt.runs.causes import Fault
from actorrt.runs.formatting.numbers import number_names
from actorrt.runs.formatting.plain_json import cells, jsonable
from actorrt.runs.formatting.text import format_value, listed, printable
from actorrt.runs.kinds import RunKind
from actorrt.runs.ledger import Ledger
from actorrt.runs.records import Begun, Record
from actorrt.runs.summary import NotFound, Summary, TextTable, describe_checkpoints
from actorrt.storage.metrics import added_names, added_time, find_metric, flatten
from actorrt.tune.ledger import SweepLedger
from actorrt.tune.ranking import best_trials, is_feasible, pareto_front, why_no_best
from actorrt.tune.records import TrialFailed, TrialRetried
from actorrt.tune.trial_state import ENDED, TrialState, TrialStatus

_LEADERS_MAX = 20
_RUNNING_ROWS_MAX = 8
_PARAMETER_COLUMNS_MAX = 8
_METRIC_COLUMNS_MAX = 5
_FRONT_IDS_MAX = 10
_CAUSES_TOLD_MAX = 10
_HEADLINE_CHARS_MAX = 200


class SweepSummary(Summary):
    ledger: SweepLedger

    def __init__(self, kind: RunKind, ledger: SweepLedger, *, parameters: list[str] | None = None) -> None:
        super().__init__(kind, ledger)
        self._parameters: list[str] = ledger.settings["parameters"] if parameters is None else parameters
        self._leaders: list[TrialState] = []  # The best of the terminated trials, which never change.
        self._ranked_revision = 0
        self._causes_told: set[object] = set()

    def start_over(self, ledger: Ledger) -> None:
        super().start_over(ledger)
        self._leaders, self._ranked_revision = [], 0

    def best(self, count: int) -> list[TrialState]:
        """The best trials by their last value of the metric, finished or not."""
        goal = self.ledger.goal
        if goal.has_several:
            return []
        if count > _LEADERS_MAX:
            return best_trials(self.ledger.states, goal, count)
        return best_trials(self._contenders(lambda it: best_trials(it, goal, _LEADERS_MAX)), goal, count)

    def front(self) -> list[TrialState]:
        """The Pareto front, finished or not. It is empty unless there are several objectives."""
        goal = self.ledger.goal
        if not goal.has_several:
            return []
        return pareto_front(self._contenders(lambda trials: pareto_front(trials, goal)), goal)

    def _contenders(self, select: Callable[[Iterable[TrialState]], list[TrialState]]) -> Iterable[TrialState]:
        """The unfinished trials, and those of the terminated ones that `select` keeps."""
        by_status = self.ledger.by_status
        newest_first = reversed(by_status[TrialStatus.TERMINATED].values())
        changed = takewhile(lambda trial: trial.revision > self._ranked_revision, newest_first)
        self._leaders = select(chain(self._leaders, changed))
        self._ranked_revision = self.ledger.revision
        unfinished = (by_status[status].values() for status in TrialStatus if status not in ENDED)
        return chain(self._leaders, *unfinished)

    # Data

    def details(self) -> dict[str, Any]:
        details = super().details()
        return {
            **details,
            "now": time.time() if self.is_live else details["updated"],
            "parameters": self._parameters,
            "exploits": jsonable(self.ledger.exploits),
        }

    def leaders(self, count: int) -> list[dict[str, Any]]:
        """The rows of the best trials or, with no metric, of the first ones that have not failed."""
        unfailed = (trial for trial in self._shown() if trial.status is not TrialStatus.ERROR)
        leaders = self.best(count) or self.front()[:count]
        return [self._row(it) for it in (leaders if self.ledger.goal.objectives else islice(unfailed, count))]

    def rows_since(self, revision: int, *, with_unfinished: bool = False) -> list[dict[str, Any]]:
        return [
            self._row(trial)
            for trial in self._shown()
            if trial.revision > revision or (with_unfinished and trial.status not in ENDED)
        ]

    def trial(self, trial_id: str) -> dict[str, Any]:
        trial = self.find(trial_id)
        samples = {tuple(result): result for result in trial.history}
        return {
            **self._row(trial),
            "config": jsonable(trial.config),
            "metric_names": number_names(samples.values(), with_step=True),
            "path": trial.folder,
            "resources": trial.resources,
            "failures": [
                fault.as_dict() | cost._asdict()
                for fault, cost in zip(trial.faults, trial.failure_costs, strict=True)
            ],
            "checkpoints": describe_checkpoints(trial.checkpoints, lambda _: trial.folder),
            "lineage": jsonable(trial.lineage),
            "logs": self.logs_of(trial_id),
        }

    def find(self, trial_id: str) -> TrialState:
        trials = self.ledger.states
        if not (trial_id.isdecimal() and len(trial_id) < 12 and int(trial_id) < len(trials)):
            raise NotFound(f"There is no trial {trial_id!r}. This sweep has {len(trials)}, numbered from 0.")
        return trials[int(trial_id)]

    def folder_of(self, owner: str) -> str:
        return self.find(owner).folder

    def history_of(self, owner: str) -> list[dict[str, Any]]:
        return self.find(owner).history

    def rows(self) -> list[dict[str, Any]]:
        rows = []
        for trial in self._shown():
            row: dict[str, Any] = {"trial_id": trial.id, "status": trial.status.value}
            if self.ledger.inputs_version > 1:
                row["inputs_version"] = trial.inputs_version
            ours = {**row, "error": None if trial.error is None else str(trial.error)}
            for name, value in trial.last_values.items():
                row[f"result/{name}" if name in ours else name] = value
            rows.append({**row, **dict(flatten(trial.config, "config/")), **ours})
        return rows

    def _figures(self) -> dict[str, Any]:
        ledger, best = self.ledger, None
        counts = dict.fromkeys((status.value for status in TrialStatus), 0)
        for status, trials in ledger.by_status.items():
            counts[self._shown_status(status)] += len(trials)
        counts[TrialStatus.PENDING] -= len(ledger.states) - ledger.count_shown
        for trial in self.best(1):
            value = jsonable(trial.last_value(str(ledger.metric)))
            best = {"id": trial.id, "value": value, "config": cells(trial.config)}
        figures: dict[str, Any] = {"metric": ledger.metric, "mode": ledger.mode, "trials": counts}
        figures["planned"] = None if ledger.planned < 0 else jsonable(self.done_and_total()[1])
        if ledger.goal.has_several:
            figures |= {"objectives": ledger.goal.objectives, "pareto": [it.id for it in self.front()]}
        if ledger.goal.constraints:
            figures["constraints"] = jsonable(ledger.goal.constraints)
        if ledger.goal.objectives and not (best or figures.get("pareto")):
            figures["why_no_best"] = why_no_best(ledger.states, ledger.goal)
        return {**figures, "reports": ledger.result_count, "best": best}

    def _last_times(self) -> Iterable[float]:
        times = (trial.ended_s or trial.timed_until_s for trial in self.ledger.states)
        return (it for it in times if it is not None)

    def _faults(self) -> Iterable[Fault]:
        for _, trial in sorted(self.ledger.by_status[TrialStatus.ERROR].items()):
            cost = trial.failure_costs[-1]
            lost_s = None if cost.saved_iteration else cost.seconds  # A checkpoint keeps some of the work.
            yield trial.faults[-1]._replace(time_s=cost.time, lost_s=lost_s)

    def _shown(self) -> Iterable[TrialState]:
        return islice(self.ledger.states, self.ledger.count_shown)

    def _shown_status(self, status: TrialStatus) -> str:
        """A trial's status for users. With no controller none is running, whatever the journal last says."""
        return (TrialStatus.PENDING if status is TrialStatus.RUNNING and not self.is_live else status).value

    def _row(self, trial: TrialState) -> dict[str, Any]:
        last, values, goal = trial.last_result, trial.last_values, self.ledger.goal
        status = self._shown_status(trial.status)
        return {
            "id": trial.id,
            "status": status,
            "iterations": len(trial.history),
            "seconds": trial.seconds,
            **({"timed_until": trial.timed_until_s} if status == TrialStatus.RUNNING else {}),
            "updated": added_time(last, "timestamp"),
            "config": cells(trial.config),
            "metrics": cells(values, without=added_names(values)),
            "error": trial.error and trial.faults[-1].headline[:_HEADLINE_CHARS_MAX],
            **({"feasible": is_feasible(trial, goal)} if goal.constraints else {}),
        }

    # Words

    def done_and_total(self) -> tuple[int, int]:
        ledger = self.ledger
        return sum(len(ledger.by_status[it]) for it in ENDED), max(ledger.planned, len(ledger.states))

    def status_line(self) -> str:
        done, total = self.done_and_total()
        parts = [f"{done} trials done" if self.ledger.planned < 0 else f"{done}/{total} trials done"]
        for status, word in ((TrialStatus.RUNNING, "running"), (TrialStatus.ERROR, "failed")):
            if (trials := self.ledger.by_status[status]) and self._shown_status(status) == status:
                parts.append(f"{len(trials)} {word}")
        metric = str(self.ledger.metric)
        parts += (f"best {printable(metric)} {format_value(it.last_value(metric))}" for it in self.best(1))
        if front := self.front():
            parts.append(f"{len(front)} on the Pareto front")
        return ", ".join(parts)

    def table(self, rows_max: int, *, is_narrow: bool = False) -> TextTable:
        """The best trials and the first ones that have no rank, or the front. Then some that are running."""
        ledger, best = self.ledger, self.best(rows_max)
        leaders = best or self.front()[:rows_max]
        # Other trials below a front would look like a part of it.
        others_max = 0 if leaders and not best else rows_max - len(best)
        others = islice((trial for trial in self._shown() if trial not in best), others_max)
        running = islice(ledger.by_status[TrialStatus.RUNNING].values(), _RUNNING_ROWS_MAX)
        trials = list(dict.fromkeys([*leaders, *others, *running]))
        parameters = self._parameters if is_narrow else self._telling_names(trials)
        parameters = parameters[:_PARAMETER_COLUMNS_MAX]
        left_out = len(set(self._parameters).difference(parameters))
        reported = number_names(trial.last_values for trial in trials)
        goal = ledger.goal
        metrics = list(dict.fromkeys(filter(None, [*goal.objectives, *goal.constraints, *reported])))
        del metrics[max(len(goal.objectives), 1 if is_narrow else _METRIC_COLUMNS_MAX) :]
        rows = [
            [
                *(trial.id, trial.status.value),
                *(format_value(_value_at(trial.config, name)) for name in parameters),
                str(len(trial.history)),
                *(_cell(trial.last_value(name)) for name in metrics),
            ]
            for trial in trials
        ]
        headings = ["trial", "status", *parameters, "iter", *metrics]
        if goal.constraints:
            headings.append("feasible")
            for row, trial in zip(rows, trials, strict=True):
                row.append("yes" if is_feasible(trial, goal) else "no")
        if left_out:
            headings.append("more parameters")
            for row in rows:
                row.append(str(left_out))
        return TextTable(headings, rows, bool(best))

    def describe(self, record: Record) -> str | None:
        """A resume, the first failure in full, and a line for each of the next few causes."""
        if isinstance(record, Begun) and (earlier := len(self.ledger.states)):
            return f"Resuming the sweep, which has {earlier:,} trial(s) so far."
        if not isinstance(record, TrialFailed | TrialRetried) or len(self._causes_told) > _CAUSES_TOLD_MAX:
            return None
        fault = self.ledger.states[record.key].faults[-1]
        if fault.cause in self._causes_told:
            return None
        self._causes_told.add(fault.cause)
        opening = f"Trial {fault.where} failed" + " and will be retried" * isinstance(record, TrialRetried)
        if len(self._causes_told) == 1:
            return f"{opening}:\n{fault.in_full}"
        if len(self._causes_told) <= _CAUSES_TOLD_MAX:
            return f"{opening}: {fault.headline}"
        return f"Further failures are not shown. For all of them: actorrt show {shlex.quote(self.ledger.run)}"

    def waiting_for(self) -> str | None:
        if self.ledger.by_status[TrialStatus.RUNNING] or self.ledger.end:
            return None
        return " and ".join(describe(request_bundle(None, None, bundle)) for bundle in self.ledger.resources)

    def conclusion(self) -> str | None:
        for best in self.best(1):
            values = (
                f"{printable(it)}={format_value(_value_at(best.config, it))}" for it in self._parameters
            )
            return f"Best is trial {best.id}: {', '.join(values)}".removesuffix(": ")
        if front := self.front():
            return f"On the Pareto front: trial {listed([it.id for it in front], _FRONT_IDS_MAX)}"
        if self.ledger.goal.objectives and self.ledger.by_status[TrialStatus.TERMINATED]:
            return f"No best trial: {why_no_best(self.ledger.states, self.ledger.goal)}."
        return None

    def _telling_names(self, trials: list[TrialState]) -> list[str]:
        """The names in their configs, with those that tell them apart first."""
        configs = [{name: format_value(value) for name, value in flatten(trial.config)} for trial in trials]
        names = {name: None for config in configs for name in config}
        return sorted(names, key=lambda n: (n not in self._parameters, len({c.get(n) for c in configs}) == 1))


def _value_at(config: dict[str, Any], path: str) -> Any:
    """Look up a path of the space, which may lead through lists too."""
    node: Any = find_metric(config, path)
    if node is None:
        node = config
        for key in path.split("/"):
            children = node.items() if isinstance(node, dict) else enumerate(node or ())
            node = next((child for name, child in children if str(name) == key), None)
    return node


def _cell(value: Any) -> str:
    return "" if value is None else format_value(value)
