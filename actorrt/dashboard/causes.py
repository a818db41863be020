"""Failures grouped by cause: one type, raised at one line, with messages that differ only in numbers."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

_VARYING = re.compile(r"\b[0-9a-f]{8,}\b|0x[0-9a-f]+|[-+]?\d+(\.\d+)?(e[-+]?\d+)?")
_FRAME = re.compile(r'^\s*File ".*", line \d+', re.MULTILINE)
_HOW_IT_DIED = re.compile(r"SIG[A-Z]+|(?:code|status) \d+")


class Fault(NamedTuple):
    where: str  # A trial's id, or an attempt's.
    type_name: str
    message: str
    traceback: str


def group_by_cause(faults: Iterable[Fault]) -> list[dict[str, Any]]:
    """The commonest first. Each is shown by its first fault."""
    groups: dict[tuple[str, ...], dict[str, Any]] = {}
    for where, type_name, message, traceback in faults:
        headline = message.partition("\n")[0]
        key = (type_name, _VARYING.sub("#", headline), *_HOW_IT_DIED.findall(headline))
        first = {"type": type_name, "message": message, "traceback": traceback, "where": []}
        groups.setdefault((*key, *_FRAME.findall(traceback)[-1:]), first)["where"].append(where)
    return sorted(groups.values(), key=lambda group: -len(group["where"]))
