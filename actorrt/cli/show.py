"""`actorrt show`."""

import shlex
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

from actorrt.catalog.finding import find_run
from actorrt.cli.flags import storage_option
from actorrt.cli.runs import progress_of
from actorrt.cli.tables import moment, table
from actorrt.runs.formatting.text import format_value, listed, printable

if TYPE_CHECKING:
    from actorrt.runs.summary import TextTable

_CAUSES_MAX = 10
_PLACES_SHOWN = 5
_LINES_SHOWN = 12


@click.command()
@click.argument("run")
@storage_option
@click.option(
    "--top", type=click.IntRange(1), default=10, help="How many of the best trials to show. Default: 10."
)
@click.option("--json", "as_json", is_flag=True, help="Print the run as JSON, with every trial or iteration.")
@click.option("--csv", "as_csv", is_flag=True, help="Print a row for each trial, or for each iteration.")
@click.option(
    "--html", "as_html", is_flag=True, help="Print a report with charts, as one self-contained page."
)
def show(run: str, storage: str | None, top: int, as_json: bool, as_csv: bool, as_html: bool) -> None:
    """Show a run's best trials, and its errors by cause. RUN is a name, a folder or a URL.

    \b
    Examples:
      actorrt show lr-sweep --top 3
      actorrt show lr-sweep --html > report.html
    """
    from actorrt.catalog.reader import read_run
    from actorrt.runs.formatting.csv_table import csv_table
    from actorrt.runs.formatting.plain_json import jsonable, to_json
    from actorrt.tune.summary import SweepSummary

    if as_json + as_csv + as_html > 1:
        raise click.UsageError("Give only one of --json, --csv and --html.")
    reader = read_run(find_run(run, storage))
    summary = reader.summary
    if as_html:
        from actorrt.dashboard import report  # The report is the dashboard's own page.

        return click.echo(report.render(reader).encode(errors="backslashreplace"), nl=False)
    if as_csv:
        return click.echo(csv_table(summary.rows()).encode(errors="backslashreplace"), nl=False)
    details = summary.details()
    if isinstance(summary, SweepSummary):
        details["leaders"] = summary.leaders(top)
    if as_json:
        rows = summary.rows_since(0) if isinstance(summary, SweepSummary) else jsonable(summary.rows())
        return click.echo(to_json({**details, "rows": rows}, indent=2))
    return click.echo("\n".join(map(printable, _lines(details, summary.table(top)))))


def _lines(run: Mapping[str, Any], trials: "TextTable") -> Iterator[str]:
    yield f"{run['name']}: {run['kind']}, {run['state']}; {progress_of(run)}"
    yield f"In {run['path']}, from {moment(run['started'])} to {moment(run['updated'])}"
    yield from (run["reason"] or "").splitlines()
    if "trials" in run:
        yield from _sweep_lines(run, trials)
    elif "groups" in run:
        yield from _training_lines(run)
    yield from ("", "Errors, by cause") if run["errors"] else ()
    for cause in run["errors"][:_CAUSES_MAX]:
        places = cause["where"]
        noun, separator = ("trial(s)", ", ") if "trials" in run else ("time(s)", "; ")
        yield f"  {len(places)} {noun}: {listed(places, _PLACES_SHOWN, separator)}"
        lines = (cause["traceback"] or f"{cause['type']}: {cause['message']}").strip().splitlines()
        yield from ["      ..."] * (len(lines) > _LINES_SHOWN)
        yield from (f"      {line}" for line in lines[-_LINES_SHOWN:])
    if len(run["errors"]) > _CAUSES_MAX:
        yield f"  ... and {len(run['errors']) - _CAUSES_MAX} more causes; see --json"
    if run["errors"] and run["kind"] != "map":
        trial = f" --trial {run['errors'][0]['where'][0]}" if "trials" in run else ""
        yield from ("", f"For the output: actorrt logs {shlex.quote(run['path'])}{trial}")


def _sweep_lines(run: Mapping[str, Any], trials: "TextTable") -> Iterator[str]:
    if trials.first_is_best:
        yield from ("", f"Best trials, by {run['mode']} {run['metric']}")
    elif run.get("pareto"):
        objectives = " and ".join(f"{mode} {metric}" for metric, mode in run["objectives"].items())
        yield from ("", f"The Pareto front has {len(run['pareto'])} trial(s), by {objectives}")
    elif "why_no_best" in run:
        yield from ("", f"No best trial: {run['why_no_best']}.")
    else:
        yield from ("", "First trials")
    yield from table(trials.headings, trials.rows, len(trials.rows))


def _slowest_text(slowest: Mapping[str, Any]) -> str:
    text = f"{slowest['rank']}, by {slowest['lag_s'] * 1000:.1f} ms per {slowest['unit']}"
    return f"{text}, steadily" if slowest["is_steady"] else text


def _training_lines(run: Mapping[str, Any]) -> Iterator[str]:
    if run["metrics"]:
        yield "Last: " + ", ".join(f"{name} {format_value(value)}" for name, value in run["metrics"].items())
    for mark in ("latest", "best"):
        yield from (f"{mark.title()} checkpoint: {it['path']}" for it in run["checkpoints"] if it[mark])
    yield from filter(None, [run["waiting"]])
    yield from (f"Set aside after repeated failures: node {node_id}" for node_id in run["nodes_set_aside"])
    for attempt in {it["group"]: it for it in run["attempts"]}.values():
        if stall := attempt["stall"]:
            yield f"Suspected hang since {moment(stall['since'])}. {stall['summary']}"
    if parts := [
        f"{name} {seconds:,.1f} s" for name, seconds in run["wall_clock"].items() if seconds >= 0.05
    ]:
        yield f"Time: {', '.join(parts)}"
    rows = []
    for group in run["groups"]:
        own = [attempt for attempt in run["attempts"] if attempt["group"] == group["group"]]
        slowest = next((it["slowest"] for it in reversed(own) if it["slowest"]), None)
        rows.append(
            [
                group["label"],
                *(
                    (own[-1]["ending"] or "running", own[-1]["generation"], own[-1]["ranks"])
                    if own
                    else "---"
                ),
                "-" if group["useful_share"] is None else f"{group['useful_share']:.0%}",
                _slowest_text(slowest) if slowest else "-",
            ]
        )
    if rows:
        yield from ("", *table(["", "STATE", "GENERATION", "RANKS", "USEFUL TIME", "SLOWEST RANK"], rows))
