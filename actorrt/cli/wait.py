"""`actorrt wait`."""

import asyncio
import contextlib
import sys

import click

from actorrt.cli.flags import storage_option
from actorrt.runs.formatting.text import printable, write_line

# 2 is for bad usage. Only Ctrl-C leaves a run that is still running.
_EXIT_CODES = {"finished": 0, "failed": 1, "cancelled": 3, "interrupted": 4, "running": 130}


@click.command()
@click.argument("run")
@storage_option
@click.option("--quiet", "-q", is_flag=True, help="Show no progress.")
def wait(run: str, storage: str | None, quiet: bool) -> None:
    """Show a run's progress until it ends.

    RUN is a name, a folder or a URL. Ctrl-C stops waiting, but does not stop the run.

    The exit code is 0 if the run finished, 1 if it failed, 3 if it was cancelled, and 4 if it was
    interrupted. A run that was killed counts as interrupted if it has not restarted after ten seconds.

    \b
    Example:
      actorrt wait lr-sweep && actorrt show lr-sweep
    """
    from actorrt.catalog import control
    from actorrt.catalog.finding import find_run
    from actorrt.catalog.reader import read_run
    from actorrt.display.progress import Progress

    reader = read_run(find_run(run, storage))
    with Progress(reader.summary, visible=not quiet) as progress, contextlib.suppress(KeyboardInterrupt):
        asyncio.run(control.follow(reader, progress))
    found = reader.overview()
    write_line(
        sys.stdout, printable(f"{found['name']}: {found['state']}. {found['reason'] or 'It goes on.'}")
    )
    sys.exit(_EXIT_CODES[found["state"]])
