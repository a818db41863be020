"""`actorrt launch`."""

import sys

import click

from actorrt._util.startup import lasting_imports


class _Verbatim(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """The flags are torchrun's, and the launcher has its own parser for them."""
        ctx.params["words"] = args
        return []


@click.command(cls=_Verbatim)
def launch(words: list[str]) -> None:
    """Run a script on many ranks, in place of torchrun."""
    with lasting_imports():
        from actorrt.launch.main import main

    sys.exit(main(words))
