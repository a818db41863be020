"""A sweep as plain data."""

import contextlib
import os
from collections import Counter
from typing import Any

from actorrt.dashboard.causes import Fault, group_by_cause
from actorrt.dashboard.plain import cells, jsonable
from actorrt.dashboard.run_view import NotFound, RunView, describe_checkpoints, metric_names
from actorrt.runs.opening import Record
from actorrt.storage.metrics import added_names, added_time
from actorrt.tune.errors import TuneError
from actorrt.tune.ledger import Ledger
from actorrt.tune.ranking import best_trials
from actorrt.tune.results import Results
from actorrt.tune.settings import SWEEP
from actorrt.tune.trial import ENDED, Trial, TrialStatus, trial_folder

_HEADLINE_CHARS_MAX = 200


class SweepView(RunView):
    kind = SWEEP
    kind_name = "sweep"

    def _start_over(self) -> None:
        self._ledger = Ledger(self.run, self.settings)
        self._epoch = os.urandom(4).hex()  # A cursor from before this is worthless.
        self._changed_at: dict[Trial, int] = {}
        self._faults: dict[Trial, list[Fault]] = {}
        self._exploits: list[dict[str, Any]] = []
        self._report_count = 0
        self._result_of_each_form: dict[tuple[str, ...], dict[str, Any]] = {}
        self._was_live = self.is_live

    def _fold(self, records: list[Record]) -> None:
        apply, changed_at, revision = self._ledger.apply, self._changed_at, self.revision
        for record in records:
            if (trial := apply(record)) is None:
                continue
            changed_at[trial] = revision
            if (kind := record[0]) == "result":
                self._report_count += 1
                self._result_of_each_form[tuple(trial.history[-1])] = trial.history[-1]
            elif kind in ("retry", "error"):
                self._faults.setdefault(trial, []).append(Fault(trial.id, *record[2:]))
            elif kind == "exploit":
                self._exploits.append({"trial": trial.id, **jsonable(trial.lineage[-1])})
        if self.is_live != self._was_live:
            self._was_live = self.is_live
            changed_at.update((trial, revision) for trial in self._ledger.trials if trial.status not in ENDED)

    def _outcome(self) -> str:
        statuses = {trial.status for trial in self._ledger.trials}
        if not statuses or statuses - set(ENDED):
            return "interrupted"
        return "finished" if TrialStatus.TERMINATED in statuses else "failed"

    def _last_times(self) -> list[float]:
        return [added_time(trial.last_result, "timestamp") for trial in self._ledger.trials if trial.history]

    def _describe(self) -> dict[str, Any]:
        counts, best = Counter(map(self._status_of, self._ledger.trials)), None
        with contextlib.suppress(TuneError):
            trial = Results(self._ledger).best
            value = trial._last_value(self.settings["metric"])
            best = {"id": trial.id, "value": jsonable(value), "config": cells(trial.config)}
        return {
            "metric": self._ledger.metric,
            "mode": self._ledger.mode,
            "trials": {status.value: counts[status] for status in TrialStatus},
            "reports": self._report_count,
            "best": best,
        }

    def details(self) -> dict[str, Any]:
        failed = (faults[-1] for trial, faults in self._faults.items() if trial.status is TrialStatus.ERROR)
        return {
            **self.summary(),
            "parameters": self.settings["parameters"],
            "metric_names": metric_names(list(self._result_of_each_form.values())),
            "errors": group_by_cause(failed),
            "exploits": self._exploits[:],
        }

    def table(self, since: str = "") -> dict[str, Any]:
        """The trials that have changed since an earlier answer's `cursor`, or all."""
        epoch, _, revision = since.partition("-")
        seen = int(revision) if epoch == self._epoch and revision.isdecimal() else 0
        rows = [self._row(trial) for trial, changed_at in self._changed_at.items() if changed_at > seen]
        return {"cursor": f"{self._epoch}-{self.revision}", "whole": not seen, "trials": rows}

    def leaders(self, count: int) -> list[dict[str, Any]]:
        """The rows of the best trials that have not failed or, with no metric, of the first ones."""
        metric, mode = self._ledger.metric, self._ledger.mode
        if metric is None or mode is None:
            trials = [trial for trial in self._ledger.trials if trial.status is not TrialStatus.ERROR][:count]
        else:
            trials = best_trials(self._ledger.trials, metric, mode, count)
        return [self._row(trial) for trial in trials]

    def csv_rows(self) -> list[dict[str, Any]]:
        return Results(self._ledger)._rows()

    def trial(self, trial_id: str) -> dict[str, Any]:
        trial = self._find(trial_id)
        return {
            **self._row(trial),
            "config": jsonable(trial.config),
            "metric_names": metric_names(trial.history),
            "path": self._folder_of(trial_id),
            "resources": trial.resources,
            "failures": [
                {"type": fault.type_name, "message": fault.message, "traceback": fault.traceback}
                for fault in self._faults.get(trial, ())
            ],
            "checkpoints": describe_checkpoints(trial._checkpoints, lambda _: self._folder_of(trial_id)),
            "lineage": jsonable(trial.lineage),
            "logs": self._logs_of(trial_id),
        }

    def curves(self, metric: str, trial_ids: list[str]) -> dict[str, Any]:
        return {it: self._curves.thinned(it, self._find(it).history, metric) for it in trial_ids}

    def _folder_of(self, owner: str) -> str:
        return trial_folder(self.run, self._find(owner)._number)

    def _find(self, trial_id: str) -> Trial:
        trials = self._ledger.trials
        if not (trial_id.isdecimal() and len(trial_id) < 12 and int(trial_id) < len(trials)):
            raise NotFound(f"There is no trial {trial_id!r}. This sweep has {len(trials)}, numbered from 0.")
        return trials[int(trial_id)]

    def _status_of(self, trial: Trial) -> TrialStatus:
        """Nothing runs without a controller, whatever a killed one last wrote."""
        is_stale = trial.status is TrialStatus.RUNNING and not self.is_live
        return TrialStatus.PENDING if is_stale else trial.status

    def _row(self, trial: Trial) -> dict[str, Any]:
        last, values = trial.last_result, trial.last_values
        return {
            "id": trial.id,
            "status": self._status_of(trial).value,
            "iterations": len(trial.history),
            "seconds": added_time(last, "time_total_s"),
            "updated": added_time(last, "timestamp"),
            "config": cells(trial.config),
            "metrics": cells(values, without=added_names(values)),
            "error": trial.error and str(trial.error).partition("\n")[0][:_HEADLINE_CHARS_MAX],
        }
