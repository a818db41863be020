"""Users' values as strict JSON, which has no NaN, and whose readers round large integers."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from actorrt.storage.metrics import flatten

_EXACT_INTEGER_MAX = 2**53
_CELL_CHARS_MAX = 200


def jsonable(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, int):
        return value if abs(value) <= _EXACT_INTEGER_MAX else str(value)
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    return value if value is None or isinstance(value, str) else repr(value)


def cells(nested: Mapping[Any, Any], without: tuple[str, ...] = ()) -> dict[str, Any]:
    """Flatten values for a table's row. A list or a long text becomes a short text."""
    return {
        name: value if type(value) is float and math.isfinite(value) else _cell(value)
        for name, value in flatten(nested)
        if name not in without
    }


def _cell(value: Any) -> Any:
    value = value if type(value) is str else jsonable(value)
    if type(value) in (list, dict):
        value = json.dumps(value, ensure_ascii=False)
    is_long = type(value) is str and len(value) > _CELL_CHARS_MAX
    return value[:_CELL_CHARS_MAX] + "..." if is_long else value


def name_meant(asked: str, known: Callable[[], Iterable[str]]) -> str:
    """Find the name that a URL means. It has U+FFFD where a name from a file has a lone surrogate."""
    if "\ufffd" not in asked:
        return asked
    return next((name for name in known() if re.sub("[\ud800-\udfff]", "\ufffd", name) == asked), asked)


def to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(
        value, allow_nan=False, check_circular=False, indent=indent, separators=None if indent else (",", ":")
    )
