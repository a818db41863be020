"""Users' text and values, made fit for a notebook's HTML. Every function here escapes what it is given."""

import html
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

from actorrt.runs.formatting.text import format_value, printable, printable_lines
from actorrt.storage.metrics import flatten

_LINE_CHARS_MAX = 300
_BLOCK_CHARS_MAX = 8_000
_PAIRS_MAX = 30
_LEFT = 'style="text-align: left"'


def document(*parts: str) -> str:
    """Wrap HTML in classes that keep Jupyter from typesetting what stands between two dollar signs."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def paragraph(text: str) -> str:
    return f"<p>{_line(text)}</p>"


def preformatted(text: str) -> str:
    """Of a long text, such as a traceback, the end is kept."""
    kept = text if len(text) <= _BLOCK_CHARS_MAX else "..." + text[-_BLOCK_CHARS_MAX:]
    return f'<pre style="white-space: pre-wrap">{html.escape(printable_lines(kept))}</pre>'


def progress_bar(done: int, total: int) -> str:
    return f'<progress value="{done}" max="{max(total, 1)}" style="width: 20em"></progress>'


def table(headings: Sequence[str], rows: Sequence[Sequence[str]], first_is_best: bool = False) -> str:
    if not rows:
        return ""
    parts = ["<table><thead><tr>", *(f"<th>{_line(heading)}</th>" for heading in headings), "</tr></thead>"]
    for place, row in enumerate(rows):
        parts.append('<tr style="font-weight: bold">' if first_is_best and place == 0 else "<tr>")
        parts += [*(f"<td>{_line(cell)}</td>" for cell in row), "</tr>"]
    return "".join([*parts, "</table>"])


def pairs(caption: str, nested: Mapping[Any, Any]) -> str:
    """A row for each leaf, or nothing if there is none."""
    leaves = list(flatten(nested))
    rows = [(name, format_value(value)) for name, value in islice(leaves, _PAIRS_MAX)]
    if len(leaves) > _PAIRS_MAX:
        rows.append((f"and {len(leaves) - _PAIRS_MAX} more", ""))
    body = "".join(f"<tr><td {_LEFT}>{_line(name)}</td><td>{_line(text)}</td></tr>" for name, text in rows)
    return (
        body and f'<table><thead><tr><th colspan="2" {_LEFT}>{_line(caption)}</th></tr></thead>{body}</table>'
    )


def _line(text: str) -> str:
    short = text if len(text) <= _LINE_CHARS_MAX else text[: _LINE_CHARS_MAX - 3] + "..."
    return html.escape(printable(short))
