"""`actorrt cancel`."""

import asyncio

import click

from actorrt.cli.flags import storage_option
from actorrt.runs.formatting.text import printable


@click.command()
@click.argument("run")
@click.option("--trial", type=click.IntRange(0), metavar="N", help="Cancel only this trial of a sweep.")
@storage_option
def cancel(run: str, trial: int | None, storage: str | None) -> None:
    """Ask a run to save and stop, and wait until it has stopped.

    RUN is a name, a folder or a URL. You can resume the run afterwards.

    \b
    Example:
      actorrt cancel lr-sweep --trial 17
    """
    from actorrt.catalog import control
    from actorrt.catalog.finding import find_run
    from actorrt.catalog.reader import read_run
    from actorrt.tune.summary import SweepSummary

    reader = read_run(find_run(run, storage))
    if reader.summary.is_live:
        click.echo("Asking it to save and stop. That can take its grace period, 30 s by default.", err=True)
    asyncio.run(control.cancel(reader.run, trial=trial))
    reader.refresh()
    if trial is not None and isinstance(reader.summary, SweepSummary):
        found = reader.summary.find(str(trial))
        click.echo(f"Trial {found.id}: {'cancelled' if found.is_cancelled else found.status.value}")
    else:
        click.echo(printable("{name}: {state}. {reason}".format_map(reader.overview())))
