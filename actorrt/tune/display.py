"""A sweep and its trials as HTML, for notebooks. However many trials there are, it stays short."""

import heapq
import traceback
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from actorrt.errors import RemoteError
from actorrt.runs import markup
from actorrt.runs.numbers import number_names
from actorrt.runs.text import describe_error, format_value
from actorrt.storage.metrics import added_names, flatten
from actorrt.tune.ledger import Ledger
from actorrt.tune.ranking import best_trials
from actorrt.tune.summary import Summary
from actorrt.tune.trial import Trial, TrialStatus

_ROWS_MAX = 20
_RUNNING_ROWS_MAX = 8
_PARAMETER_COLUMNS_MAX = 8
_METRIC_COLUMNS_MAX = 5
_CAUSES_MAX = 5


def results_html(ledger: Ledger) -> str:
    trials, metric, mode = ledger.trials, ledger.metric, ledger.mode
    counts = Counter(trial.status for trial in trials)
    tally = ", ".join(f"{counts[status]:,} {status.value}" for status in TrialStatus if counts[status])
    parts = [markup.paragraph(f"{len(trials):,} trials in {ledger.run}" + (f": {tally}" if tally else ""))]
    best = best_trials(trials, metric, mode, _ROWS_MAX)
    shown = [*best, *islice((trial for trial in trials if trial not in best), _ROWS_MAX - len(best))]
    if shown:
        parts.append(_trials_table(shown, metric, [], first_is_best=bool(best)))
    if len(trials) > len(shown):
        which = "best" if best else "first"
        parts.append(markup.paragraph(f"These are the {which} {len(shown)}. dataframe() has them all."))
    return markup.document(*parts, _causes_table(trials))


def trial_html(trial: Trial) -> str:
    result = trial.last_values
    result.pop(added_names(result)[-1], None)  # Our timestamp.
    return markup.document(
        markup.paragraph(f"Trial {trial.id or '(not in a sweep)'}: {trial.status.value}"),
        markup.pairs("config", trial.config),
        markup.pairs("last result", result),
        "" if trial.error is None else markup.preformatted(_traceback(trial.error)),
    )


def progress_html(summary: Summary) -> str:
    """The best finished trials, then some running ones."""
    leaders, metric = summary.leaders, summary.ledger.metric
    bar = markup.progress_bar(summary.finished_count + summary.failed_count, summary.total)
    if not (shown := [*leaders, *islice(summary.running.values(), _RUNNING_ROWS_MAX)]):
        return bar
    return bar + _trials_table(shown, metric, summary.parameters, first_is_best=bool(metric and leaders))


def _trials_table(
    trials: Sequence[Trial], metric: str | None, searched: Sequence[str], first_is_best: bool
) -> str:
    configs = [{name: format_value(value) for name, value in flatten(trial.config)} for trial in trials]
    names = {name: None for config in configs for name in config}
    # When there are too many, those that tell trials apart come first.
    parameters = sorted(names, key=lambda n: (n not in searched, len({c.get(n) for c in configs}) == 1))
    del parameters[_PARAMETER_COLUMNS_MAX:]
    reported = number_names(trial.last_values for trial in trials)
    metrics = list(dict.fromkeys([metric, *reported] if metric else reported))[:_METRIC_COLUMNS_MAX]
    rows = (
        [
            trial.id,
            trial.status.value,
            *(config.get(name, "") for name in parameters),
            str(len(trial.history)),
            *(_cell(trial._last_value(name)) for name in metrics),
        ]
        for trial, config in zip(trials, configs, strict=True)
    )
    return markup.table(["trial", "status", *parameters, "iter", *metrics], rows, first_is_best=first_is_best)


def _causes_table(trials: Iterable[Trial]) -> str:
    by_cause: dict[str, list[Trial]] = {}
    for trial in trials:
        if trial.error is not None:
            by_cause.setdefault(describe_error(trial.error).partition("\n")[0], []).append(trial)
    commonest = heapq.nlargest(_CAUSES_MAX, by_cause.items(), key=lambda item: len(item[1]))
    rows = [[cause, f"{len(failed):,}", failed[0].id] for cause, failed in commonest]
    if others := len(by_cause) - len(commonest):
        rows.append([f"and {others:,} other causes", "", ""])
    return markup.table(["error", "trials", "first"], rows) if rows else ""


def _traceback(error: BaseException) -> str:
    if isinstance(error, RemoteError):
        return error.traceback or str(error)
    return "".join(traceback.format_exception(error))


def _cell(value: Any) -> str:
    return "" if value is None else format_value(value)
