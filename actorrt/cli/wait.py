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
    """Follow a run to its end. Exit with 0 if it finished, 1 if it failed, 3 if cancelled, 4 if interrupted.

    RUN is a name, a folder or a URL. Ctrl-C leaves the run going.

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
