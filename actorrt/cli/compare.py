"""`actorrt compare`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from actorrt.catalog.finding import find_run
from actorrt.cli.flags import storage_option
from actorrt.cli.runs import progress_of
from actorrt.cli.tables import ROWS_MAX, table
from actorrt.runs.formatting.text import format_value, printable

if TYPE_CHECKING:
    from actorrt.catalog.comparing import RunFacts, Value

    Differences = Mapping[str, Mapping[str, Sequence[Value | None]] | None]

_TITLES = {"config": "Config", "inputs": "Other inputs", "code": "Code", "libraries": "Libraries"}


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@storage_option
@click.option(
    "--diff", "with_diff", is_flag=True, help="Also show a diff of each run's source against the first run's."
)
@click.option("--json", "as_json", is_flag=True, help="Print every difference in full, as JSON.")
def compare(runs: tuple[str, ...], storage: str | None, with_diff: bool, as_json: bool) -> None:
    """Compare the results, config, code and libraries of two or more runs.

    Each RUN is a name, a folder or a URL. A sweep is shown by its best trial, and a resumed run by its
    latest version. Below the results, only the entries that differ are listed.

    `#1` and `#2` are different versions of something that is too large to show. `-` means that a run has
    no such entry, and `?` that it did not record that section. Settings are in parentheses.

    With --json, `runs` has the results. `config`, `inputs`, `code` and `libraries` each map a name to one
    value for each run, or are null if fewer than two runs recorded them.

    \b
    Example:
      actorrt compare baseline wider --diff
    """
    from actorrt.catalog.comparing import RunFacts, differences, source_diff
    from actorrt.catalog.reader import read_run
    from actorrt.runs.formatting.plain_json import to_json

    if len(runs) < 2:
        raise click.UsageError("Give at least two runs. `actorrt show` describes one.")
    if with_diff and as_json:
        raise click.UsageError("Give only one of --diff and --json.")
    facts = [RunFacts(read_run(find_run(run, storage))) for run in runs]
    found = differences(facts)
    if as_json:
        return click.echo(to_json(_as_data(facts, found), indent=2))
    names = [run.overview["name"] for run in facts]
    click.echo("\n".join(_lines(names if len(set(names)) == len(names) else runs, facts, found)))
    for run in facts[1:] if with_diff else ():
        if lines := [printable(line.expandtabs()) for line in source_diff(facts[0], run)]:
            click.echo("\n".join(["", *lines]))
    return None


def _as_data(runs: Sequence["RunFacts"], found: "Differences") -> dict[str, Any]:
    data: dict[str, Any] = {
        "runs": [{**it.overview, "metrics": it.metrics, "notes": it.notes} for it in runs]
    }
    for title, rows in found.items():
        data[title] = rows and {
            name: [it and (it.text or it.digest) for it in values] for name, values in rows.items()
        }
    return data


def _lines(names: Sequence[str], runs: Sequence["RunFacts"], found: "Differences") -> Iterator[str]:
    """One table, so that a run's column is in the same place throughout."""
    from actorrt.catalog.comparing import cells_of

    blank, rows, same = [""] * len(runs), _result_rows(runs), []
    for title, entries in found.items():
        if entries:
            rows += [["", *blank], [_TITLES[title], *blank]]
            rows += (
                [f"  {name}", *cells_of(runs, title, it)] for name, it in list(entries.items())[:ROWS_MAX]
            )
            if len(entries) > ROWS_MAX:
                rows.append([f"  and {len(entries) - ROWS_MAX} more; see --json", *blank])
        elif entries is not None:
            same.append(_TITLES[title].lower())
    yield from (line[2:] for line in table(["Results", *names], rows, len(rows)))
    notes = [f"No difference in: {', '.join(same)}."] * bool(same)
    notes += (f"{name} {note}." for name, run in zip(names, runs, strict=True) for note in run.notes)
    yield from map(printable, ["", *notes] if notes else ())


def _result_rows(runs: Sequence["RunFacts"]) -> list[list[str]]:
    columns = []
    for run in runs:
        column = {name: run.overview[name] for name in ("kind", "state")}
        column["progress"] = progress_of(run.overview)
        if run.best:
            column["best trial"] = run.best["id"]
        if front := run.overview.get("pareto"):
            column["Pareto front"] = f"{len(front)} trial(s)"
        columns.append({("run", name): text for name, text in column.items()})
        columns[-1].update({("metric", name): format_value(it) for name, it in run.metrics.items()})
        for name, value in run.best["config"].items() if run.best else ():
            columns[-1]["best", f"best trial's {name}"] = format_value(value)
    keys = list(dict.fromkeys(key for column in columns for key in column))
    rows = []
    for group in ("run", "metric", "best"):
        found = [[f"  {key[1]}", *(it.get(key, "-") for it in columns)] for key in keys if key[0] == group]
        rows += [row for row in found if group != "best" or len(set(row[1:])) > 1][:ROWS_MAX]
    return rows
