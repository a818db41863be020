"""The flags that several commands take to describe storage, nodes and engines."""

import json
import math
from typing import Any

import click

storage_option = click.option(
    "--storage", metavar="FOLDER", help="Where runs are kept: a folder or a URL. Default: $ACTORRT_HOME/runs."
)


def engine_options(command: Any) -> Any:
    """The flags of every command that hands work to an engine."""
    engine = click.option(
        "--engine", metavar="NAME", type=str.lower, help="Where to run: local, slurm or kubernetes."
    )
    options = click.option(
        "-o",
        "--option",
        "options",
        multiple=True,
        metavar="KEY=VALUE",
        help="An option of the engine, as in -o time=60. You can repeat it.",
    )
    return engine(options(command))


def parse_options(words: tuple[str, ...]) -> dict[str, Any]:
    """A key with no value is a switch."""
    options: dict[str, Any] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not (key := key.lstrip("-")) or key in options:
            raise ValueError(f"-o takes KEY=VALUE, and each key once, so it cannot take {word!r}.")
        options[key] = value if equals else True
    return options


def parse_resources(text: str | None) -> dict[str, float]:
    try:
        parsed = json.loads(text or "{}")
    except ValueError:
        parsed = None
    if not isinstance(parsed, dict) or not all(
        name and type(n) in (int, float) for name, n in parsed.items()
    ):
        raise ValueError(
            f"--resources takes a JSON object of numbers, such as '{{\"licence\": 2}}', not {text!r}."
        )
    return parsed


class Seconds(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        """NaN is inside every range, as far as comparisons can tell."""
        if math.isnan(seconds := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number of seconds.", param, ctx)
        return seconds
