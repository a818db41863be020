"""`actorrt launch`."""

import sys

import click


class _Verbatim(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """The flags are torchrun's, and the launcher has its own parser for them."""
        ctx.params["words"] = args
        return []


@click.command(cls=_Verbatim)
def launch(words: list[str]) -> None:
    """Run a script on many ranks, in place of torchrun."""
    from actorrt.launch.main import main

    sys.exit(main(words))
