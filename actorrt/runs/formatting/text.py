"""Users' text and values, made fit for a terminal."""

import contextlib
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

from actorrt.errors import RemoteError
from actorrt.runs.configs import to_plain

_VALUE_CHARS_MAX = 40


def printable(text: str) -> str:
    """`text` with its control characters spelt out, so that it cannot steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def format_value(value: Any) -> str:
    text = f"{value:.5g}" if isinstance(value, float) else str(to_plain(value))
    return printable(text if len(text) <= _VALUE_CHARS_MAX else text[: _VALUE_CHARS_MAX - 3] + "...")


def listed(names: Sequence[str], most: int, separator: str = ", ") -> str:
    """The first names, and how many more there are."""
    return separator.join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def assignments(variables: Mapping[str, str]) -> list[str]:
    """The variables as `NAME=value` words for a shell."""
    return [f"{shlex.quote(name)}={shlex.quote(value)}" for name, value in variables.items()]


def in_shell(words: list[str], variables: Mapping[str, str]) -> str:
    return " ".join([*assignments(variables), shlex.join(words)])


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def tell(text: str) -> None:
    write_line(sys.stderr, printable_lines(text))


def write_line(stream: TextIO, text: str) -> None:
    """If the stream is closed, or a pipe whose reader has left, the program goes on."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        try:
            stream.write(f"{text}\n")
            stream.flush()
        except BrokenPipeError:  # Python would meet it again as it exits, and then exit with 120.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())


def describe_error(error: BaseException) -> str:
    """Its type and message, the same whether it was raised or read from a journal."""
    return str(error) if isinstance(error, RemoteError) else f"{type(error).__name__}: {error}"
