"""The `actorrt` command."""

import logging
from typing import Any

import click

from actorrt.cli.drain import drain
from actorrt.cli.launch import launch
from actorrt.cli.run import run
from actorrt.cli.start import start
from actorrt.cli.status import status
from actorrt.cli.stop import stop
from actorrt.cli.submit import submit
from actorrt.cli.tune import tune
from actorrt.errors import ActorrtError
from actorrt.version import __version__


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """A user's mistake is a message, not a traceback."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (ActorrtError, ValueError, OSError) as error:
            click.echo(error, err=True)
            return ctx.exit(1)


@click.group(
    cls=_Commands,
    commands=[start, stop, status, drain, run, tune, launch, submit],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
def main() -> None:
    """Start, inspect and stop actorrt clusters, and run sweeps, scripts and jobs."""
    logging.basicConfig(format="Warning: %(message)s", level=logging.WARNING)
