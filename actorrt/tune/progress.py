"""Showing a sweep's progress: a live table in a notebook or on a terminal, or else plain lines on stderr."""

import os
import shlex
import sys
import time
from contextvars import ContextVar
from typing import TYPE_CHECKING, Self

from actorrt.runs.notebook import REDRAW_INTERVAL_S, LiveDisplay, in_notebook
from actorrt.runs.opening import Record
from actorrt.runs.text import printable_lines
from actorrt.tune.display import progress_html
from actorrt.tune.errors import TuneError, is_giving_up
from actorrt.tune.summary import Summary
from actorrt.tune.trial import Trial

if TYPE_CHECKING:
    from actorrt.tune.table import LiveTable

_TABLE_INTERVAL_S = 0.2
_LINE_INTERVAL_S = 5.0
_WAITING_NOTICE_S = 2.0
_FAILURES_SHOWN_MAX = 10

resume_command: ContextVar[str | None] = ContextVar("resume_command", default=None)  # Under `actorrt tune`.


class Progress:
    def __init__(self, summary: Summary, request: str, *, visible: bool, detached: bool = False) -> None:
        """`request` is what one trial reserves, in words."""
        self._summary = summary
        self._visible = visible and sys.stderr is not None
        self._on_terminal = self._visible and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._table: LiveTable | None = None
        self._display: LiveDisplay | None = None
        self._interval_s = _TABLE_INTERVAL_S if self._on_terminal else _LINE_INTERVAL_S
        self._request = request
        self._detached = detached
        self._shown_s = self._news_s = time.monotonic()
        self._last_line_state: tuple[float, str] | None = None
        self._failures_shown: set[tuple[str, str]] = set()

    def __enter__(self) -> Self:
        heading = f"Sweep in {self._summary.ledger.run}"
        if self._visible and in_notebook():
            self._display, self._interval_s = LiveDisplay(heading), REDRAW_INTERVAL_S
            self._draw_display()
        else:
            self._say(heading)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._visible:
            self._summary.conclude()
        if self._table is not None:
            self._table.close()
            self._table = None
        elif self._display is None:
            self._say(self._summary.status_line())
        if error is None:
            if best := self._summary.best_line():
                self._say(best)
        elif not is_giving_up(error):
            self._say(self._how_to_go_on(error))
        self._draw_display()

    def note(self, record: Record, trial: Trial, is_new: bool) -> None:
        if not self._visible:
            return
        self._news_s = time.monotonic()
        self._summary.note(record, trial)
        if is_new and record[0] in ("error", "retry"):
            self._show_failure(trial, record[0] == "retry", *record[2:])

    def refresh(self) -> None:
        now_s = time.monotonic()
        if not self._visible or now_s - self._shown_s < self._interval_s:
            return
        self._shown_s = now_s
        is_waiting = not self._summary.running and now_s - self._news_s >= _WAITING_NOTICE_S
        note = f"; waiting for {self._request} to be free" if is_waiting else ""
        if self._display is not None:
            self._draw_display(note)
        elif self._on_terminal:
            self._draw_table(note)
        elif self._last_line_state != (self._news_s, note):
            self._last_line_state = (self._news_s, note)
            self._say(self._summary.status_line() + note)

    def _how_to_go_on(self, error: BaseException) -> str:
        if command := resume_command.get():
            return f"The sweep stopped early. To resume: {command}"
        storage, name = os.path.split(self._summary.ledger.run)
        goes_on = self._detached and not isinstance(error, TuneError)
        what = "The sweep goes on. Attach to it" if goes_on else "The sweep stopped early. Resume it"
        return f"{what} with name={name!r}, storage={storage!r}."

    def _draw_display(self, note: str = "") -> None:
        if self._display is not None:
            self._display.draw(progress_html(self._summary), self._summary.status_line() + note)

    def _draw_table(self, note: str) -> None:
        if self._table is None:
            from actorrt.tune.table import LiveTable  # rich is slow to import.

            self._table = LiveTable(self._summary)
        self._table.draw(note)

    def _show_failure(
        self, trial: Trial, retried: bool, type_name: str, message: str, traceback: str
    ) -> None:
        if (type_name, message) in self._failures_shown or len(self._failures_shown) > _FAILURES_SHOWN_MAX:
            return
        self._failures_shown.add((type_name, message))
        headline = f"Trial {trial.id} failed{' and will be retried' if retried else ''}"
        if len(self._failures_shown) == 1:
            self._say(f"{headline}:\n{traceback.rstrip() or f'{type_name}: {message}'}")
        elif len(self._failures_shown) <= _FAILURES_SHOWN_MAX:
            self._say(f"{headline}: {type_name}: {message}".splitlines()[0])
        else:
            run = shlex.quote(self._summary.ledger.run)
            self._say(f"Further failures are not shown. For all of them: actorrt show {run}")

    def _say(self, text: str) -> None:
        if not self._visible:
            return
        text = printable_lines(text)
        if self._display is not None:
            self._display.messages.append(text)
        elif self._table is not None:
            self._table.say(text)
        else:
            print(text, file=sys.stderr, flush=True)
