"""`actorrt clean`."""

import fnmatch
import re
import sys
import time
from typing import TYPE_CHECKING, Any

import click

from actorrt.cli.flags import storage_option
from actorrt.cli.tables import moment, table
from actorrt.errors import ActorrtError
from actorrt.runs.formatting.text import printable

if TYPE_CHECKING:
    from actorrt.catalog.reader import RunReader

_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def _parse_age(ctx: click.Context, param: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip().lower())):
        raise click.BadParameter(f"{text!r} is not an age. Write it like 12h, 30d or 2w.")
    return float(found[1]) * _UNITS_S[found[2]]


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option(
    "--older-than",
    "age_s",
    metavar="AGE",
    callback=_parse_age,
    help="Only runs that have been inactive this long, such as 12h, 30d or 2w.",
)
@click.option(
    "--state",
    "states",
    multiple=True,
    type=click.Choice(["finished", "failed", "cancelled", "interrupted"], case_sensitive=False),
    help="Only runs in this state. It may be repeated.",
)
@click.option(
    "--checkpoints",
    is_flag=True,
    help="Remove only checkpoints, and keep each trial's or run's latest and best.",
)
@click.option("--yes", "-y", is_flag=True, help="Remove what is listed without asking.")
@storage_option
def clean(
    names: tuple[str, ...],
    age_s: float | None,
    states: tuple[str, ...],
    checkpoints: bool,
    yes: bool,
    storage: str | None,
) -> None:
    """Show how much disk each run uses, and remove runs or old checkpoints.

    With no arguments, this only lists the runs. Otherwise it lists the runs that match every condition,
    and asks before it removes them. A NAME can also be a path or a pattern.

    It never removes a live run, a symbolic link to a run, or a folder that it cannot read as a run.

    \b
    Examples:
      actorrt clean --state failed --older-than 30d
      actorrt clean 'lr-*' --checkpoints
    """
    from actorrt.catalog import cleaning

    is_choosing = bool(names or states or checkpoints) or age_s is not None
    readers = [it for it in _read_runs(names, storage) if _matches(it.overview(), age_s, states)]
    rows, chosen, freed = [], [], 0
    for reader in readers:
        run, size = reader.overview(), cleaning.size_of(reader.run)
        surplus = sum(
            cleaning.size_of(f"{it.folder}/{name}") for it in cleaning.surplus_of(reader) for name in it.names
        )
        why_kept = cleaning.why_to_keep(reader) if is_choosing else None
        note = f"{why_kept}, so left alone" if why_kept else ""
        rows.append(
            [
                run["name"],
                run["kind"],
                run["state"],
                moment(run["updated"]),
                *map(_size, (size, surplus)),
                note,
            ]
        )
        if is_choosing and not why_kept and (cleaning.surplus_of(reader) or not checkpoints):
            chosen.append(reader)
            freed += surplus if checkpoints else size
    if rows:
        click.echo(
            "\n".join(table(["NAME", "KIND", "STATE", "UPDATED", "SIZE", "SURPLUS", ""], rows, len(rows)))
        )
    if not chosen:
        advice = "To remove some, give names, --older-than, --state or --checkpoints."
        return click.echo("There is nothing to remove." if is_choosing or not rows else advice)
    what = f"{'the surplus checkpoints of ' * checkpoints}{len(chosen)} run(s), {_size(freed)}"
    if not (yes or sys.stdin.isatty()):
        return click.echo(f"This would remove {what}. To do so, add --yes.")
    if yes or click.confirm(f"Remove {what}?"):
        for reader in chosen:
            if checkpoints:
                cleaning.remove_surplus(reader)
            elif others := cleaning.remove_run(reader):
                click.echo(printable(f"Left in {reader.run}, as no part of the run: {', '.join(others)}"))
        click.echo(f"Removed {what}.")
    return None


def _read_runs(patterns: tuple[str, ...], storage: str | None) -> list["RunReader"]:
    """A name that finds nothing is an error, before anything is removed."""
    from actorrt.catalog.finding import existing_storage, find_run
    from actorrt.catalog.library import Library
    from actorrt.catalog.reader import read_run

    overviews = Library(existing_storage(storage)).overviews()[0]
    for run in overviews if not patterns else ():
        if run["state"] == "unreadable":
            click.echo(printable(f"{run['name']} is left alone. {run['problem']}"), err=True)
    readable = {run["name"]: run["path"] for run in overviews if run["state"] != "unreadable"}
    paths = [] if patterns else list(readable.values())
    for pattern in patterns:
        if pattern in readable:
            paths.append(readable[pattern])
        elif "/" in pattern or not re.search(r"[*?\[]", pattern):
            paths.append(find_run(pattern, storage))
        elif matching := fnmatch.filter(readable, pattern):
            paths += map(readable.__getitem__, matching)
        else:
            raise ActorrtError(f"No run's name matches {pattern!r}. `actorrt clean` alone lists them.")
    return [read_run(path) for path in dict.fromkeys(paths)]


def _matches(run: dict[str, Any], age_s: float | None, states: tuple[str, ...]) -> bool:
    is_old = age_s is None or time.time() - (run["updated"] or time.time()) >= age_s
    return is_old and (not states or run["state"] in states)


def _size(count: float) -> str:
    from rich.filesize import decimal

    return decimal(int(count))
