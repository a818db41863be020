"""`actorrt runs`."""

from collections.abc import Mapping
from typing import Any

import click

from actorrt.catalog.finding import existing_storage
from actorrt.cli.flags import storage_option
from actorrt.cli.tables import ROWS_MAX, moment, table
from actorrt.runs.formatting.text import format_value, printable

_METRICS_SHOWN = 2
_REASON_CHARS_MAX = 80
_STATUS_WORDS = {
    "TERMINATED": "done",
    "RUNNING": "running",
    "PAUSED": "paused",
    "PENDING": "pending",
    "ERROR": "failed",
}


@click.command()
@storage_option
@click.option("--all", "show_all", is_flag=True, help="List all runs, not only the latest 50.")
@click.option("--json", "as_json", is_flag=True, help="Print all runs as JSON.")
def runs(storage: str | None, show_all: bool, as_json: bool) -> None:
    """List the runs of every kind, the latest first. This needs no cluster.

    \b
    Example:
      actorrt runs --storage /data/runs
    """
    from actorrt.catalog.library import Library
    from actorrt.runs.formatting.plain_json import to_json

    library = Library(existing_storage(storage))
    found, more = library.overviews() if show_all or as_json else library.latest(ROWS_MAX)
    if as_json:
        return click.echo(to_json(found, indent=2))
    if not found:
        return click.echo(
            f"There are no runs in {printable(library.storage)}. Give --storage to look elsewhere."
        )
    rows = [
        [
            run["name"],
            run["kind"] or "-",
            run["state"],
            moment(run["updated"]),
            progress_of(run),
            _result_of(run),
        ]
        for run in found
    ]
    lines = table(["NAME", "KIND", "STATE", "UPDATED", "PROGRESS", "RESULT"], rows, len(rows))
    return click.echo("\n".join([*lines, *[f"  ... and {more} more; see --all"] * (more > 0)]))


def progress_of(run: Mapping[str, Any]) -> str:
    if "trials" in run:
        counts = [
            f"{count} {word}" for status, word in _STATUS_WORDS.items() if (count := run["trials"][status])
        ]
        return ", ".join(counts) or "no trials"
    if "restarts" in run:
        iteration = "" if run["kind"] == "job" else f"iteration {run['iterations']}, "
        return f"{iteration}{run['restarts']} restart(s)"
    return str(run.get("progress", "-"))


def _result_of(run: Mapping[str, Any]) -> str:
    if run["state"] == "failed":
        return str(run["reason"]).partition("\n")[0][:_REASON_CHARS_MAX]
    if run.get("best"):
        return f"best {run['metric']} {format_value(run['best']['value'])}"
    if run.get("pareto"):
        return f"{len(run['pareto'])} on the Pareto front"
    main_first = sorted(run.get("metrics", {}).items(), key=lambda it: it[0] != run["main_metric"])
    metrics = main_first[:_METRICS_SHOWN]
    return ", ".join(f"{name} {format_value(value)}" for name, value in metrics) or run.get("problem", "-")
