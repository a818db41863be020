"""The `actorrt` command."""

import logging
import signal
from typing import Any

from actorrt._util.startup import lasting_imports

with lasting_imports():
    import click

    from actorrt.cli.cancel import cancel
    from actorrt.cli.clean import clean
    from actorrt.cli.compare import compare
    from actorrt.cli.dashboard import dashboard
    from actorrt.cli.drain import drain
    from actorrt.cli.launch import launch
    from actorrt.cli.logs import logs
    from actorrt.cli.run import run
    from actorrt.cli.runs import runs
    from actorrt.cli.show import show
    from actorrt.cli.stacks import stacks
    from actorrt.cli.start import start
    from actorrt.cli.status import status
    from actorrt.cli.stop import stop
    from actorrt.cli.submit import submit
    from actorrt.cli.tune import tune
    from actorrt.cli.wait import wait
    from actorrt.errors import ActorrtError
    from actorrt.version import __version__


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """A user's mistake is a message, not a traceback."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (ActorrtError, ValueError, OSError, ImportError) as error:
            if isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError) and error.filename:
                click.echo(
                    f"{error.filename}: {error.strerror}. Check the path and its permissions.", err=True
                )
            else:
                click.echo(error, err=True)
            return ctx.exit(1)
        except KeyboardInterrupt:
            return ctx.exit(128 + signal.SIGINT)


@click.group(
    cls=_Commands,
    commands=[
        *(start, stop, status, drain),
        *(run, tune, launch, submit),
        *(runs, show, compare, logs, stacks, dashboard),
        *(wait, cancel, clean),
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
def main() -> None:
    """Start, inspect and stop actorrt clusters, and run sweeps, scripts and jobs.

    \b
    Examples:
      actorrt tune sweep.yaml
      actorrt stacks
      actorrt logs --help
    """
    logging.basicConfig(format="Warning: %(message)s", level=logging.WARNING)
