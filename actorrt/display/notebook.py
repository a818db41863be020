"""A run as HTML for a notebook: one output that is updated in place, and what the run returns."""

import sys
from collections import deque
from typing import Any

from actorrt.display import markup
from actorrt.runs.formatting.text import printable_lines
from actorrt.runs.summary import Summary

_MESSAGES_MAX = 14
_LIVE_ROWS_MAX = 8
_ROWS_MAX = 20
_CAUSES_MAX = 5


def summary_html(summary: Summary, *more: str) -> str:
    """However long the run is, this stays short. `more` is HTML."""
    causes = summary.causes()
    rows = [[alike[0].headline, f"{len(alike):,}", alike[0].where] for alike in causes[:_CAUSES_MAX]]
    if len(causes) > _CAUSES_MAX:
        rows.append([f"and {len(causes) - _CAUSES_MAX:,} other causes", "", ""])
    return markup.document(
        markup.paragraph(summary.heading),
        markup.table(*summary.table(_ROWS_MAX)),
        markup.paragraph(summary.status_line()),
        markup.table(["error", "count", "first"], rows),
        *more,
    )


class NotebookScreen:
    """A heading, a table that is drawn anew each time, and the latest messages."""

    interval_s = 0.5

    def __init__(self, summary: Summary) -> None:
        self._summary = summary
        self._messages: deque[str] = deque(maxlen=_MESSAGES_MAX)
        self._handle: Any = None
        self.draw(summary.status_line())

    def say(self, text: str) -> None:
        self._messages.append(text)

    def draw(self, status: str) -> None:
        summary, share = self._summary, self._summary.done_and_total()
        html = markup.document(
            markup.paragraph(summary.heading),
            markup.progress_bar(*share) if share else "",
            markup.table(*summary.table(_LIVE_ROWS_MAX)),
            markup.paragraph(status),
            markup.preformatted("\n".join(self._messages)) if self._messages else "",
        )
        text = printable_lines("\n".join([summary.heading, status, *self._messages]))
        bundle = {"text/html": html, "text/plain": text}
        if self._handle is None:
            self._handle = sys.modules["IPython.display"].display(bundle, raw=True, display_id=True)
        else:
            self._handle.update(bundle, raw=True)

    def close(self, status: str, last_words: str | None) -> None:
        if last_words:
            self.say(last_words)
        self.draw(status)
