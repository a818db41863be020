"""Says, within a list of modules to preload, which environment variables a worker's code may set.

Such a list is in order: the modules ahead of its first assignment are imported before any variable is set.
"""

from collections.abc import Iterable
from typing import NamedTuple

ANY = "*"  # In place of a name that is computed.


class Assignment(NamedTuple):
    name: str
    value: str = ""  # Empty if it is not known.
    is_default: bool = False  # It leaves a variable that is set as it is.
    is_first: bool = False  # It may come before any import, wherever it is in the list.

    def encode(self) -> str:
        return f"{'!' * self.is_first}{self.name}{'?' * self.is_default}={self.value}"

    def may_change(self, value: str | None) -> bool:
        return value is None or not (self.is_default or (self.value and self.value == value))


def is_assignment(entry: str) -> bool:
    return "=" in entry


def decode(entry: str) -> Assignment:
    name, _, value = entry.partition("=")
    return Assignment(name.strip("!?"), value, name.endswith("?"), name.startswith("!"))


def modules_of(entries: Iterable[str]) -> list[str]:
    return [entry for entry in entries if "=" not in entry]
