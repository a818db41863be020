"""Readers of single values in a sweep file."""

from collections.abc import Callable

from actorrt._util.config_file import SWITCHES, Entry, suggest
from actorrt.runs.arguments import whole_number


def whole(least: float) -> Callable[[Entry], int]:
    def read(entry: Entry) -> int:
        value = entry.number()
        is_whole = isinstance(value, float) and value.is_integer() and "e" in entry.text().lower()
        with entry.checking():
            return whole_number(entry.name, int(value) if is_whole else value, least)

    return read


def one_of(*valid: str) -> Callable[[Entry], str]:
    def read(entry: Entry) -> str:
        if (text := entry.text().strip()).lower() not in valid:
            raise entry.error(f"{entry.name} cannot be {text!r}. {suggest(text, valid)}")
        return text.lower()

    return read


def boolean(entry: Entry) -> bool:
    if (text := entry.text().lower()) not in SWITCHES:
        raise entry.error(f"{entry.name} must be true or false, not {entry.text()!r}.")
    return SWITCHES[text]
