"""Finding results in what a command prints."""

import json
import re
from typing import Any

from actorrt.storage.metrics import find_metric

# A number with the punctuation that `\S+` takes along, or as torch and numpy print it.
_WRAPPED_NUMBER = re.compile(
    r"""(?:(?:tensor|[aA]rray|np\.\w+)\(|[("'])?(?:\[+([-+.\w]+)\]+|([-+.\w]*\w))[-,;:.!%|)\]}"']*"""
)


class ResultFinder:
    """Collects values from lines. The metric ends an iteration or, if there is none, any value does."""

    def __init__(self, metric: str | None, patterns: list[str]) -> None:
        self._metric = metric
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._held: dict[str, Any] = {}

    def read(self, line: str) -> dict[str, Any] | None:
        self._held.update(self._match(line) if self._patterns else _json_object(line))
        if not self._held or not self._has_metric():
            return None
        result, self._held = self._held, {}
        return result

    def describe_absence(self) -> str:
        wanted = "line that matches `pattern`" if self._patterns else "line that is a JSON object"
        if self._metric is not None:
            wanted += f" with {self._metric!r}"
        found = f" It did print: {', '.join(map(repr, self._held))}." if self._held else ""
        advice = "" if found or self._patterns else " To read other text, give a `pattern`."
        return f"printed no {wanted}.{found}{advice}"

    def _has_metric(self) -> bool:
        metric = self._metric
        return metric is None or metric in self._held or find_metric(self._held, metric) is not None

    def _match(self, line: str) -> dict[str, Any]:
        values = {}
        for pattern in self._patterns:
            if match := pattern.search(line):
                groups = match.groupdict() or {self._metric or "value": match[1]}
                values.update({name: _captured(text) for name, text in groups.items() if text is not None})
        return values


def _json_object(line: str) -> dict[str, Any]:
    if not line.lstrip().startswith("{"):
        return {}
    try:
        return dict(json.loads(line, parse_int=_number))
    except (ValueError, RecursionError):
        return {}


def _captured(text: str) -> int | float | str:
    wrapped = _WRAPPED_NUMBER.fullmatch(text.strip())
    number = _number(wrapped[1] or wrapped[2] if wrapped else text)
    return text if isinstance(number, str) else number


def _number(text: str) -> int | float | str:
    try:
        value = float(text)
    except ValueError:
        return text
    return int(text) if text.lstrip("+-").isdecimal() and abs(value) < 2**63 else value
