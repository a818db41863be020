"""Rows as CSV in which users' text stays text."""

import csv
import io
import json
from typing import Any

from actorrt.storage.metrics import flatten

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
_NUMBERS = (int, float, bool, type(None))


def csv_table(rows: list[dict[str, Any]]) -> str:
    flat = [dict(flatten(row)) if dict in map(type, row.values()) else row for row in rows]
    columns: dict[str, Any] = {}
    for row in flat:
        columns.update(row)
    text = io.StringIO()
    writer = csv.writer(text)
    if flat:
        writer.writerow(_cell(str(column)) for column in columns)
    writer.writerows(
        [it if type(it) in _NUMBERS else _cell(it) for it in map(row.get, columns)] for row in flat
    )
    return text.getvalue()


def _cell(value: Any) -> str:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return f"'{text}" if text.startswith(("\t", "\r")) or text.lstrip().startswith(_FORMULA_STARTS) else text
