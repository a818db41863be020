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
    """Collects values from lines. An iteration ends once it has all `metrics`, or with none, any value."""

    def __init__(self, metrics: list[str], patterns: list[str]) -> None:
        self._metrics = metrics
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._held: dict[str, Any] = {}
        self._latest: dict[str, Any] = {}

    def read(self, line: str) -> dict[str, Any] | None:
        values = self._values_in(line)
        # Of several metrics, one may be printed less often. It must not hold up the others.
        earlier = self.finish() if self._among(values).keys() & self._among(self._held) else None
        self._held.update(values)
        if earlier is not None or not self._held or self._missing():
            return earlier
        return self._take()

    def finish(self) -> dict[str, Any] | None:
        """End an iteration that has only some of the metrics. The others keep their last values."""
        return self._take() if self._among(self._held) else None

    def _take(self) -> dict[str, Any]:
        result, self._held = self._held, {}
        found = self._among(result)
        kept = {name: value for name, value in self._latest.items() if name not in found}
        self._latest |= found
        return {**kept, **result}

    def _among(self, values: dict[str, Any]) -> dict[str, Any]:
        found = {metric: find_metric(values, metric) for metric in self._metrics}
        return {metric: value for metric, value in found.items() if metric in values or value is not None}

    def describe_absence(self) -> str:
        wanted = "line that matches `pattern`" if self._patterns else "line that is a JSON object"
        if self._metrics:
            wanted += f" with {self._missing()}"
        found = f" It did print: {', '.join(map(repr, self._held))}." if self._held else ""
        advice = "" if found or self._patterns else " To read other text, give a `pattern`."
        return f"printed no {wanted}.{found}{advice}"

    def _missing(self) -> str:
        found = self._among(self._held)
        return " or ".join(repr(metric) for metric in self._metrics if metric not in found)

    def _values_in(self, line: str) -> dict[str, Any]:
        return self._match(line) if self._patterns else _json_object(line)

    def _match(self, line: str) -> dict[str, Any]:
        values = {}
        for pattern in self._patterns:
            if match := pattern.search(line):
                groups = match.groupdict() or {[*self._metrics, "value"][0]: match[1]}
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
