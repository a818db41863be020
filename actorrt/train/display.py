"""A training run as HTML, for notebooks."""

from actorrt.runs import markup
from actorrt.runs.elastic_ledger import ElasticLedger
from actorrt.runs.text import format_value
from actorrt.storage.metrics import added_names, flatten

_ROWS_MAX = 8
_METRIC_COLUMNS_MAX = 8


def history_html(ledger: ElasticLedger) -> str:
    """The latest iterations."""
    results = [dict(flatten(result)) for result in ledger.history[-_ROWS_MAX:]]
    names = {name: None for result in results for name in result if name not in added_names(result)}
    iteration, total_s, _ = added_names(results[-1] if results else {})
    columns = [iteration, *list(names)[:_METRIC_COLUMNS_MAX], total_s]
    rows = [[format_value(result.get(name, "")) for name in columns] for result in results]
    return markup.table(["iteration", *columns[1:]], rows) if rows else ""


def status_line(ledger: ElasticLedger) -> str:
    state = f"{ledger.outcome.capitalize()} at" if ledger.outcome else "At"
    latest = ledger.checkpoints.latest
    saved = f"last checkpoint at iteration {latest.iteration:,}" if latest else "no checkpoint"
    return f"{state} iteration {ledger.iteration:,}, {saved}, {ledger.restarts} restart(s)"
